"""What every architecture in the registry must do, with each head that it can take."""

import dataclasses
import signal
import subprocess
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import transformers

from nguni_jax.checkpoints.export import export
from nguni_jax.checkpoints.layouts import export_weights, format_of
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.models import architectures
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.network import Lora, Network
from nguni_jax.training.fitting import fixed_bytes
from tests import parity, support, t5_support, tiny_models, xlmr_support

HEADS = {
    "bert": ["masked_lm", "tagging", "classification"],
    "roberta": ["masked_lm", "tagging", "classification"],
    "xlmr": ["masked_lm", "tagging", "classification"],
    "t5": ["generation", "tagging", "classification"],
    **{family: ["causal_lm", "tagging", "classification"] for family in ("llama", "qwen2", "qwen3", "gemma3")},
    "m2m100": ["generation"],
}
REAL = {
    "google-bert/bert-base-multilingual-cased": HEADS["bert"],
    "FacebookAI/roberta-base": HEADS["roberta"],
    "FacebookAI/xlm-roberta-base": HEADS["xlmr"],
    "google/flan-t5-small": HEADS["t5"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": HEADS["llama"],
}
TINY_CASES = [(name, head) for name, heads in HEADS.items() for head in heads]
CASES = TINY_CASES + [pytest.param(name, head, marks=pytest.mark.slow) for name in REAL for head in REAL[name]]


@pytest.fixture
def model(name, head, tiny_model):
    return tiny_models.with_head(support.hub_model(name) if name in REAL else tiny_model(name), head)


def test_these_cases_cover_the_registry(tiny_model):
    heads = {x.name: set(open_model(str(tiny_model(x.name))).config.possible_heads) for x in architectures.known()}
    assert heads == {name: set(HEADS[name]) for name in heads}


@pytest.mark.parametrize(("name", "head"), CASES)
def test_packed_logits_and_gradients_equal_those_of_transformers_on_padded_rows(model, head, tmp_path):
    export(model, tmp_path / "out")
    theirs, report = tiny_models.load_in_transformers(tmp_path / "out", head, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    examples = parity.examples_for(model, transformers.AutoTokenizer.from_pretrained(tmp_path / "out"))
    # In float32, PyTorch's own rounding of the real masked-LM gradients is about the tolerance.
    expected = theirs.double()(**examples.theirs)
    expected.loss.backward()

    weights = dict(model.read_weights())
    answers = parity.our_answers(Network(model.config), weights, examples)
    assert support.relative_error(answers, parity.their_answers(expected, examples, head)) < 1e-4
    loss, gradients = support.loss_and_gradients(support.make_trainer(model.config), weights, examples.batch)
    assert loss == pytest.approx(expected.loss.item(), rel=1e-5)
    gradients = export_weights(model.config, gradients.items())
    constants = format_of(model.config).constant_tensors(model.config)
    assert len(gradients) + len(constants) == len(list(theirs.parameters()))
    parameters = dict(theirs.named_parameters(remove_duplicate=False))
    for key, gradient in gradients.items():
        if key.endswith("key.bias") or (
            key.endswith("k_proj.bias") and head == "generation"
        ):  # It shifts all of a query's scores alike, so its gradient is only rounding.
            assert np.abs(gradient).max() < 1e-5
        else:
            assert support.relative_error(gradient, parameters[key].grad.numpy()) < 1e-4, key


@pytest.mark.parametrize(("name", "head"), CASES)
def test_import_then_export_is_bit_exact(model, head, t5x):
    export(model, Path("first"))
    theirs = tiny_models.load_in_transformers("first", head)
    theirs.save_pretrained("saved")
    transformers.AutoTokenizer.from_pretrained("first").save_pretrained("saved")
    t5x("export saved out")
    exported = tiny_models.load_in_transformers("out", head)
    assert exported.config.architectures == [type(theirs).__name__]
    assert all(tensor.equal(exported.state_dict()[key]) for key, tensor in theirs.state_dict().items())
    assert open_model("out").config.labels == model.config.labels
    support.assert_same_weights("first", "out")


@pytest.mark.parametrize(("name", "head"), TINY_CASES)
def test_the_state_shrinks_with_the_mesh(model):
    def bytes_on_a_device(fsdp, tensor):
        mesh = jax.sharding.AbstractMesh((1, fsdp, tensor), ("data", "fsdp", "tensor"))
        return fixed_bytes(dataclasses.replace(support.make_trainer(model.config), mesh=mesh))

    whole = bytes_on_a_device(1, 1)
    assert bytes_on_a_device(4, 1) == pytest.approx(whole / 4, rel=0.1)
    assert bytes_on_a_device(2, 2) == pytest.approx(whole / 4, rel=0.1)


@pytest.mark.parametrize("lora", [None, Lora(2, 4)], ids=["in full", "with LoRA"])
@pytest.mark.parametrize(
    ("name", "head"), [(name, heads[0]) for name, heads in HEADS.items()] + [("t5", "classification")]
)
def test_the_step_lowers_for_accelerators(model, name, lora, tiny_model):
    trainer = support.make_trainer(model.config, dropout_rate=0.1, compute=Compute(dtype="bfloat16", remat="minimal"))
    trainer = dataclasses.replace(trainer, network=Network(model.config, lora))
    batch = parity.examples_for(model, transformers.AutoTokenizer.from_pretrained(tiny_model(name))).batch
    traced = trainer.step.trace(trainer.state_shapes, trainer.put(batch, 0, 0), 0.0)
    for platform in "tpu", "cuda":
        assert "dot_general" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.system
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="accelerators add in an order that varies")
@pytest.mark.parametrize("name", [architecture.name for architecture in architectures.known()])
def test_a_killed_run_resumes_bit_for_bit(name, tiny_model, t5x):
    tags = "tagging" in HEADS[name]
    (xlmr_support if tags else t5_support).write_tasks()
    run = f"train --gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH={tiny_model(name)}"
    run += f" --gin.MIXTURE_OR_TASK_NAME={'ner' if tags else 'last'} --gin.BATCH_SIZE=1 --gin.TRAIN_STEPS=40"
    run += " --gin.SAVE_PERIOD=14 --gin.KEEP_CHECKPOINTS=None --gin.EVAL_PERIOD=0"
    if not tags:
        run += " --gin.last/Task.source_language=xh --gin.last/Task.target_language=zu"
    t5x(run, "--gin.MODEL_DIR=steady")
    with subprocess.Popen(support.argv(run, "--gin.MODEL_DIR=killed"), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path("killed/checkpoint_14").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming from" in t5x(run, "--gin.MODEL_DIR=killed")
    support.assert_same_weights("steady", "killed")
    assert support.losses("killed") == support.losses("steady")
