"""The layout keeps the rules that the manual gives."""

import ast
import collections
import re

from nguni_jax.config import usage
from nguni_jax.config.gin_files import load_settings
from nguni_jax.config.settings import Settings
from nguni_jax.jobs.job import plan_job
from nguni_jax.models import architectures
from nguni_jax.training.fitting import fit_trainer
from tests import support

PACKAGE = support.ROOT / "nguni_jax"
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nguni_jax"):
            yield from (f"{node.module}.{alias.name}".split(".")[1:] for alias in node.names)


def test_each_part_imports_only_from_those_before_it():
    rows = re.findall(r"^\| (`.*?) \|", (support.ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    order = ["__version__", "__init__", *re.findall(r"`(\w+)`", "".join(rows)), "__main__"]
    for path, source in SOURCES.items():
        part = path.parts[0].removesuffix(".py")
        for name, *_ in imports(source):
            assert name == "compat" or order.index(name) <= order.index(part), f"{path} imports {name}"


def test_only_a_models_own_folder_and_the_layer_for_t5x_name_a_family():
    """The catalogue declares the paper's models and presets, as data."""
    known = architectures.known()
    folders = {("models", architecture.config.__module__.split(".")[2]) for architecture in known}
    families = {"xlm", *(x.name for x in known), *(kind for x in known for kind in x.transformers.model_types)}
    pattern = re.compile(rf"({'|'.join(families)})(?!x)", re.IGNORECASE)
    for path, source in SOURCES.items():
        if path.parts[:2] not in folders and path.parts[0] not in ("compat", "catalogue"):
            assert not (found := pattern.search(source)), f"{path} names {found[0]}"


def test_no_two_files_have_one_name():
    """Commands are named as they are typed, and every model's folder is laid out alike."""
    names = collections.Counter(
        path.name
        for path in SOURCES
        if path.parts[0] != "cli" and not (path.parts[0] == "models" and len(path.parts) > 2)
    )
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]


def test_a_shared_step_is_keyed_by_every_setting_that_fitting_reads():
    settings, read = load_settings(["demo.gin"], ["OPTIMIZER = 't5x_adafactor'"]), set()

    class Recording(Settings, frozen=True):
        def __getattribute__(self, name):
            read.add(name)
            return super().__getattribute__(name)

    job = plan_job(settings, support.ROOT / "no run")
    recording = Recording.model_construct(**dict(settings))
    fit_trainer(job.network, job.curriculum.objective, recording, job.curriculum.batches.largest_batch())
    assert read & Settings.model_fields.keys() == set(usage.fields_deciding(Settings, usage.STEP))
