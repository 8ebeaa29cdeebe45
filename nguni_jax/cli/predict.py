"""Tag or classify one input a line, and print JSON Lines."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint, or a Hugging Face folder or id")
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: standard input")
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.data.files import File, find_files
    from nguni_jax.data.readers import in_chunks
    from nguni_jax.inference.model import Model
    from nguni_jax.inference.outputs import prediction_line

    files = [File(Path("/dev/stdin"))] if arguments.file == "-" else find_files([arguments.file])
    model = Model(open_model(arguments.model), arguments.dtype)
    lines = (line for file in files for line in file.lines())
    is_typed = arguments.file == "-" and sys.stdin.isatty()
    for chunk in ([line] for line in lines) if is_typed else in_chunks(lines):
        texts = [line.removesuffix("\n") for line in chunk]
        sys.stdout.buffer.write("".join(map(prediction_line, texts, model.predict(texts))).encode())
        sys.stdout.flush()
    return 0
