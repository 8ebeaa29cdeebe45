"""Show what a run would do and cost, on these devices or on others, without starting it."""

import argparse
import os

from nguni_jax.cli import gin_flags
from nguni_jax.platform import gpu_memory
from nguni_jax.platform.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    gin_flags.add_arguments(parser, needs_file=True)
    parser.add_argument("--target", metavar="NAME", help="such as v5e-16, v4-32, 8xH100 or 24GB; default: this machine")
    parser.add_argument("--save_hlo", metavar="FILE", help="write the compiled step, as XLA's optimised HLO")


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax.plan.targets import find_target
    from nguni_jax.platform.buckets import as_path, is_bucket

    hlo_file = as_path(arguments.save_hlo) if arguments.save_hlo else None
    if hlo_file and not is_bucket(hlo_file) and (hlo_file.is_dir() or not hlo_file.parent.is_dir()):
        raise UserError(f"--save_hlo takes the name of a file in a folder that exists, and {hlo_file} is not one.")
    settings = gin_flags.configuration(arguments).settings()
    target = find_target(arguments.target) if arguments.target else None
    if target:
        os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(target.count))
    gpu_memory.claim(is_shared=True)

    from nguni_jax.plan.preview import preview
    from nguni_jax.platform import console

    with console.all_as_results():
        preview(settings, target, hlo_file)
    return 0
