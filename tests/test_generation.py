"""Fine-tuning a ByT5 on pairs, and using the result, through the commands."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from nguni_jax import api
from nguni_jax.config.gin_files import load_settings
from nguni_jax.data.sampling import EpochOrder
from nguni_jax.inference import streaming
from nguni_jax.inference.text_model import TextModel
from tests import support, t5_support
from tests.t5_support import PHRASES, torch_generate

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("one_shape", "without_java")]

GIN = "--gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH=base --gin.MIXTURE_OR_TASK_NAME=first"
TRAIN = (
    f"train {GIN} --gin.MODEL_DIR=run --gin.LEARNING_RATE=2e-2 --gin.EPOCHS=40 --gin.EARLY_STOPPING_PATIENCE=3 "
    "--gin.TASK_FEATURE_LENGTHS=\"{'inputs': 48, 'targets': 24}\""
)
RUN = "--gin_file=run/config.gin"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, random_byt5):
    folder = tmp_path_factory.mktemp("writer")
    t5_support.write_tasks(folder)
    shutil.copytree(random_byt5, folder / "base")
    support.command_here(TRAIN, cwd=folder)
    return folder


@pytest.fixture
def writer(trained, t5x):
    """A copy of the finished run, its base model and its tasks, in the current folder. It gives the best step."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return min(support.json_lines("run/training_eval/metrics.jsonl"), key=lambda record: record["loss"])["step"]


def test_early_stopping_keeps_and_hands_out_the_best_weights(writer, t5x):
    last = writer + 3 * 8
    assert len(support.losses("run")) == last < 320
    assert {path.name for path in Path("run").glob("checkpoint_*")} == {f"checkpoint_{writer}", f"checkpoint_{last}"}
    assert "already complete" in t5x(TRAIN, "--gin.EPOCHS=50")
    assert "EVAL_PERIOD was 'epoch'" in t5x(TRAIN, "--gin.EVAL_PERIOD=5", fails=True)
    t5x("export run out")
    support.assert_same_weights("out", f"run/checkpoint_{writer}")
    assert f"weights of step {writer}" in Path("out/README.md").read_text()
    assert f"Validation loss at step {writer} " in Path("out/README.md").read_text()
    assert api.load_model(f"run/checkpoint_{writer}").is_finished
    shutil.rmtree(f"run/checkpoint_{writer}")
    assert "which is gone" in t5x("export run out", fails=True)


def test_the_initial_weights_are_never_the_result_and_decoding_settings_carry_over(writer, t5x):
    t5x(TRAIN, "--gin.MODEL_DIR=wild", "--gin.EVAL_PERIOD=2", "--gin.LEARNING_RATE=30", "--gin.NUM_BEAMS=2")
    assert api.load_model("wild").step > 0
    assert "num_beams 2, length_penalty 0.5" in t5x("infer --gin_file=wild/config.gin --gin.first/LENGTH_PENALTY=0.5")


def test_early_stopping_survives_restarts(writer, t5x, trained, monkeypatch):
    from nguni_jax.jobs.monitor import Monitor

    shutil.rmtree("run")
    deaths, add = [writer + 11, writer + 2], Monitor.add

    def add_or_die(self, step, *rest):
        if deaths and step == deaths[-1]:
            deaths.pop()
            raise KeyboardInterrupt
        add(self, step, *rest)

    monkeypatch.setattr(Monitor, "add", add_or_die)
    for fails in True, True, False:
        t5x(TRAIN, f"--gin.SAVE_PERIOD={writer + 10}", fails=fails)
    assert support.losses("run") == support.losses(trained / "run")
    support.assert_same_weights("run", trained / "run")


def test_the_validation_loss_is_that_of_transformers(writer, t5x):
    t5x("export run out")
    pairs = [(f"First: {x['source']}", y) for x in support.json_lines("first-test.jsonl") for y in x["target"]]
    with torch.no_grad():
        expected = support.torch_model("out")(**torch_pairs(pairs, 48, 24)).loss.item()
    assert min(x["loss"] for x in support.json_lines("run/training_eval/metrics.jsonl")) == pytest.approx(
        expected, rel=1e-4
    )


def torch_pairs(pairs, inputs, targets):
    tokenizer = transformers.ByT5Tokenizer()
    sources, answers = (
        tokenizer(list(texts), max_length=length, truncation=True, padding=True, return_tensors="pt")
        for texts, length in zip(zip(*pairs, strict=True), (inputs, targets), strict=True)
    )
    return {**sources, "labels": answers.input_ids.masked_fill(answers.input_ids == 0, -100)}


