"""Write a checkpoint's predictions for a task."""

import argparse

from nguni_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax import console
    from nguni_jax.inference.model import open_for_tasks
    from nguni_jax.inference.outputs import save_predictions

    settings = gin_flags.configuration(arguments).inference_settings()
    folder = settings.output_dir("infer")
    model, tasks = open_for_tasks(settings)
    for task in tasks:
        path = folder / f"{settings.file_stem(task.name)}-predict.jsonl"
        save_predictions(task, model.predict_task(task, settings.split), path)
        console.say(f"The predictions are in {path}")
    return 0
