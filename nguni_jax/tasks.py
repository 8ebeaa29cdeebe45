"""Importing this module registers the catalogue's tasks and mixtures with SeqIO.

The Tasks call the same readers, noise and metrics as the `t5x` command, which goes to those directly and so never
waits for TensorFlow. Nothing is downloaded or read until a Task is.
"""

from collections.abc import Mapping, Sequence

import seqio

from nguni_jax import catalogue
from nguni_jax.compat.seqio.corpus_tasks import register_corpus
from nguni_jax.compat.seqio.labelled_tasks import register_mixture, register_task
from nguni_jax.config import registry
from nguni_jax.config.gin_files import read_gin


def use_corpus(
    files: Mapping[str, str | Sequence[str]], column: str = "text", drop_test_overlap: bool = True
) -> seqio.Mixture:
    """Registers both adaptation mixtures over your own files, given as for CORPUS, and returns the first."""
    register_corpus(catalogue.MASKED_LM.with_files(files, column), drop_test_overlap)
    return register_corpus(catalogue.SPAN_CORRUPTION.with_files(files, column), drop_test_overlap)


def use_vocabulary(vocabulary: seqio.Vocabulary) -> None:
    """Registers the benchmark's tasks again for another tokenizer. They start with `seqio.ByteVocabulary`."""
    for task in catalogue.TASKS:
        register_task(task, vocabulary)
    for name, tasks in catalogue.MIXTURES.items():
        register_mixture(name, tasks)


def register_gin_tasks(*gin_files: str, vocabulary: seqio.Vocabulary | None = None) -> list[seqio.Task]:
    """Registers the tasks that your gin files declare."""
    own = read_gin(gin_files).own_tasks
    return [register_task(task, vocabulary or seqio.ByteVocabulary()) for task in registry.find_tasks(list(own), own)]


for _corpus in catalogue.CORPORA:
    if _corpus.objective != "causal_lm":  # SeqIO's features are an encoder's inputs and targets.
        register_corpus(_corpus)
use_vocabulary(seqio.ByteVocabulary())
