"""`t5x plan`, and the paper's true steps on meshes of simulated devices."""

import re
from pathlib import Path

import pytest

from nguni_jax.plan.targets import find_target
from nguni_jax.platform import gpu_check
from tests import support, xlmr_support


def measure(model, tensor, compiled):
    """Runs in a process with the devices wanted."""
    import jax
    import numpy as np

    from nguni_jax.config.gin_files import read_gin
    from nguni_jax.models.bert.config import XlmrConfig
    from nguni_jax.models.layers.compute import Compute
    from nguni_jax.models.t5.config import T5Config
    from nguni_jax.platform import sharding
    from nguni_jax.training.fitting import fixed_bytes

    rows = jax.device_count() // tensor
    if model == "xlmr":
        config = XlmrConfig(
            vocab_size=250_002,
            emb_dim=1024,
            mlp_dim=4096,
            num_heads=16,
            num_layers=24,
            max_positions=514,
            head="masked_lm",
        )
        widths = {"tokens": 512, "positions": 512, "picks": 76, "labels": 76, "weights": 76}
    else:
        config = T5Config(**read_gin([f"byt5/{model}.gin"]).architecture)
        widths = {"encoder_input_tokens": 1024} | dict.fromkeys(
            ["decoder_input_tokens", "decoder_target_tokens", "decoder_loss_weights"], 189
        )
    trainer = support.make_trainer(
        config,
        dropout_rate=0.1,
        microbatches=2,
        compute=Compute(dtype="bfloat16", remat="full"),
        mesh=sharding.make_mesh(rows, tensor),
    )
    batch = trainer.put({name: np.ones((2 * rows, width), np.int32) for name, width in widths.items()}, 0, 0)
    traced = trainer.step.trace(trainer.state_shapes, batch, 0.0)
    found = {name: traced.lower(lowering_platforms=(name,)).as_text().count("dot_general") for name in ("tpu", "cuda")}
    found |= {"parameters": trainer.network.parameter_count, "fixed": fixed_bytes(trainer)}
    if compiled:
        found["temporary"] = traced.lower().compile().memory_analysis().temp_size_in_bytes
    return found


@pytest.mark.parametrize(
    ("model", "devices", "tensor", "compiled"),
    [
        ("large", 8, 1, True),
        ("xlmr", 64, 1, False),
        ("xxl", 64, 4, False),
        *(pytest.param(*x, True, marks=pytest.mark.slow) for x in [("large", 64, 1), ("xlmr", 8, 2), ("xxl", 64, 1)]),
    ],
)
@pytest.mark.system
def test_the_true_steps_lower_and_their_state_shrinks_with_the_mesh(model, devices, tensor, compiled):
    found = support.on_devices(devices, measure, model, tensor, compiled)
    assert found["tpu"] == found["cuda"] > 20
    # Weights, gradients and Adam's two moments. A few vectors do not divide evenly, and stay whole.
    assert found["fixed"] == pytest.approx(16 * found["parameters"] / devices, rel=0.05), found
    assert found.get("temporary", 0) < 2 * found["parameters"], found  # Less than one copy, even in bfloat16.


@pytest.mark.system
def test_a_plan_for_a_pod_shows_all_and_writes_no_run(t5x):
    output = support.command("plan --gin_file=demo.gin --target v4-8 --gin.SHARDING=full")
    assert all(
        words in output
        for words in (
            "share",
            "epochs",
            "LEARNING_RATE = 0.003",
            "4 x TPU v4, fully sharded 4 ways",
            "bfloat16",
            "(an estimate)",
        )
    )
    inputs, targets = (re.search(rf"  {side} +(.*)", output)[1] for side in ("inputs", "targets"))
    assert "<1>" in inputs
    assert re.fullmatch("['\"]<1>.+</s>['\"]", targets)
    assert not list(Path().iterdir())


def test_a_targets_program_is_not_saved_from_another_compiler(t5x):
    output = support.command("plan --gin_file=demo.gin --target v4-8 --save_hlo step.hlo", fails=True)
    assert "needs the compiler for TPU v4" in output
    for path in ".", "missing/step.hlo":
        assert "in a folder that exists" in t5x("plan --gin_file=demo.gin --save_hlo", path, fails=True)
    assert not list(Path().iterdir())


@pytest.mark.skipif(not gpu_check.cuda_plugin(), reason="needs JAX's CUDA plugin")
def test_a_plan_for_gpus_uses_their_compiler_and_reduces_the_gradients_once(t5x):
    output = support.command("plan --gin_file=demo.gin --target 2xH100 --save_hlo step.hlo --gin.NUM_MICROBATCHES=4")
    assert all(words in output for words in ("cuDNN attention", "GPU compiler's count", "Speed: at best"))
    assert "__cudnn$fmha" in Path("step.hlo").read_text()
    parameters = int(re.search(r"Model: (\S+)", output)[1].replace(",", ""))
    assert float(re.search(r"exchanges (\S+) GB", output)[1]) == pytest.approx(4 * parameters / 1e9, rel=0.01)


def test_the_memory_shown_is_that_of_the_step_that_training_compiles(t5x, random_xlmr, monkeypatch):
    from nguni_jax.training import fitting

    xlmr_support.write_tasks()
    flags = f"--gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH={random_xlmr}"
    flags += " --gin.MIXTURE_OR_TASK_NAME=ner --gin.MODEL_DIR=run --gin.TRAIN_STEPS=1"
    output, counted, count = t5x(f"plan {flags} --save_hlo step.hlo"), [], fitting.step_bytes
    monkeypatch.setattr(fitting, "_latest", {})  # Another test may have compiled this step.
    monkeypatch.setattr(fitting, "step_bytes", lambda *x: counted.append(count(*x)) or counted[-1])
    t5x(f"train {flags}")
    assert float(re.search(r"Memory: (\S+) GB", output)[1]) == pytest.approx(counted[-1] / 1e9, rel=0.01)
    assert Path("step.hlo").read_text().startswith("HloModule jit_train_step")
    words, tags = (re.search(rf"{side} +'(.*)'", output)[1] for side in ("inputs ", "targets"))
    assert tags.split() == xlmr_support.tags_of(words.removeprefix("<s>").removesuffix("</s>"))
    assert "is complete" in t5x(f"plan {flags}")


@pytest.mark.parametrize(
    ("name", "count", "gigabytes"), [("v5e-16", 16, 16), ("v4-32", 16, 32), ("8xH100", 8, 80), ("24 GB", 1, 24)]
)
def test_targets(name, count, gigabytes, t5x):
    assert (find_target(name).count, find_target(name).device.gigabytes) == (count, gigabytes)
    assert "as in v5e-16" in t5x("plan --gin_file=demo.gin --target", f"{name}?", fails=True)
