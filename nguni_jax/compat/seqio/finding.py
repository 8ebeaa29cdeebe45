"""Finds the SeqIO Tasks that a run names, among the user's and ours."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf

from nguni_jax.compat.seqio.labelled_tasks import register_task
from nguni_jax.compat.seqio.rows import PADDING_ID
from nguni_jax.config import registry
from nguni_jax.config.settings import SeqioSource
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, first_line, suggestion

_PROBE = "Molo, unjani? Zero-shot 1,024."


@contextlib.contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns a fault in a task module, a preprocessor or a metric into a UserError, since it is the user's to mend."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        lines = [line for line in str(cause).splitlines() if line.strip()] or [""]
        # TensorFlow puts the cause under a trace of the code that it compiled.
        gist = lines[-1].strip()[:300] if lines[0].startswith("in user code") else first_line(cause)
        raise UserError(f"{what} failed with {type(cause).__name__}: {gist}. NGUNI_DEBUG=1 shows where.") from error


def find_provider(source: SeqioSource, name: str | None) -> seqio.Task | seqio.Mixture:
    with contextlib.suppress(RuntimeError):  # A program that has already used TensorFlow keeps its devices.
        tf.config.set_visible_devices([], "GPU")
    tf.config.experimental.enable_op_determinism()  # Otherwise a parallel map's unseeded draws differ from run to run.
    if str(Path.cwd()) not in sys.path[:1]:  # As under `python -m`, which is how T5X is run.
        sys.path.insert(0, str(Path.cwd()))
    seqio.add_global_cache_dirs(source.seqio_cache_dirs)
    for task in registry.find_tasks(list(source.own_tasks), source.own_tasks):
        register_task(task, seqio.ByteVocabulary())
    for module in source.task_modules:
        if module.startswith("t5.") and not importlib.util.find_spec("t5"):  # Many files import it out of habit.
            console.warn(f"The t5 package is not installed, so the tasks of {module} are not registered.")
            continue
        with users_code(f"Importing {module}"):
            importlib.import_module(module)
    known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    if name not in known:
        hint = suggestion(name or "", known) or " Import the module that registers it in your gin file."
        raise UserError(f"SeqIO has no task or mixture {name}.{hint}" if name else "MIXTURE_OR_TASK_NAME is not set.")
    return seqio.get_mixture_or_task(name)


def require_vocabulary(task: seqio.Task, vocabulary: Vocabulary) -> None:
    if (vocabulary.special.start, vocabulary.special.pad) != (PADDING_ID, PADDING_ID):
        raise UserError(
            f"SeqIO pads and starts the decoder with id {PADDING_ID}, and this model does not. Declare the task in gin."
        )
    for name in "inputs", "targets":
        if name not in task.output_features:
            raise UserError(f"{task.name} has no {name} among its output_features.")
        theirs = task.output_features[name].vocabulary
        ours = vocabulary.encode(_PROBE).tolist(), vocabulary.special.end
        if not isinstance(theirs, seqio.PassThroughVocabulary) and (theirs.encode(_PROBE), theirs.eos_id) != ours:
            raise UserError(f"The vocabulary of {task.name} is not the model's. ByT5's is seqio.ByteVocabulary().")


def is_cached(task: seqio.Task, source: SeqioSource) -> bool:
    """Tells whether to read the task from SeqIO's offline cache.

    A task with no cache gives the same examples without one, where T5X would stop.
    """
    return source.use_cached_tasks and bool(task.supports_caching and task.cache_dir)


def examples(
    task: seqio.Task,
    source: SeqioSource,
    split: str,
    lengths: dict | None,
    *,
    seed: int,
    shuffle: bool = False,
    skip: int = 0,
) -> Iterator[dict[str, np.ndarray]]:
    """Yields one pass over a split. The seed decides the order, and whatever the task's preprocessors draw."""
    if split not in task.splits:
        raise UserError(f"{task.name} has no {split} split, only {', '.join(task.splits)}.")
    with users_code(f"Reading the {split} split of {task.name}"):
        tf.random.set_seed(seed)  # For preprocessors that take no seed of their own.
        dataset = task.get_dataset(lengths, split, is_cached(task, source), shuffle=shuffle, seed=seed, num_epochs=1)
        yield from dataset.skip(skip).as_numpy_iterator()
