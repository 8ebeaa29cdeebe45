"""What the host does, as whole commands with their peak memory. None of it has a peer."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import inputs
from benchmarks.measuring import T5X, alone, measure, timed
from nguni_jax.checkpoints.saving import CheckpointWriter

Line = tuple[str, float, float | None]

_PREPARE = """
import sys
from nguni_jax.catalogue import SPAN_CORRUPTION
from nguni_jax.data.vocabularies import ByteVocabulary
SPAN_CORRUPTION.with_files({"xh": sys.argv[1]}).prepare(ByteVocabulary())
"""
_NO_DOWNLOADS = "--gin.DROP_TEST_OVERLAP=False"  # The audit then searches only for the test sets at hand.
_LOAD = "import sys; from nguni_jax import api; api.load_model(sys.argv[1], 'float32')"


def _t5x(what: str, *arguments: Any, until: str | None = None) -> Line:
    return what, *measure([*T5X, *arguments], until)


def start_up(folder: Path) -> Iterator[Line]:
    yield _t5x("`t5x --help`", "--help")
    for cache in "an empty", "a warm":
        train = "train", "--gin_file=demo.gin", "--gin.TRAIN_STEPS=2", f"--gin.MODEL_DIR={folder}/{cache}"
        yield _t5x(f"`demo.gin` to its first step, with {cache} cache", *train, until="step 1/")
    (folder / "line.txt").write_text("Molo")
    yield _t5x("`plan` for it", "plan", "--gin_file=demo.gin")
    yield _t5x("`export` of it", "export", folder / "a warm", folder / "out")
    yield _t5x("`predict` of one line with it", "predict", folder / "a warm", folder / "line.txt", "--max_length=20")


def _seconds_for_rows(path: Path, batch_size: int, rows: int) -> float:
    from nguni_jax.catalogue import SPAN_CORRUPTION
    from nguni_jax.data.corpus.unlabelled import UnlabelledExamples
    from nguni_jax.data.vocabularies import ByteVocabulary
    from nguni_jax.models.t5.noise_schemes import noise_scheme

    corpus, vocabulary = SPAN_CORRUPTION.with_files({"xh": str(path)}), ByteVocabulary()
    sizes = {"lengths": {"inputs": 1024, "targets": 189}, "batch_size": batch_size, "validation_examples": 1}
    examples = UnlabelledExamples(corpus, vocabulary, noise_scheme(vocabulary), seed=0, **sizes)
    return timed(lambda: all(map(examples.training_batch, range(rows // batch_size))))[0]


def corpus(folder: Path) -> Iterator[Line]:
    path = folder / "corpus.txt"
    for gigabytes in 0.02, 0.2, 2:
        inputs.write_corpus(path, gigabytes)
        yield f"Preparing {gigabytes:g} GB of text", *measure([sys.executable, "-c", _PREPARE, path])
        if gigabytes < 1:
            yield _t5x("Auditing it", "data", "audit", f"--gin.CORPUS={{'xh': '{path}'}}", _NO_DOWNLOADS)
    for size in 16, 1000:
        yield f"100,000 corrupted rows, in batches of {size}", alone(_seconds_for_rows, path, size, 100_000), None


def scoring(folder: Path) -> Iterator[Line]:
    for kind in "tagging", "classification", "text_to_text":
        for scale in 1, 10:
            flags, name = inputs.write_large_task(folder, kind, scale), f"{kind}, {scale} x the largest"
            yield _t5x(f"`data audit`, {name}", "data", "audit", "big", *flags)
            yield _t5x(f"`score`, {name}", "score", "big", flags[2].partition("=")[2], *flags)


def _save(source: Path, run: Path) -> tuple[float, float]:
    """The weights, as a run would write them from the CPU's memory."""
    import jax

    from benchmarks.measuring import peak_gb
    from nguni_jax.checkpoints import loading
    from nguni_jax.checkpoints.history import RunRecord

    model, steps = loading.open_model(str(source)), dict.fromkeys(["first_step", "step", "last_step"], 0)
    weights = {name: jax.device_put(array) for name, array in model.read_weights()}
    record = RunRecord(base_model=None, recipe={"OPTIMIZER": "none"}, dtypes=["float32"], software="", **steps)
    writer = CheckpointWriter(run, model.config, model.vocabulary, model.generation, keep=1, keep_period=None)
    return timed(lambda: (writer.save(weights, {"none": jax.numpy.zeros(1)}, [record]), writer.wait()))[0], peak_gb()


def weights(folder: Path) -> Iterator[Line]:
    for name, size in ("byt5-small", "1.2 GB"), ("byt5-large", "4.9 GB"):
        alone(inputs.write_model, name, folder / "model")
        yield (
            f"Loading {name} ({size}) from Transformers' format",
            *measure([sys.executable, "-c", _LOAD, folder / "model"]),
        )
        yield "Saving it as a checkpoint", *alone(_save, folder / "model", folder / "run")
        shutil.rmtree(folder / "model")
        yield "Loading that", *measure([sys.executable, "-c", _LOAD, folder / "run"])
        yield _t5x("Exporting that", "export", folder / "run", folder / "out")
        shutil.rmtree(folder / "run"), shutil.rmtree(folder / "out")


def sweep(folder: Path) -> Iterator[Line]:
    alone(inputs.write_model, "xlmr-base", folder / "model")
    gin, few = inputs.write_tagging_task(folder), folder / "few.conll"
    few.write_text("\n\n".join((folder / "train.conll").read_text().split("\n\n")[:4]))
    flags = [f"--gin_file={gin}", "--tasks=tags", "--gin.TRAIN_STEPS=1", "--gin.BATCH_SIZE=1", "--gin.LEARNING_RATE=0"]
    flags += [f"--gin.tags/Task.{split}={few}" for split in ("validation", "test")]
    command = [*T5X, "nglueni", folder / "model", "--out", folder / "sweep", *flags]
    yield "A sweep's first cell: XLM-R-base, one step of one sentence", *measure([*command, "--seeds=1"])
    (one, _), (four, peak) = (measure([*command, f"--seeds={seeds}"]) for seeds in (2, 6))
    yield "Each further cell", (four - one) / 3, peak
    yield "A rerun with nothing left", *measure([*command, "--seeds=6"])
    yield _t5x("Its report", "report", folder / "sweep")


WORKLOADS = {x.__name__: x for x in (start_up, corpus, scoring, weights, sweep)}
