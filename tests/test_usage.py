"""Every setting is honoured or refused."""

import sys
from pathlib import Path

import pytest

from nguni_jax.config import usage
from nguni_jax.config.gin_files import stored_macros
from nguni_jax.config.settings import Settings
from nguni_jax.training import fitting

pytestmark = pytest.mark.system

TASKS = """
labels/Task.kind = 'classification'
labels/Task.train = 'rows.csv'
labels/Task.validation = 'more.csv'
pairs/Task.kind = 'text_to_text'
pairs/Task.train = 'rows.csv'
pairs/Task.validation = 'more.csv'
pairs/Task.input_column = 'text'
pairs/Task.target_column = 'label'
MODEL_DIR = 'run'
BATCH_SIZE = 2
EPOCHS = 1
LEARNING_RATE = 0.001
TASK_FEATURE_LENGTHS = {'inputs': 32, 'targets': 8}
"""
T5XS_WAY = "--gin.OPTIMIZER=t5x_adafactor --gin.SCHEDULE_FACTORS=constant --gin.INFERENCE_EVAL_SPLIT=validation"
RUNS = {
    "span corruption": ("random_byt5", "demo_span_corruption_xh --gin.EPOCHS=0.05"),
    "masked LM": ("random_xlmr", "nguni_mlm --gin.CORPUS=\"{'ve': 'text.txt'}\" --gin.EPOCHS=0.1"),
    "causal LM": ("random_llama", "nguni_lm --gin.CORPUS=\"{'ve': 'text.txt'}\" --gin.EPOCHS=0.1"),
    "tagging or classification": ("random_xlmr", "labels"),
    "text-to-text": ("random_byt5", "pairs"),
    "SeqIO": ("random_byt5", f"pairs --gin.USE_SEQIO=True {T5XS_WAY}"),
}
# For each setting that some runs do not use, a value that asks for something.
REQUESTS = {
    "lora_alpha": 5.0,
    "new_languages": {"nbl_Latn": "zu"},
    "hold_out": 0.2,
    "max_train_examples": 5,
    "select_by": "loss",
    "drop_duplicates": True,
    "schedule_offset": 5,
    "keep_optimizer_state": True,
    "adafactor_min_factored": 16,
    "adafactor_step_offset": 5,
    "pack": True,
    "keep_layers": 1,
    "average_pieces": True,
    "with_ngrams": True,
    "train_split": "validation",
    "shuffle_train_examples": False,
    "data_seed": 5,
    "sampling_alpha": 0.5,
    "drop_test_overlap": True,
    "noise_scheme": "t5",
    "noise_density": 0.5,
    "mean_noise_span_length": 5.0,
    "warmup_steps": 5,
    "schedule": "constant",
    "use_cached_tasks": True,
    "seqio_cache_dirs": ["cache"],
    "evaluator_num_examples": 5,
    "corpus": {"xh": "text.txt"},
    "corpus_column": "body",
    "corpus_licence": "CC0",
    "eval_examples": 5,
    "eval_steps": 5,
    "validation_task_name": "pairs",
    "validation_split": "test",
    "inference_eval_task_name": "pairs",
    "inference_eval_split": "test",
    "inference_eval_lengths": {"inputs": 5},
}
# These functions record, check or show a setting, which is not to honour it.
BOOKKEEPING = {"deciding", "as_gin", "show_job", "_resolved_recipe", "_settled", "shared_trainer"}
PASSED_ON_TO_EVAL = {"num_beams", "length_penalty"}


@pytest.fixture
def project(t5x):
    Path("tasks.gin").write_text(TASKS)
    Path("rows.csv").write_text("text,label\nMolo mhlobo,a\nHamba kakuhle,b\n")
    Path("more.csv").write_text("text,label\nMolo sisi,a\nSala kakuhle,b\n")
    Path("text.txt").write_text("".join(f"umugca wesi {n}\n" for n in range(60)))


