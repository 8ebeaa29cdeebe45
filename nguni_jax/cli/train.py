"""Adapt a model. Running the same command again resumes."""

import argparse

from nguni_jax.cli import gin_flags

add_arguments = gin_flags.add_arguments


def run(arguments: argparse.Namespace) -> int:
    settings = gin_flags.settings_from(arguments)

    from nguni_jax.training.loop import train

    # An unfinished run must not look like a success to a scheduler, or to `&& t5x export`.
    stopped_by = train(settings)
    return 128 + stopped_by if stopped_by else 0
