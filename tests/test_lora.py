"""LoRA against PEFT, and what its checkpoints hold."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from nguni_jax import api
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.network import Lora, Network
from nguni_jax.training.fitting import fixed_bytes
from tests import parity, support, sweep_support, t5_support, tiny_models, xlmr_support

pytestmark = pytest.mark.usefixtures("one_shape", "without_java")

CASES = [("xlmr", "ner"), ("bert", "topic"), ("t5", "ner"), ("t5", "last")]
SENTENCE = "UThemba uhlala eMthatha"


@pytest.fixture
def train(t5x, tiny_model):
    def run(name, task, *flags, folder="run", fails=False):
        (t5_support if task == "last" else xlmr_support).write_tasks()
        if not Path("base").exists():
            shutil.copytree(tiny_model(name), "base")
        line = "train --gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH=base --gin.LORA_RANK=3"
        line += " --gin.BATCH_SIZE=5 --gin.LEARNING_RATE=3e-3 --gin.OPTIMIZER=adamw --gin.DTYPE=float32"
        line += f" --gin.TRAIN_STEPS=6 --gin.MIXTURE_OR_TASK_NAME={task} --gin.MODEL_DIR={folder}"
        return t5x(line, *flags, fails=fails)

    return run


def load_in_peft(folder, config, **options):
    labels = {"num_labels": len(config.labels)} if config.labels else {}
    no_dropout = {"dropout_rate": 0} if "d_model" in Path("base/config.json").read_text() else {}
    base = tiny_models.load_in_transformers("base", config.head, **labels, **no_dropout)
    return peft.PeftModel.from_pretrained(base, folder, **options).eval()


def assert_same_logits(name, theirs):
    ours = open_model(name)
    examples = parity.examples_for(ours, transformers.AutoTokenizer.from_pretrained("base"))
    answers = parity.our_answers(Network(ours.config), dict(ours.read_weights()), examples)
    assert support.relative_error(answers, parity.their_answers(theirs(**examples.theirs), examples)) < 1e-4


@pytest.mark.parametrize(("name", "task"), CASES)
@pytest.mark.system
def test_twenty_steps_follow_peft_from_the_same_start(name, task, train, t5x):
    train(name, task, "--gin.TRAIN_STEPS=0", "--gin.EVAL_PERIOD=0")
    t5x("export run start --format peft")
    start = open_model("run")
    theirs = load_in_peft("start", start.config, is_trainable=True)
    parameters = [x for x in theirs.parameters() if x.requires_grad]
    assert sum(x.numel() for x in parameters) == sum(np.prod(x.shape) for _, x in start.lora.open_trained())

    trainer = support.make_trainer(start.config)
    trainer = dataclasses.replace(trainer, network=Network(start.config, start.lora.record.lora))
    state = trainer.state_from(start.lora.open_unmerged())
    examples = parity.examples_for(start, transformers.AutoTokenizer.from_pretrained("base"))
    optimizer, losses = torch.optim.AdamW(parameters, lr=3e-3, weight_decay=0), []
    for step in range(20):
        state, metrics = trainer.step(state, trainer.put(examples.batch, 0, step), 3e-3)
        expected = theirs(**examples.theirs).loss
        expected.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step(), optimizer.zero_grad()
        assert float(metrics.loss) == pytest.approx(expected.item(), rel=1e-3), step
        losses.append(expected.item())
    assert losses[-1] < 0.98 * losses[0]
    answers = parity.our_answers(trainer.network, state.weights, examples)
    assert support.relative_error(answers, parity.their_answers(theirs(**examples.theirs), examples)) < 1e-3


@pytest.mark.parametrize(("name", "task"), CASES)
@pytest.mark.system
def test_a_run_resumes_and_exports_merged_or_for_peft(name, task, train, t5x):
    saves = "--gin.SAVE_PERIOD=3", "--gin.KEEP_CHECKPOINTS=None"
    assert "LoRA: rank 3 and alpha 6" in train(name, task, *saves)
    shutil.copytree("run", "stopped", ignore=shutil.ignore_patterns("checkpoint_6"))
    assert "Resuming from" in train(name, task, *saves, folder="stopped")
    support.assert_same_weights("run", "stopped")
    saved = json.loads(Path("run/checkpoint_6/model/metadata").read_text())["checksums"]["weights"]
    assert all(".lora." in key or key.startswith(("head.", "pooler.")) for key in saved)

    t5x("export run merged"), t5x("export run adapter --format peft")
    config = open_model("run").config
    assert_same_logits("run", tiny_models.load_in_transformers("merged", config.head))
    assert_same_logits("run", load_in_peft("adapter", config))
    support.assert_same_weights("run", "adapter")
    assert api.load_model("adapter").predict([SENTENCE]) == api.load_model("run").predict([SENTENCE])
    code = Path("adapter/README.md").read_text().split("```python")[1].split("```")[0]
    exec(code, found := {})
    assert_same_logits("run", found["model"].eval())


@pytest.mark.parametrize(
    ("name", "head", "options"),
    [
        ("xlmr", "tagging", {"task_type": "TOKEN_CLS", "use_rslora": True}),
        ("bert", "classification", {"task_type": "SEQ_CLS", "target_modules": "all-linear", "bias": "all"}),
        ("t5", "generation", {"task_type": "SEQ_2_SEQ_LM", "layers_to_transform": [1], "target_modules": ["q", "wo"]}),
    ],
)
def test_an_adapter_that_peft_saved_is_a_model(name, head, options, tiny_model, t5x):
    shutil.copytree(tiny_model(name), "base")
    base = tiny_models.load_in_transformers("base", head, **({} if head == "generation" else {"num_labels": 3}))
    theirs = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=5, **options)).eval()
    with torch.no_grad():
        for parameter in filter(lambda x: x.requires_grad, theirs.parameters()):
            parameter += 0.1 * torch.randn_like(parameter)
    theirs.save_pretrained("adapter")
    assert_same_logits("adapter", theirs)
    config = json.loads(Path("adapter/adapter_config.json").read_text())
    Path("adapter/adapter_config.json").write_text(json.dumps(config | {"use_dora": True}))
    assert "use_dora = True, and only plain LoRA" in t5x("export adapter out", fails=True)


def test_a_base_that_has_moved_or_changed_is_never_guessed(train, t5x, tiny_model):
    train("xlmr", "ner")
    expected = support.weights_of("run")
    Path("base").rename("moved")
    assert "or a link to it" in t5x("export run out", fails=True)
    sweep_support.perturbed(tiny_model("xlmr"), Path("base"))
    assert "does not have the weights that" in t5x("export run out", fails=True)
    Path("run/base").symlink_to("../moved")
    assert all(np.array_equal(x, expected[name]) for name, x in support.weights_of("run").items())


@pytest.mark.system
def test_a_base_that_is_a_run_needs_an_export_for_peft(finished_run, train, t5x):
    finished_run = shutil.copytree(finished_run, "adaptation")
    train("t5", "last", f"--gin.INITIAL_CHECKPOINT_PATH={finished_run}", "--gin.TRAIN_STEPS=14")
    assert "name the folder with --base" in t5x("export run adapter --format peft", fails=True)
    assert "does not have the weights" in t5x("export run adapter --format peft --base base", fails=True)
    t5x("export", finished_run, "adapted"), t5x("export run adapter --format peft --base adapted")
    support.assert_same_weights("run", "adapter")


def test_a_base_of_ours_is_neither_replaced_nor_deleted(train, t5x, tiny_model):
    t5x("export", tiny_model("xlmr"), "base")
    train("xlmr", "ner", "--gin.KEEP_CHECKPOINTS=1", folder="parent")
    for flags in "", "--format peft":
        assert "is the base of a model" in t5x(f"export parent base {flags}", fails=True)
    train("xlmr", "ner", "--gin.INITIAL_CHECKPOINT_PATH=parent", "--gin.TRAIN_STEPS=8")
    train("xlmr", "ner", "--gin.KEEP_CHECKPOINTS=1", "--gin.TRAIN_STEPS=7", folder="parent")
    assert sorted(path.name for path in Path("parent").glob("checkpoint_*")) == ["checkpoint_6", "checkpoint_7"]
    assert api.load_model("run").predict([SENTENCE])


def test_frozen_matrices_are_held_once_in_the_compute_type(tiny_model):
    config = tiny_models.with_head(tiny_model("xlmr"), "tagging").config
    trainer = support.make_trainer(config, compute=Compute(dtype="bfloat16", remat="minimal"))
    trainer = dataclasses.replace(trainer, network=Network(config, Lora(1, 2)))
    state = trainer.state_shapes
    assert {str(state.weights[name].dtype) for name in ("embedding", "layers/query/kernel")} == {"bfloat16"}
    assert fixed_bytes(trainer) < 3 * trainer.network.parameter_count
    batch = dict.fromkeys(["tokens", "positions", "picks", "labels", "weights"], np.ones((1, 8), np.int32))
    memory = trainer.lower(batch).compile().memory_analysis()
    assert memory.alias_size_in_bytes == sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (["--gin.FROM_SCRATCH=True"], "LORA_RANK needs pretrained weights"),
        (["--gin.LORA_RANK=None", "--gin.LORA_ALPHA=4"], "only with LORA_RANK"),
    ],
)
def test_settings_that_lora_cannot_honour_are_refused(flags, refusal, train):
    assert refusal in train("xlmr", "ner", *flags, fails=True)
