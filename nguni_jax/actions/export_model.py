"""Exports a model in the format asked for, and uploads it on request."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from nguni_jax.checkpoints import layouts
from nguni_jax.checkpoints.export import export
from nguni_jax.checkpoints.labelling_code import describe_own_parts, has_own_parts
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.native import require_outside_checkpoints
from nguni_jax.checkpoints.peft_export import export_adapter
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.checkpoints.trimming import trimmed
from nguni_jax.checkpoints.upload import upload
from nguni_jax.compat.t5x import t5x_checkpoints
from nguni_jax.data.files.file import find_files
from nguni_jax.data.files.readers import read_documents
from nguni_jax.platform import console
from nguni_jax.platform.buckets import as_path, resolved, staged
from nguni_jax.platform.errors import UserError
from nguni_jax.report.card import results_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The flags of `t5x export`."""

    format: Literal["transformers", "peft", "t5x"] = "transformers"
    dtype: Literal["float32", "bfloat16"] = "float32"
    trim_vocabulary: Sequence[str] = ()
    base: str | None = None
    results: Sequence[str] = ()
    push_to_hub: str | None = None
    public: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if (self.public or self.overwrite) and not self.push_to_hub:
            raise UserError(f"{'--public' if self.public else '--overwrite'} needs --push_to_hub OWNER/NAME.")
        if self.format == "t5x" and (self.push_to_hub or self.results):
            raise UserError("--push_to_hub and --results are for Transformers' format.")
        if self.base and self.format != "peft":
            raise UserError("--base is for --format peft.")
        if (self.dtype != "float32" or self.trim_vocabulary) and self.format != "transformers":
            raise UserError("--dtype and --trim_vocabulary are for Transformers' format.")


def _results(model: StoredModel, name: str, folders: Sequence[str]) -> list[str]:
    """Gathers the model's results from the folders named, and from its run's own."""
    path, named = resolved(as_path(name)), [resolved(as_path(folder)) for folder in folders]
    own = [run / "eval" for run in (path, path.parent) if (run / "run.json").exists() and (run / "eval").is_dir()]
    weights = model.whole_digest(model.read_weights()) if own or named else ""
    found = {folder: results_in(folder, weights) for folder in own + named}
    for folder in named:
        if not found[folder]:
            raise UserError(f"{folder} holds no results for the weights of {model.name}.")
    return [part for parts in found.values() for part in parts]


def _made_smaller(model: StoredModel, options: ExportOptions) -> tuple[StoredModel, list[str]]:
    """Trims the vocabulary if that is asked for, and says how the export differs from the model that was scored."""
    changes = []
    if options.trim_vocabulary:
        files, before = find_files(options.trim_vocabulary), model.config.vocab_size
        documents = itertools.chain.from_iterable(read_documents(file, "text") for file in files)
        if (first := next(documents, None)) is None:
            raise UserError("The files of --trim_vocabulary hold no text.")
        model = trimmed(model, itertools.chain([first], documents))
        changes.append(
            f"The vocabulary is trimmed from {before:,} pieces to the {model.config.vocab_size:,} that a corpus needs, "
            "so other text is split into shorter ones."
        )
    if options.dtype != "float32":
        if layouts.format_of(model.config).constant_tensors(model.config):
            raise UserError(f"The head of {model.name} is exact only in float32. Leave out --dtype.")
        changes.append(f"The weights are rounded to {options.dtype}.")
    return model, changes


def export_model(name: str, out_dir: str, options: ExportOptions) -> Path:
    """Writes the export, and returns its folder."""
    model, folder = open_model(name), as_path(out_dir)
    if options.format == "t5x":
        console.say(f"Exported {model.name} to {(written := t5x_checkpoints.export(model, folder))}")
        return written
    require_outside_checkpoints(folder)
    with staged(folder) as stage:
        title, results = options.push_to_hub, _results(model, name, options.results)
        if options.format == "peft":
            export_adapter(model, stage.local, base=options.base, title=title, results=results)
        else:
            model, changes = _made_smaller(model, options)
            if changes:
                console.say(" ".join(changes))
                results = ["These scores are from before the model was made smaller.", *results] if results else []
            export(model, stage.local, title=title, results=results, dtype=options.dtype, changes=changes)
        stage.push()
        console.say(f"Exported {model.name} to {folder}")
        if has_own_parts(model):
            console.say(f"{describe_own_parts(model)} Run it with the code in its README.md.")
        if options.push_to_hub:
            address = upload(stage.local, options.push_to_hub, public=options.public, overwrite=options.overwrite)
            console.say(f"Uploaded to {address}")
    return folder
