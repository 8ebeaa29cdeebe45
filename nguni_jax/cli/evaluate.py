"""Score a checkpoint on a task and save its predictions, or score it on a corpus."""

import argparse
from typing import TYPE_CHECKING

from nguni_jax.cli import gin_flags, launching
from nguni_jax.platform.errors import UserError

if TYPE_CHECKING:
    from nguni_jax.config.inference_settings import InferenceSettings
    from nguni_jax.data.task import Task
    from nguni_jax.inference.trained_model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser)
    launching.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax.config import registry
    from nguni_jax.inference.model_kinds import load_for_command
    from nguni_jax.platform import hosts

    settings = gin_flags.configuration(arguments).inference_settings()
    settings.output_dir("eval")
    in_seqio = registry.needs_seqio(settings, settings.mixture_or_task_name)
    if not in_seqio and registry.is_corpus(settings.mixture_or_task_name or ""):
        with launching.as_one_job(arguments):
            hosts.from_first(lambda: _evaluate_on_corpus(settings))
        return 0
    tasks = [] if in_seqio else registry.find_inference_tasks(settings)
    with launching.as_one_job(arguments):
        model = load_for_command(settings)
        model.lead(lambda: _evaluate_in_seqio(model, settings) if in_seqio else _evaluate(model, tasks, settings))
    return 0


def _evaluate_in_seqio(model: "Model", settings: "InferenceSettings") -> None:
    from nguni_jax.compat.seqio.evaluating import evaluate

    evaluate(model, settings)


def _evaluate_on_corpus(settings: "InferenceSettings") -> None:
    from nguni_jax.audit.corpus_scores import SPLITS, score_corpus, show_corpus_scores
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.config import registry
    from nguni_jax.inference.outputs import append_record
    from nguni_jax.platform import console

    split = settings.split if "split" in settings.model_fields_set else SPLITS[0]
    if split not in SPLITS:
        raise UserError(f"A corpus has no {split} split. Set SPLIT to 'validation' for its held-out text, or to 'all'.")
    corpus, model = registry.find_corpus(str(settings.mixture_or_task_name), settings), open_model(settings.model())
    record = {"step": model.step, "model": settings.model(), **score_corpus(model, corpus, settings, split)}
    path = settings.output_dir("eval") / "inference_eval" / f"{settings.mixture_or_task_name}-metrics.jsonl"
    append_record(record, path)
    console.report(f"{settings.mixture_or_task_name}, {split}", style="bold")
    show_corpus_scores(record)
    console.say(f"The scores are in {path}")


def _evaluate(model: "Model", tasks: list["Task"], settings: "InferenceSettings") -> None:
    from nguni_jax.inference.evaluation import evaluate
    from nguni_jax.inference.outputs import append_record
    from nguni_jax.inference.training_data import fine_tuned_on
    from nguni_jax.metrics.display import show_result
    from nguni_jax.metrics.scoring import find_leaks
    from nguni_jax.platform import console

    folder = settings.output_dir("eval") / "inference_eval"
    for task in tasks:
        model.require_suits(task)
        task.fetch_on_first_use(settings.split)
    leaks = {}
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
        append_record(record | details | evaluation.circumstances, folder / f"{task.name}-metrics.jsonl")
        console.report(f"{task.name}, {settings.split}", style="bold")
        show_result(task, evaluation.result)
        console.say(f"The predictions are in {path}")
