import json
import os
import shlex
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests import support, xlmr_support

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")

_SCRATCH = tempfile.TemporaryDirectory(prefix="nguni-jax-tests-")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # A GPU would otherwise use TF32.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{_SCRATCH.name}/compiled"
os.environ["NGUNI_CACHE_DIR"] = f"{_SCRATCH.name}/cache"
os.environ["NGUNI_DATA_DIR"] = f"{_SCRATCH.name}/data"
os.environ["NGUNI_GITHUB_URL"] = "http://127.0.0.1:9"  # A download that a test did not expect fails at once.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["NO_GCE_CHECK"] = "true"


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
def random_byt5(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("models") / "byt5"
    support.write_random_t5(folder)
    return folder


@pytest.fixture(scope="session")
def random_xlmr(tmp_path_factory) -> Path:
    return xlmr_support.write_random_xlmr(tmp_path_factory.mktemp("models") / "xlmr")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory) -> Path:
    """Not to be changed: copy it first."""
    folder = tmp_path_factory.mktemp("runs") / "finished"
    support.command(support.SHORT_RUN, f"--gin.MODEL_DIR={folder}")
    return folder
