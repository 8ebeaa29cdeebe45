"""Score a checkpoint on a task, and save its predictions."""

import argparse
import json

from nguni_jax.cli import gin_flags
from nguni_jax.cli.score import show_result

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax import console
    from nguni_jax.inference.model import open_for_tasks, score_predictions
    from nguni_jax.inference.outputs import save_predictions
    from nguni_jax.storage import writing

    settings = gin_flags.configuration(arguments).inference_settings()
    folder = settings.output_dir("eval") / "inference_eval"
    model, tasks = open_for_tasks(settings)
    for task in tasks:
        predictions = model.predict_task(task, settings.split)
        path = folder / f"{settings.file_stem(task.name)}-{model.step:06}.jsonl"
        save_predictions(task, predictions, path)
        result = score_predictions(task, settings.split, predictions)
        details = result.as_json()
        record = {
            "step": model.step,
            "model": settings.model(),
            "split": settings.split,
            **details.pop("scores"),
            **details,
        }
        record |= {"finished": model.is_finished, "collapsed": predictions.collapsed}
        record |= {"input_length": model.input_length, "share_cut": predictions.share_cut}
        with writing(folder), (folder / f"{task.name}-metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")
        console.report(f"{task.name}, {settings.split}", style="bold")
        show_result(task, result)
        console.say(f"The predictions are in {path}")
    return 0
