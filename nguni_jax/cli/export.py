"""Write a folder that Transformers loads, an adapter for PEFT, or a checkpoint for T5X."""

import argparse
import dataclasses
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint, or a Hugging Face folder or id")
    parser.add_argument("out_dir", metavar="OUT_DIR", help="a new folder, or an untouched earlier export")
    parser.add_argument("--format", choices=["transformers", "peft", "t5x"], default="transformers")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the weights written")
    parser.add_argument(
        "--trim_vocabulary",
        action="append",
        default=[],
        metavar="TEXT",
        help="a file or pattern of text; only the pieces that it needs are kept; repeatable",
    )
    parser.add_argument(
        "--base", metavar="MODEL", help="for peft: a hub id or an export of the model that LoRA added to"
    )
    parser.add_argument(
        "--results",
        action="append",
        default=[],
        metavar="DIR",
        help="a sweep or an EVAL_OUTPUT_DIR, whose scores for this model go into its card; repeatable",
    )
    parser.add_argument("--push_to_hub", metavar="OWNER/NAME", help="also upload it to this repository")
    parser.add_argument("--public", action="store_true", help="let anyone see the upload (it is private otherwise)")
    parser.add_argument("--overwrite", action="store_true", help="replace the model that the repository holds")


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # The accelerator may belong to the run being exported.

    from nguni_jax.actions.export_model import ExportOptions, export_model

    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(ExportOptions)}
    export_model(arguments.model, arguments.out_dir, ExportOptions(**options))
    return 0
