"""A built wheel is whole, by either route, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests import support

pytestmark = pytest.mark.system

PROJECT = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("route", [["--wheel"], []], ids=["directly", "through the sdist"])
def test_the_wheel(route, tmp_path):
    clutter = shutil.ignore_patterns(".*", "__pycache__", "stored", "*.egg-info", "build", "dist", "runs")
    source = shutil.copytree(support.ROOT, tmp_path / "source", symlinks=True, ignore=clutter)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", *route], cwd=source, check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name for path in (tmp_path / "site").iterdir() if path.suffix != ".dist-info"} == {"nguni_jax"}
    for top_level, installed in ("gin", "gin"), ("tasks", "catalogue"):
        packed = support.snapshot(tmp_path / "site/nguni_jax" / installed)
        assert sorted(packed.values()) == sorted(support.snapshot(source / top_level).values())

    if not route:
        (tmp_path / "tasks.py").write_text("raise SystemExit('the user's own tasks.py was imported')")
        options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
        where = [sys.executable, "-c", "import nguni_jax; print(nguni_jax.__file__)"]
        assert str(tmp_path) in subprocess.check_output(where, cwd=tmp_path, env=os.environ | options["env"], text=True)
        support.command(support.SHORT_RUN, **options)
        support.command("export runs/demo out", **options)
        assert (tmp_path / "out/model.safetensors").exists()


def test_pip_accepts_the_python_that_make_uses():
    assert f"{(support.ROOT / '.python-version').read_text().strip()}.0" in SpecifierSet(PROJECT["requires-python"])


def test_the_extras_bring_one_major_version_of_cuda():
    extras = PROJECT["optional-dependencies"]
    (jax,), (torch,) = (map(Requirement, extras[name]) for name in ("gpu", "pytorch"))
    assert jax.extras == {"cuda13"}
    assert list(torch.specifier.filter(["2.10.0", "2.11.0"])) == ["2.11.0"]  # The first on CUDA 13.


def test_the_lock_file_names_no_registry():
    assert "://" not in (support.ROOT / "requirements.lock").read_text()


def test_git_ignores_no_preset():
    listed = subprocess.run(
        ["git", "ls-files", "-oi", "--exclude-standard", "gin"], cwd=support.ROOT, capture_output=True
    )
    assert not listed.stdout
