"""Write a checkpoint's predictions for a task or a file, or score given targets. Running it again resumes."""

import argparse

from nguni_jax.cli import gin_flags, launching
from nguni_jax.platform.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser)
    launching.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax.config import registry
    from nguni_jax.data.files.readers import find_line_files
    from nguni_jax.inference import streaming
    from nguni_jax.inference.model_kinds import load_for_command
    from nguni_jax.platform import console

    settings = gin_flags.configuration(arguments).inference_settings()
    folder = settings.output_dir("infer")
    files = find_line_files(settings.infer_file) if settings.infer_file else []
    if files and settings.infer_mode == "score":
        raise UserError("INFER_FILE holds no targets to score. Declare a task with its pairs, and name that.")
    if len({file.path.name for file in files}) < len(files):
        raise UserError(f"{settings.infer_file} matches files of the same name, whose predictions would collide.")
    in_seqio = not files and registry.needs_seqio(settings, settings.mixture_or_task_name)
    tasks = [] if files or in_seqio else registry.find_inference_tasks(settings)

    def write_all() -> None:
        if in_seqio:
            from nguni_jax.compat.seqio.evaluating import infer

            infer(model, settings)
        for task in tasks:
            model.require_suits(task)
        for file in files:
            path = folder / f"{file.path.name}-predict.jsonl"
            streaming.predict_file(model, file, path, settings)
            console.say(f"Wrote {path}")
        for task in tasks:
            path = folder / f"{settings.file_stem(task.name)}-{settings.infer_mode}.jsonl"
            write = streaming.score_targets if settings.infer_mode == "score" else streaming.predict_task
            write(model, task, settings.split, path)
            console.say(f"Wrote {path}")

    with launching.as_one_job(arguments):
        model = load_for_command(settings)
        model.lead(write_all)
    return 0
