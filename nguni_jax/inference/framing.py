"""Works out what a model needs around a task's texts, alike in training and in use."""

from nguni_jax.config.languages import language_token
from nguni_jax.data.pairs import Frame
from nguni_jax.data.task import Task
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.interfaces import ModelConfig, WriterConfig
from nguni_jax.platform.errors import UserError

SEPARATOR = "\n=>\n"
"""A decoder is fine-tuned with this between input and target. Its record keeps the one that it learnt."""


def needs_languages(config: ModelConfig) -> bool:
    return isinstance(config, WriterConfig) and config.needs_languages


def direction_of(task: Task) -> tuple[str, str]:
    if task.direction is None:
        raise UserError(
            f"This model only translates, and {task.name} names no languages. For a task of your own, set "
            "Task.source_language and Task.target_language."
        )
    return task.direction


def frame_between(source: str, target: str, vocabulary: Vocabulary) -> Frame:
    """Gives the frame of a model that is told each language by a token, and so needs no prefix."""
    (_, source_id), (_, target_id) = (language_token(language, vocabulary) for language in (source, target))
    return Frame(input_opening=(source_id,), target_opening=(target_id,))


def frame_for(config: ModelConfig, vocabulary: Vocabulary, task: Task, separator: str = SEPARATOR) -> Frame:
    if needs_languages(config):
        return frame_between(*direction_of(task), vocabulary)
    if config.head == "causal_lm":
        return Frame(task.prefix, vocabulary.opening, separator=separator)
    return Frame(task.prefix)
