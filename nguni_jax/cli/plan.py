"""Show what a run would do and cost, on these devices or on others, without starting it."""

import argparse
import os

from nguni_jax import gpu_memory
from nguni_jax.cli import gin_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser, needs_file=True)
    parser.add_argument("--target", metavar="NAME", help="such as v5e-16, v4-32, 8xH100 or 24GB; default: this machine")


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax.training.targets import find_target

    settings = gin_flags.configuration(arguments).settings()
    target = find_target(arguments.target) if arguments.target else None
    if target:
        os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(target.count))
    gpu_memory.claim(is_shared=True)

    from nguni_jax import console
    from nguni_jax.training.preview import preview

    with console.all_as_results():
        preview(settings, target)
    return 0
