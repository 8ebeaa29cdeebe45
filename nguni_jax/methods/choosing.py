"""Chooses the method for a run's data, and refuses a model that cannot take its head."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nguni_jax import catalogue
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.task import Task
from nguni_jax.inference.framing import needs_languages
from nguni_jax.methods.method import Curriculum, Start
from nguni_jax.methods.tagging_and_classification import tagging_or_classification
from nguni_jax.methods.text_to_text import text_to_text
from nguni_jax.methods.unlabelled_text import causal_lm, masked_lm, span_corruption
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import Head, ModelConfig
from nguni_jax.platform.errors import UserError


class Method(NamedTuple):
    heads: tuple[Head, ...]
    """It needs one of these."""
    purpose: str
    """Completes the sentence "The model cannot ..."."""
    prepare: Callable[[Start, Any], Curriculum]
    suits: Callable[[ModelConfig], bool] = lambda config: True


def _train_in_seqio(start: Start, data: None) -> Curriculum:
    from nguni_jax.compat.seqio.seqio_training import seqio_tasks  # Only such a run waits for TensorFlow.

    return seqio_tasks(start)


METHODS = {
    "span_corruption": Method(
        ("generation",), "fill in spans", span_corruption, lambda x: architectures.of(x).noise_scheme is not None
    ),
    "masked_lm": Method(("masked_lm",), "predict masked words", masked_lm),
    "causal_lm": Method(("causal_lm",), "continue text", causal_lm),
    "tagging": Method(("tagging",), "tag words", tagging_or_classification),
    "classification": Method(("classification",), "classify texts", tagging_or_classification),
    "text_to_text": Method(("generation", "causal_lm"), "generate text", text_to_text),
    "seqio": Method(("generation",), "train through SeqIO", _train_in_seqio, lambda x: not needs_languages(x)),
}


def suits(config: ModelConfig, method: str) -> bool:
    return not set(METHODS[method].heads).isdisjoint(config.possible_heads) and METHODS[method].suits(config)


def curriculum_for(start: Start, data: Corpus | list[Task] | None) -> Curriculum:
    """Prepares the data, which is None if SeqIO has it."""
    name = "seqio" if data is None else data.objective if isinstance(data, Corpus) else data[0].kind
    if not suits(start.config, name):
        presets = [x.preset for x in catalogue.CORPORA if x.fetches_test_sets and suits(start.config, x.objective)]
        advice = (
            f"Adapt it with {presets[0]}."
            if isinstance(data, Corpus) and presets
            else "See docs/models.md for one that can."
        )
        fault = f"{start.settings.mixture_or_task_name} does not suit this model, which cannot {METHODS[name].purpose}"
        raise UserError(f"{fault}. {advice}")
    return METHODS[name].prepare(start, data)
