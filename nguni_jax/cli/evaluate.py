"""Score a checkpoint on a task and save its predictions, or score it on a corpus."""

import argparse

from nguni_jax.cli import gin_flags, launching


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser)
    launching.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = gin_flags.configuration(arguments).inference_settings()

    from nguni_jax.actions.score_model import plan_evaluation

    work = plan_evaluation(settings)
    with launching.as_one_job(arguments):
        work()
    return 0
