"""Adapt or fine-tune a model. Running the same command again resumes."""

import argparse

from nguni_jax.cli import gin_flags, launching
from nguni_jax.platform import gpu_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser, needs_file=True)
    launching.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = gin_flags.configuration(arguments).settings()
    gpu_memory.claim(is_shared=bool(settings.device_memory_gb))

    from nguni_jax.jobs.loop import train

    with launching.as_one_job(arguments, trains=True):
        stopped_by = train(settings)
    # An unfinished run must not look like a success to a scheduler, or to `&& t5x export`.
    return 128 + stopped_by if stopped_by else 0
