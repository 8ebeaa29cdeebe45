"""Write a folder that Transformers loads, an adapter for PEFT, or a checkpoint for T5X."""

import argparse
import os
from typing import TYPE_CHECKING

from nguni_jax.platform.errors import UserError

if TYPE_CHECKING:
    from nguni_jax.checkpoints.stored import StoredModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint, or a Hugging Face folder or id")
    parser.add_argument("out_dir", metavar="OUT_DIR", help="a new folder, or an untouched earlier export")
    parser.add_argument("--format", choices=["transformers", "peft", "t5x"], default="transformers")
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


def _results(model: "StoredModel", arguments: argparse.Namespace) -> list[str]:
    """Those in the folders named, and in the run's own."""
    from nguni_jax.checkpoints.stored import weights_digest
    from nguni_jax.platform.buckets import as_path, resolved
    from nguni_jax.report.card import results_in

    path = resolved(as_path(arguments.model))
    named = [resolved(as_path(folder)) for folder in arguments.results]
    own = [run / "eval" for run in (path, path.parent) if (run / "run.json").exists() and (run / "eval").is_dir()]
    weights = weights_digest(model.read_weights()) if own or named else ""
    found = {folder: results_in(folder, weights) for folder in own + named}
    for folder in named:
        if not found[folder]:
            raise UserError(f"{folder} holds no results for the weights of {model.name}.")
    return [part for parts in found.values() for part in parts]


def run(arguments: argparse.Namespace) -> int:
    if (arguments.public or arguments.overwrite) and not arguments.push_to_hub:
        raise UserError(f"{'--public' if arguments.public else '--overwrite'} needs --push_to_hub OWNER/NAME.")
    if arguments.format == "t5x" and (arguments.push_to_hub or arguments.results):
        raise UserError("--push_to_hub and --results are for Transformers' format.")
    if arguments.base and arguments.format != "peft":
        raise UserError("--base is for --format peft.")
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # The accelerator may belong to the run being exported.

    from nguni_jax.checkpoints.export import export
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.checkpoints.native import require_outside_checkpoints
    from nguni_jax.checkpoints.peft_export import export_adapter
    from nguni_jax.checkpoints.upload import upload
    from nguni_jax.compat.t5x import t5x_checkpoints
    from nguni_jax.platform import console
    from nguni_jax.platform.buckets import as_path, staged

    model, folder = open_model(arguments.model), as_path(arguments.out_dir)
    if arguments.format == "t5x":
        console.say(f"Exported {model.name} to {t5x_checkpoints.export(model, folder)}")
        return 0
    require_outside_checkpoints(folder)
    with staged(folder) as stage:
        title, results = arguments.push_to_hub, _results(model, arguments)
        if arguments.format == "peft":
            export_adapter(model, stage.local, base=arguments.base, title=title, results=results)
        else:
            export(model, stage.local, title=title, results=results)
        stage.push()
        console.say(f"Exported {model.name} to {folder}")
        if arguments.push_to_hub:
            address = upload(stage.local, arguments.push_to_hub, public=arguments.public, overwrite=arguments.overwrite)
            console.say(f"Uploaded to {address}")
    return 0