@pytest.mark.parametrize("optimizer", ["adafactor", "adamw"])
def test_twenty_steps_follow_transformers(optimizer, writer, t5x):
    flags = f"--gin.OPTIMIZER={optimizer} --gin.DROPOUT_RATE=0 --gin.TRAIN_STEPS=20 --gin.EVAL_PERIOD=0"
    t5x(f"{TRAIN} {flags} --gin.MODEL_DIR=again --gin.LEARNING_RATE=3e-3 --gin.EARLY_STOPPING_PATIENCE=None")
    pairs = [(f"First: {x['source']}", x["target"]) for x in support.json_lines("first.jsonl")]
    model, order, expected = support.torch_model("base"), EpochOrder(len(pairs), batch_size=4, seed=0), []
    if optimizer == "adamw":
        reference = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0)
    else:
        reference = transformers.Adafactor(model.parameters(), lr=3e-3, scale_parameter=False, relative_step=False)
    schedule = transformers.get_linear_schedule_with_warmup(reference, 0, 20)
    for step in range(20):
        loss = model(**torch_pairs([pairs[index] for index in order.of_step(step)], 48, 24)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        reference.step(), schedule.step(), reference.zero_grad()
        expected.append(loss.item())
    assert support.losses("again") == pytest.approx(expected, rel=1e-4)


def test_eval_infer_predict_score_and_pytorch_all_agree(writer, t5x, t5x_json):
    assert "inputs were cut to 48 tokens" in t5x(f"eval {RUN}")
    (result,) = support.json_lines("run/eval/inference_eval/first-metrics.jsonl")
    saved = Path(f"run/eval/inference_eval/first-{writer:06}.jsonl")
    assert result.items() >= t5x_json("score first --json --gin_file=tasks.gin", saved).items()
    assert result.items() >= {"finished": True, "num_beams": 4, "output_length": 24, "step": writer}.items()
    assert result["share_cut"] == sum(len(f"First: {x}") >= 48 for x in PHRASES[32:]) / len(PHRASES[32:])
    texts = [record["prediction"] for record in support.json_lines(saved)]

    t5x(f"infer {RUN}")
    assert Path("run/infer/first-predict.jsonl").read_text() == saved.read_text()
    t5x("export run out")
    prefixed = [f"First: {x}" for x in PHRASES[32:]]
    assert api.load_model("out").predict(PHRASES[32:] + prefixed) == texts * 2
    assert torch_generate("out", prefixed)[1] == texts

    t5x(f"infer {RUN} --gin.INFER_MODE=score")
    scored = support.json_lines("run/infer/first-score.jsonl")
    best = min(record["loss"] for record in support.json_lines("run/training_eval/metrics.jsonl"))
    assert -sum(x["score"] for x in scored) / sum(x["tokens"] for x in scored) == pytest.approx(best, rel=1e-4)


def test_several_tasks_train_together_and_need_their_prefixes(writer, t5x):
    output = t5x(TRAIN, "--gin.MIXTURE_OR_TASK_NAME=*st", "--gin.MODEL_DIR=both", "--gin.EPOCHS=1")
    assert "(first 50%, last 50%), with 64 pairs" in output
    Path("in.txt").write_text("Last: Molo\nMolo\n")
    assert "begin with 'First: ' or 'Last: '" in t5x("predict both in.txt", fails=True)
    first, second = map(json.loads, t5x("predict both in.txt --prefix 'Last: '").splitlines()[:2])
    assert first["prediction"] == second["prediction"]
    assert "is being given 'Last:'" in t5x("predict both in.txt --prefix Last:")
    again = f"{TRAIN} --gin.MIXTURE_OR_TASK_NAME=*st --gin.MODEL_DIR=both --gin.EPOCHS=1"
    assert "already complete" in t5x(again, "--gin.first/Task.licence=MIT")
    assert "only some of the tasks" in t5x(again, "--gin.first/Task.recipe=translation", fails=True)


def test_infer_resumes_and_redoes_only_what_has_changed(writer, t5x, monkeypatch):
    asked, generate = [], TextModel.generate

    def count_or_die(self, texts, task):
        if len(asked) == limit:
            raise KeyboardInterrupt
        asked.extend(texts)
        return generate(self, texts, task)

    def infer(*flags, fails=False):
        asked.clear()
        t5x(f"infer {RUN} --gin.INFER_FILE=in.txt", *flags, fails=fails)
        return len(asked)

    monkeypatch.setattr(TextModel, "generate", count_or_die)
    monkeypatch.setattr(streaming, "_LINES_ON_CPU", 4)
    monkeypatch.setattr(streaming, "_LINES_ON_ACCELERATOR", 4)
    Path("in.txt").write_text("\n".join(PHRASES[:12]))
    output, limit = Path("run/infer/in.txt-predict.jsonl"), 8
    assert infer(fails=True) == 8
    (partial,) = output.parent.glob("*.partial")
    partial.write_bytes(partial.read_bytes()[:-5])
    limit = None
    assert not output.exists()
    assert [infer(), infer()] == [5, 0]
    assert [x["prediction"] for x in support.json_lines(output)] == api.load_model("run").predict(PHRASES[:12])
    Path("in.txt").write_text("\n".join([*PHRASES[:9], "Molo"]))
    assert [infer(), infer("--gin.NUM_BEAMS=2"), infer("--gin.NUM_BEAMS=2", "--gin.CHECKPOINT_PATH=base")] == [
        1,
        10,
        10,
    ]
    assert len(support.json_lines(output)) == 10
    assert list(output.parent.glob("*.before-*"))


def test_empty_lines_a_huge_line_and_a_model_that_never_stops(random_byt5):
    lines = ["", "Molo </s> <pad> \0", "  ", "a" * 1_000_000]
    output = support.command(f"predict {random_byt5} --num_beams 1", input="\r\n".join(lines))
    records = [json.loads(line) for line in output.split("\n")[:4]]
    assert [record["input"] for record in records] == lines
    assert [bool(record["prediction"]) for record in records] == [False, True, False, True]
    assert "1 of 4 inputs were cut to 1024 tokens" in output
    assert "outputs reached the length limit" in output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict run first.jsonl", "one input on each line"),
        ("predict run tasks.gin --num_beams 0", "num_beams cannot take 0"),
        ("predict run tasks.gin --max_length 1", "counts the start token"),
        (f"eval {RUN} --gin.MIXTURE_OR_TASK_NAME=antc_zu", "antc_zu is a classification task"),
        (f"infer {RUN} --gin.INFER_FILE=tasks.gin --gin.INFER_MODE=score", "holds no targets"),
        (f"{TRAIN} --gin.MODEL_DIR=a --gin.MIXTURE_OR_TASK_NAME=vukuzenzele_headline_xh", "has no train split"),
        (f"{TRAIN} --gin.MODEL_DIR=a --gin.MIXTURE_OR_TASK_NAME=autshumato", "train.en and train.zu"),
    ],
)
def test_a_mistake_gets_a_message(line, message, writer, t5x):
    assert message in t5x(line, fails=True)


