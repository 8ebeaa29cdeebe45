"""Scores a model on the tasks or the corpus that the settings name, and records the scores."""

from collections.abc import Callable
from typing import Any

from nguni_jax.actions.corpus_scores import SPLITS, score_corpus, show_corpus_scores
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.config import registry
from nguni_jax.config.inference_settings import InferenceSettings
from nguni_jax.data.task import Task
from nguni_jax.inference.device_model import DeviceModel
from nguni_jax.inference.evaluation import evaluate
from nguni_jax.inference.model_kinds import load_for_command
from nguni_jax.inference.outputs import append_record
from nguni_jax.inference.training_data import fine_tuned_on
from nguni_jax.metrics.display import show_result
from nguni_jax.metrics.scoring import find_leaks
from nguni_jax.platform import console, hosts
from nguni_jax.platform.errors import UserError

Records = dict[str, dict[str, Any]]
"""The line that was added to each task's file of metrics, by the task's name."""


def plan_evaluation(settings: InferenceSettings) -> Callable[[], Records]:
    """Checks the settings, and gives the work that every host is then to call."""
    settings.output_dir("eval")
    name = settings.mixture_or_task_name
    in_seqio = registry.needs_seqio(settings, name)
    if not in_seqio and name and registry.is_corpus(name):
        return lambda: hosts.from_first(lambda: _on_corpus(name, settings))
    tasks = [] if in_seqio else registry.find_inference_tasks(settings)

    def work() -> Records:
        model = load_for_command(settings)
        return model.lead(lambda: _in_seqio(model, settings) if in_seqio else _on_tasks(model, tasks, settings))

    return work


def _in_seqio(model: DeviceModel, settings: InferenceSettings) -> Records:
    from nguni_jax.compat.seqio import evaluating  # Only such a run waits for TensorFlow.

    return evaluating.evaluate(model, settings)


def _on_corpus(name: str, settings: InferenceSettings) -> Records:
    split = settings.split if "split" in settings.model_fields_set else SPLITS[0]
    if split not in SPLITS:
        raise UserError(f"A corpus has no {split} split. Set SPLIT to 'validation' for its held-out text, or to 'all'.")
    corpus, model = registry.find_corpus(name, settings), open_model(settings.model())
    record = {"step": model.step, "model": settings.model(), **score_corpus(model, corpus, settings, split)}
    append_record(record, path := settings.output_dir("eval") / "inference_eval" / f"{name}-metrics.jsonl")
    console.report(f"{name}, {split}", style="bold")
    show_corpus_scores(record)
    console.say(f"The scores are in {path}")
    return {name: record}


def _on_tasks(model: DeviceModel, tasks: list[Task], settings: InferenceSettings) -> Records:
    folder = settings.output_dir("eval") / "inference_eval"
    for task in tasks:
        model.require_suits(task)
        task.fetch_on_first_use(settings.split)
    leaks, records = {}, {}
    if trained_on := fine_tuned_on(model, settings.own_tasks):
        test_sets = (list(task.examples(settings.split)) for task in tasks)
        leaks = dict(zip(tasks, find_leaks(trained_on, test_sets), strict=True))
    elif settings.shots is None:
        console.say(
            f"There are no scores for examples not in train, since {model.name}'s training data is not at hand."
        )
    for task in tasks:
        path = folder / f"{settings.file_stem(task.name)}-{model.step:06}.jsonl"
        evaluation = evaluate(model, task, settings.split, path, leaks.get(task))
        details = evaluation.result.as_json()
        record = {"step": model.step, "model": settings.model(), "split": settings.split, **details.pop("scores")}
        records[task.name] = record | details | evaluation.circumstances
        append_record(records[task.name], folder / f"{task.name}-metrics.jsonl")
        console.report(f"{task.name}, {settings.split}", style="bold")
        show_result(task, evaluation.result)
        console.say(f"The predictions are in {path}")
    return records