@pytest.mark.parametrize("kind", RUNS)
def test_a_run_reads_or_refuses_every_setting_and_its_card_shows_no_other(kind, project, t5x, request, monkeypatch):
    """A new setting fails here until each kind of run reads it, or it has a mark and an entry in REQUESTS."""
    model, flags = RUNS[kind]
    train = f"train --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME={flags}"
    train += f" --gin.INITIAL_CHECKPOINT_PATH={request.getfixturevalue(model)}"
    read = set()

    def note(settings, name):
        if sys._getframe(1).f_code.co_qualname.removeprefix("Settings.").partition(".")[0] not in BOOKKEEPING:
            read.add(name)
        return object.__getattribute__(settings, name)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_latest", {})
        patch.setattr(Settings, "__getattribute__", note)
        t5x(train)
    unread = Settings.model_fields.keys() - read - PASSED_ON_TO_EVAL
    t5x("export run out")
    card = Path("out/README.md").read_text().replace("\\", "")
    assert "| BATCH_SIZE | 2 |" in card
    assert unread <= REQUESTS.keys()
    marked = usage.unused(Settings, usage.Run(kind, stored_macros(Path("run")))).keys()
    for name in sorted(unread | marked):
        refusal = t5x(train, "--gin.MODEL_DIR=new", f"--gin.{name.upper()}={REQUESTS[name]!r}", fails=True)
        assert name.upper() in refusal and ("would have no effect" in refusal or "cannot be honoured" in refusal)
        assert f"| {name.upper()} |" not in card


def test_a_presets_values_that_do_not_apply_are_left_out_and_the_run_can_be_repeated(project, t5x, random_byt5):
    train = f"train --gin_file=finetune.gin --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=pairs {T5XS_WAY}"
    train = train.replace("INFERENCE_EVAL_SPLIT=validation", f"INITIAL_CHECKPOINT_PATH={random_byt5}")
    train += " --gin.EVAL_PERIOD=0"
    assert "the run has no validation" in t5x(train, "--gin.EARLY_STOPPING_PATIENCE=2", fails=True)
    assert "do not both use T5X's Adafactor" in t5x(train, "--gin.KEEP_OPTIMIZER_STATE=True", fails=True)
    assert "cannot stop early" in t5x(train)
    assert "already complete" in t5x(train)
    t5x("export run out")
    card = Path("out/README.md").read_text().replace("\\", "")
    assert [name for name in ("EARLY_STOPPING_PATIENCE", "SCHEDULE", "WARMUP_STEPS") if f"| {name} |" in card] == []
    assert "Saved again" in t5x("train --gin_file=run/config.gin --gin.MODEL_DIR=again")


@pytest.mark.parametrize(
    ("task", "flag"),
    [("t2x_xh", "EVALUATOR_NUM_EXAMPLES=5"), ("t2x_xh", "PREFIX=Translate:"), ("antc_zu", "NUM_BEAMS=2")],
)
def test_evaluation_refuses_what_it_would_not_use(task, flag, t5x):
    refusal = t5x(f"eval --gin.MODEL_DIR=run --gin.MIXTURE_OR_TASK_NAME={task} --gin.{flag}", fails=True)
    assert refusal.startswith(f"error: {flag.partition('=')[0]} = ") and "would have no effect" in refusal


def test_a_sweep_refuses_before_it_starts(project, t5x, random_byt5):
    Path("test.csv").write_text("text,label\nMolo bhuti,a\n")
    Path("tasks.gin").write_text(TASKS.replace("MODEL_DIR = 'run'", "pairs/Task.test = 'test.csv'"))
    sweep = f"nglueni {random_byt5} --out sweep --tasks pairs --gin_file=tasks.gin --gin.TRAIN_SPLIT=validation"
    assert "TRAIN_SPLIT = 'validation' would have no effect" in t5x(sweep, fails=True)
    assert not list(Path("sweep").rglob("plan.json"))
