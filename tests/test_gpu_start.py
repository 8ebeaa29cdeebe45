"""What a run settles before its first step on a GPU, tested with a stand-in for `nvidia-smi`."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from nguni_jax.platform import devices, gpu_check

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX can use this machine's accelerator")

TRAIN = "train --gin_file=demo.gin --gin.MODEL_DIR=run"


@pytest.fixture
def card(t5x, tmp_path, monkeypatch):
    def install(listing):
        program = tmp_path / "nvidia-smi"
        program.write_text(f"#!/bin/sh\necho '{listing}'\n")
        program.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("JAX_PLATFORMS", "")
    return install


@pytest.mark.parametrize(
    ("listing", "plugin", "words"),
    [
        ("NVIDIA H100, 580.65.06, 9.0", None, 'not installed. Run: pip install "jax[cuda13]'),
        ("NVIDIA A100, 550.54.15, 8.0", None, 'not installed. Run: pip install "jax[cuda12]'),
        ("NVIDIA A100, 550.54.15, 8.0", 13, "has driver 550"),
        ("Tesla V100, 580.65.06, 7.0", 13, "jax[cuda12]"),
        ("NVIDIA H100, 580.65.06, 9.0", 13, "did not start"),
    ],
)
def test_training_stops_beside_a_gpu_that_jax_cannot_use(listing, plugin, words, card, t5x, monkeypatch):
    card(listing)
    monkeypatch.setattr(gpu_check, "cuda_plugin", lambda: plugin)
    for command in TRAIN, "nglueni model --out run":
        output = t5x(command, fails=True)
        assert all(x in output for x in (listing.partition(",")[0], words, "JAX_PLATFORMS=cpu"))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("listing", "variables"),
    [
        ("NVIDIA H100, 580.65.06, 9.0", {"JAX_PLATFORMS": "cpu"}),
        ("NVIDIA H100, 580.65.06, 9.0", {"CUDA_VISIBLE_DEVICES": ""}),
        ("No devices were found", {}),
    ],
)
def test_the_cpu_serves_when_it_is_asked_for_or_is_all_there_is(
    listing, variables, card, t5x, finished_run, monkeypatch
):
    card(listing)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert "already complete" in t5x(f"train --gin_file={finished_run}/config.gin")


def test_xla_is_given_no_folder_in_a_bucket(monkeypatch):
    """It only sets JAX's options, so nothing opens the path."""
    options = {}
    monkeypatch.setattr(devices, "is_bucket", lambda path: True)
    monkeypatch.setattr(jax.config, "update", options.__setitem__)
    devices.keep_compiled_programs()
    assert options["jax_persistent_cache_enable_xla_caches"] == "none"


def test_each_host_tunes_its_own_kernels():
    """XLA exits on a flag that it does not know, so starting it checks the name."""
    program = (
        "import os, jax; from nguni_jax.platform import hosts; jax.distributed.initialize = lambda *x, **y: None;"
        "hosts.join('127.0.0.1:9', 1, 0); jax.jit(abs)(1); print(os.environ['XLA_FLAGS'])"
    )
    assert "--xla_gpu_shard_autotuning=false" in subprocess.check_output([sys.executable, "-c", program], text=True)