@pytest.mark.parametrize(
    ("task", "recipe"),
    [
        ("t2x_xh", ("adafactor", 1e-4, 4, 5, 1)),
        ("masakhanews_headline_xh", ("adafactor", 1e-3, 2, 5, 1)),
        *((name, ("adamw", 1e-5, 16, 3, None)) for name in ("autshumato", "wmt22", "wmt22_xh_zu")),
    ],
)
def test_the_preset_holds_the_papers_recipes(task, recipe, tmp_path):
    bindings = [f"MIXTURE_OR_TASK_NAME = '{task}'", "MODEL_DIR = 'run'"]
    x = load_settings(["finetune.gin"], bindings)
    assert (x.optimizer, x.learning_rate, x.batch_size, x.epochs, x.early_stopping_patience) == recipe
    (tmp_path / "mine.gin").write_text("include 'finetune.gin'\nBATCH_SIZE = 7")
    assert load_settings([str(tmp_path / "mine.gin")], bindings).batch_size == 7


@pytest.mark.parametrize(
    ("task", "tested"),
    [
        pytest.param("t2x_xh", ["t2x_xh"], marks=pytest.mark.slow),
        pytest.param("masakhanews_headline_xh", ["masakhanews_headline_xh", "vukuzenzele_*"], marks=pytest.mark.slow),
        ("autshumato_en_zu", ["autshumato_en_zu"]),
    ],
)
def test_adapt_fine_tune_evaluate_export_and_generate(task, tested, real_data, finished_run, t5x, monkeypatch):
    stand_in = Path("data/sadilar/autshumato-en-zu")
    shutil.copytree(real_data / "sadilar", "data/sadilar")
    stand_in.parent.chmod(0o755), stand_in.mkdir()
    for name in "train.en", "train.zul":
        shutil.copy(real_data / "masakhane-io/lafand-mt/data/text_files/en-zul" / name, stand_in)
    if task.startswith("autshumato"):
        monkeypatch.setenv("NGUNI_DATA_DIR", "data")
    flags = f"--gin.MIXTURE_OR_TASK_NAME={task} --gin.INITIAL_CHECKPOINT_PATH={finished_run} --gin.MODEL_DIR=run"
    flags += " --gin.TASK_FEATURE_LENGTHS=\"{'inputs': 96, 'targets': 64}\""
    t5x(f"train --gin_file=finetune.gin {flags} --gin.TRAIN_STEPS_RELATIVE=40 --gin.LEARNING_RATE=3e-3")
    assert support.losses("run")[-1] < support.losses("run")[0] - 0.3
    for name in tested:
        t5x(f"eval {RUN} --gin.MIXTURE_OR_TASK_NAME={name}", "--gin.TASK_FEATURE_LENGTHS={'targets': 30}")
    results = [support.json_lines(path)[0] for path in Path("run/eval/inference_eval").glob("*-metrics.jsonl")]
    assert len(results) == (5 if len(tested) == 2 else 1)
    assert all(x[name] is not None for x in results for name in ("bleu", "chrf", "chrf++", "nist"))
    t5x("export run out")
    records = support.json_lines(next(Path("run/eval/inference_eval").glob(f"{task}-0*.jsonl")))[:8]
    prefix = "Translate English to Zulu: " * task.startswith("autshumato")
    assert torch_generate("out", [prefix + x["input"] for x in records], max_length=31)[1] == [
        x["prediction"] for x in records
    ]
