import functools
import gc
import json
import os
import shlex
import tempfile
from pathlib import Path
from unittest import mock

import hypothesis
import pytest

from tests import support, tiny_models

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")

_SCRATCH = tempfile.TemporaryDirectory(prefix="nguni-jax-tests-")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # A GPU would otherwise use TF32.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# All workers, and the commands that they start, share their compiled programs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.setdefault("NGUNI_TEST_PROGRAMS", f"{_SCRATCH.name}/compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["NGUNI_CACHE_DIR"] = f"{_SCRATCH.name}/cache"
os.environ["NGUNI_DATA_DIR"] = f"{_SCRATCH.name}/data"
os.environ["NGUNI_GITHUB_URL"] = "http://127.0.0.1:9"  # A download that a test did not expect fails at once.
os.environ["NGUNI_SADILAR_URL"] = "http://127.0.0.1:9"
os.environ["NGUNI_FLORES_URL"] = "http://127.0.0.1:9"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["NO_GCE_CHECK"] = "true"


def pytest_configure(config):
    """Cuts the time to compile to a third, since tiny models never earn it back. The slow tests' real models do."""
    if "not slow" in config.option.markexpr:
        flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        os.environ.setdefault("XLA_FLAGS", flags)
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def one_shape():
    """Pads all of a fine-tuning run's steps alike, so that it compiles one step in place of three or four."""
    with (
        mock.patch("nguni_jax.data.pairs._SHAPE_QUANTILES", (1.0,)),
        mock.patch("nguni_jax.data.supervised._MANY_SHAPES", (1.0,)),
    ):
        yield


@pytest.fixture(scope="module")
def without_java():
    """Its metrics take seconds to start, and have tests of their own. It gives the path that has Java."""
    path = os.environ["PATH"]
    with mock.patch.dict(os.environ, PATH=""):
        yield path


@pytest.fixture(scope="session", autouse=True)
def _share_traced_steps():
    with mock.patch("nguni_jax.training.fitting._TRAINERS_KEPT", 50):
        yield


@pytest.fixture(autouse=True)
def _spare_the_collector():
    """Otherwise each full collection walks all of PyTorch and TensorFlow again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def t5x(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder, and gives its exit status and output."""
    from nguni_jax.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", os.environ.get("JAX_PLATFORMS", ""))

    def run(line, *arguments, fails=False):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([*shlex.split(line), *map(str, arguments)])
        captured, code = capfd.readouterr(), exit_.value.code
        output = captured.out + captured.err + (code if isinstance(code, str) else "")
        assert bool(code) == fails, output
        assert "Traceback" not in output
        return output

    return run


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NGUNI_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NGUNI_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "cache"


@pytest.fixture
def real_data(monkeypatch):
    if not support.FEERSUM.exists():
        pytest.skip("NGUNI_DATA_DIR does not hold the datasets")
    monkeypatch.setenv("NGUNI_DATA_DIR", str(support.DATA))
    return support.DATA


@pytest.fixture
def t5x_json(t5x):
    """The JSON that a command prints, after any notices."""

    def run(*arguments):
        output = t5x(*arguments)
        return json.JSONDecoder().raw_decode(output)[0]

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of an architecture's tiny model, which is not to be changed."""
    return functools.cache(
        lambda name, title=None: tiny_models.WRITERS[name](tmp_path_factory.mktemp("models") / (title or name))
    )


@pytest.fixture(scope="session")
def random_byt5(tiny_model) -> Path:
    return tiny_model("t5", "byt5")


@pytest.fixture(scope="session")
def rambler(tmp_path_factory):
    """A random model whose outputs end anywhere from the first token to the limit."""
    import safetensors.torch

    folder = support.write_random_t5(tmp_path_factory.mktemp("models") / "rambler", eos_token_id=1, pad_token_id=0)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    tensors["lm_head.weight"][1] *= 1.5
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture(scope="session")
def random_xlmr(tiny_model) -> Path:
    return tiny_model("xlmr")


@pytest.fixture(scope="session")
def random_llama(tiny_model) -> Path:
    return tiny_model("llama")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory) -> Path:
    """Not to be changed: copy it first."""
    folder = tmp_path_factory.mktemp("runs") / "finished"
    support.command_here(support.SHORT_RUN, f"--gin.MODEL_DIR={folder}", cwd=folder.parent)
    return folder
