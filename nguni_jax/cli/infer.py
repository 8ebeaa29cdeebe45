"""Write a checkpoint's predictions for a task."""

import argparse

from nguni_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax import console, registry
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.inference.model import Model
    from nguni_jax.inference.outputs import save_predictions

    settings = gin_flags.configuration(arguments).inference_settings()
    folder = settings.output_dir("infer")
    tasks = registry.find_tasks([settings.mixture_or_task_name], settings.own_tasks)
    model = Model(open_model(settings.model()), settings.dtype)
    for task in tasks:
        path = folder / f"{settings.file_stem(task.name)}-predict.jsonl"
        save_predictions(task, model.predict_task(task, settings.split), path)
        console.say(f"The predictions are in {path}")
    return 0
