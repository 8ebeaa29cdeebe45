"""Looks up tasks and corpora by name, among the catalogue's and the user's own."""

import dataclasses
import fnmatch
from collections.abc import Mapping, Sequence

from nguni_jax import catalogue
from nguni_jax.config.inference_settings import InferenceSettings
from nguni_jax.config.settings import CorpusSettings, SeqioSource, Settings
from nguni_jax.config.usage import RunKind
from nguni_jax.data.corpus.mixture import Corpus
from nguni_jax.data.own_task import OwnTask
from nguni_jax.data.subsets import with_at_most, with_held_out
from nguni_jax.data.task import Task
from nguni_jax.platform.errors import UserError, suggestion

DEFAULT_CORPUS = catalogue.SPAN_CORRUPTION.name
RECIPES = {task.recipe for task in catalogue.TASKS}
_ADAPTATIONS: dict[str, RunKind] = {
    "span_corruption": "span corruption",
    "masked_lm": "masked LM",
    "causal_lm": "causal LM",
}


def find_tasks(patterns: Sequence[str], own: Mapping[str, OwnTask]) -> list[Task]:
    """Finds the tasks that names, mixtures' names or patterns such as `*_xh` stand for, each once."""
    built_in = {task.name: task for task in catalogue.TASKS}
    for name in own:
        if name in built_in or name in catalogue.MIXTURES:
            raise UserError(f"{name} is one of the benchmark's names. Give your task another.")
    names: list[str] = []
    for pattern in patterns:
        found = [task.name for task in catalogue.MIXTURES.get(pattern, ())] or fnmatch.filter(
            [*built_in, *own], pattern
        )
        if not found and is_corpus(pattern):
            raise UserError(
                f"{pattern} is unlabelled text. Name a labelled task, and fine-tune an adapted model first."
            )
        if not found:
            hint = (
                suggestion(pattern, [*built_in, *own, *catalogue.MIXTURES, *(x.name for x in catalogue.CORPORA)])
                or " See `t5x data list`."
            )
            if fnmatch.filter(built_in, f"{pattern}_*"):
                hint = f" For all its languages, write '{pattern}_*'."
            raise UserError(f"There is no task {pattern}.{hint}")
        names += found
    return [built_in.get(name) or own[name].as_task(name) for name in dict.fromkeys(names)]


def find_task(name: str, own: Mapping[str, OwnTask]) -> Task:
    task, *others = find_tasks(name.split(","), own)
    if others:
        raise UserError(f"{name} stands for several tasks. Name one, such as {task.name}.")
    return task


def needs_seqio(source: SeqioSource, name: str | None) -> bool:
    """Tells whether a run goes through SeqIO, as it does for T5X's run files and for names in the user's modules."""
    if source.use_seqio or not (source.task_modules and name):
        return source.use_seqio
    try:
        return not (is_corpus(name) or find_tasks(name.split(","), source.own_tasks))
    except UserError:
        return True


def find_inference_tasks(settings: InferenceSettings) -> list[Task]:
    if not settings.mixture_or_task_name:
        raise UserError("MIXTURE_OR_TASK_NAME is not set. Name a task with --gin.MIXTURE_OR_TASK_NAME=...")
    tasks = find_tasks(settings.mixture_or_task_name.split(","), settings.own_tasks)
    if settings.split != "test":
        tasks = [with_held_out(task, settings.hold_out) for task in tasks]
    for task in tasks:
        task.split(settings.split)
    return tasks


def find_trainable_tasks(name: str, own: Mapping[str, OwnTask]) -> list[Task]:
    """Finds the tasks that one model is to train on, which must be of one kind."""
    tasks = find_tasks(name.split(","), own)
    if other := next((task for task in tasks if task.kind != tasks[0].kind), None):
        raise UserError(
            f"{name} stands for tasks of several kinds: {tasks[0].name} is {tasks[0].kind}, and {other.name} is "
            f"{other.kind}. One model trains on one kind."
        )
    return tasks


def scopes_of(task: Task) -> set[str]:
    """Gives the gin scopes whose macros apply to a task."""
    return {task.name, task.kind, task.recipe, *(name for name, tasks in catalogue.MIXTURES.items() if task in tasks)}


def find_training_data(settings: Settings) -> Corpus | list[Task]:
    name = settings.mixture_or_task_name
    if is_corpus(name):
        return find_corpus(name, settings, settings.sampling_alpha)
    part = settings.hold_out, settings.max_train_examples, settings.random_seed
    return [as_trained_on(task, *part) for task in find_trainable_tasks(name, settings.own_tasks)]


def as_trained_on(task: Task, hold_out: float | None, most: int | None, seed: int) -> Task:
    """Gives the task with the splits that HOLD_OUT and MAX_TRAIN_EXAMPLES make of it."""
    return with_at_most(with_held_out(task, hold_out), most, seed)


def require_own_validation(tasks: Sequence[Task], own: Mapping[str, OwnTask], chooser: str) -> None:
    """Refuses to let `chooser` choose on a validation split that is the test split by another name."""
    for name in (task.name for task in tasks if task.name in own):
        if own[name].validation and own[name].validation == own[name].test:
            raise UserError(
                f"{name} validates on its test split, so {chooser} would choose on that. Remove "
                f"{name}/Task.validation, and set HOLD_OUT = 0.1 to validate on a part of train."
            )


def main_metric(task: Task) -> str:
    """Names the metric by which a report ranks the task."""
    rows = (row for table in catalogue.TABLES for row in table.ranked_rows if row.task == task.name)
    return next((row.metric for row in rows), task.main_metric)


def _corpus_named(name: str) -> Corpus | None:
    return next((corpus for corpus in catalogue.CORPORA if name.startswith(corpus.name)), None)


def corpus_preset(name: str) -> str | None:
    """Names the gin file that trains on a corpus, or on one language of it."""
    return corpus.preset if (corpus := _corpus_named(name)) else None


def is_corpus(name: str) -> bool:
    return corpus_preset(name) is not None


def find_corpus(name: str, settings: CorpusSettings, alpha: float | None = None) -> Corpus:
    """Finds the named mixture or one language's task, over the user's files if there are any."""
    choices = {}
    for corpus in catalogue.CORPORA:
        if settings.corpus and name.startswith(corpus.name):
            corpus = corpus.with_files(settings.corpus, settings.corpus_column, settings.corpus_licence)
        if alpha is not None:
            corpus = dataclasses.replace(corpus, alpha=alpha)
        choices[corpus.name] = corpus
        choices |= {corpus.task_name(language): corpus.only(language) for language in corpus.sources}
    if name not in choices:
        raise UserError(f"There is no task or mixture {name}.{suggestion(name, choices)}")
    return choices[name].without_duplicates(settings.drop_duplicates)


def tokenizer_of(corpus: Corpus, settings: Settings) -> str | None:
    """Names the model in whose tokens a corpus is counted, or gives None for bytes."""
    return (
        settings.initial_checkpoint_path if "initial_checkpoint_path" in settings.model_fields_set else corpus.tokenizer
    )


def run_kind(source: SeqioSource, name: str) -> RunKind:
    """Says what kind of run trains on the named data, or scores it."""
    if needs_seqio(source, name):
        return "SeqIO"
    if corpus := _corpus_named(name):
        return _ADAPTATIONS[corpus.objective]
    tasks = find_tasks(name.split(","), source.own_tasks)
    return "text-to-text" if any(task.kind == "text_to_text" for task in tasks) else "tagging or classification"
