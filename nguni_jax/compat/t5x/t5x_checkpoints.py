"""Reads and writes T5X's checkpoints, without T5X or TensorFlow.

It reads both the msgpack and zarr of Google's public checkpoints and the newer Orbax format, and writes the first.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import jax
import ml_dtypes
import numpy as np
import optax
import tensorstore
from flax import serialization, traverse_util

from nguni_jax.checkpoints.generation_config import token_ids
from nguni_jax.checkpoints.native import checkpoints_in, require_outside_checkpoints
from nguni_jax.checkpoints.stored import MOMENTS, AdafactorState, StoredModel
from nguni_jax.checkpoints.zarr_arrays import Spec, open_array, orbax_specs, store_at
from nguni_jax.compat.t5x import t5x_layout
from nguni_jax.data.vocabularies import ByteVocabulary, PieceVocabulary, Vocabulary
from nguni_jax.models.lazy import LazyWeight, Part
from nguni_jax.models.network import Network, is_stacked
from nguni_jax.models.t5.config import T5Config
from nguni_jax.models.t5.hugging_face import T5Format
from nguni_jax.platform import console
from nguni_jax.platform.buckets import resolved, staged
from nguni_jax.platform.errors import UserError, first_line, is_out_of_memory
from nguni_jax.platform.storage import replacing_folder

_VERSION = 3

Leaf = np.ndarray | Spec
"""An array, or the TensorStore spec of one."""


def is_checkpoint(path: Path) -> bool:
    return (path / "state" / "_METADATA").exists() or ((path / "checkpoint").exists() and not checkpoints_in(path))


def _legacy_leaves(path: Path) -> dict[str, Leaf]:
    index = serialization.msgpack_restore((path / "checkpoint").read_bytes())
    if index.get("version") != _VERSION:
        raise UserError(
            f"{path} is not a T5X checkpoint of version {_VERSION}. Load an older one in T5X, and save it again."
        )
    leaves = traverse_util.flatten_dict(index["optimizer"], is_leaf=lambda _, node: "driver" in node, sep="/")
    for name, spec in leaves.items():
        if isinstance(spec, dict):  # It may name the driver and the whole path of wherever it was first written.
            folder = PurePosixPath(spec.get("path") or spec["kvstore"]["path"]).name
            leaves[name] = {"driver": "zarr", "kvstore": store_at(path / folder)}
    return leaves


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise UserError(f"{path} is damaged, or is not a T5X checkpoint of a standard T5: {cause}.") from error


def _opened(leaf: Leaf) -> Any:
    return open_array(leaf) if isinstance(leaf, dict) else leaf


@dataclasses.dataclass(frozen=True)
class _Tensors(Mapping[str, LazyWeight]):
    """Opens each array only when it is looked up, since opening all would take a bucket minutes."""

    path: Path
    leaves: Mapping[str, Leaf]

    def __getitem__(self, name: str) -> LazyWeight:
        leaf = self.leaves[name]
        with _reading(self.path):
            stored = _opened(leaf)
            shape = tuple(stored.shape)

        def read(part: Part) -> np.ndarray:
            with _reading(self.path):
                array = np.asarray(stored[part])
            # Early releases stored bfloat16 as its bits.
            return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array

        return LazyWeight(shape, read)

    def __contains__(self, name: object) -> bool:
        return name in self.leaves

    def __iter__(self) -> Iterator[str]:
        return iter(self.leaves)

    def __len__(self) -> int:
        return len(self.leaves)


def _vocabulary(path: Path, config: T5Config) -> Vocabulary:
    if (path / "tokenizer.json").exists():
        return T5Format.tokenizer.vocabulary((path / "tokenizer.json").read_bytes().decode(), str(path))
    if config.vocab_size != ByteVocabulary.extra_ids.stop:
        raise UserError(
            f"{path} is not a ByT5, and T5X stores no tokenizer. Put the model's tokenizer.json in that folder."
        )
    return ByteVocabulary()


def open_checkpoint(path: Path) -> StoredModel:
    if any(file.name.startswith("model.ckpt") for file in path.iterdir()):
        raise UserError(
            f"{path} holds a Mesh TensorFlow checkpoint, which is not supported. Name T5X's copy of the model, as "
            "under gs://t5-data/pretrained_models/t5x/, or its Hugging Face id."
        )
    with _reading(path):
        leaves = orbax_specs(path / "state") if (path / "state" / "_METADATA").exists() else _legacy_leaves(path)
        # The first layer tells the sizes, and opening all would take a bucket minutes.
        shapes = {
            name.removeprefix("target/"): tuple(_opened(leaf).shape)
            if "layers_0/" in name or "layers_" not in name
            else ()
            for name, leaf in leaves.items()
            if name.startswith("target/")
        }
        config, step = t5x_layout.infer_config(shapes), int(np.asarray(_opened(leaves["state/step"])))
    tensors = _Tensors(path, leaves)
    has_adafactor = "state/param_states/token_embedder/embedding/v_row" in leaves
    return StoredModel(
        name=f"{resolved(path).parent.name}/{resolved(path).name}",
        location=str(resolved(path)),
        config=config,
        vocabulary=_vocabulary(path, config),
        step=step,
        open_weights=functools.partial(t5x_layout.import_weights, config, tensors),
        read_adafactor=functools.partial(t5x_layout.import_adafactor, config, tensors) if has_adafactor else None,
    )


def _fresh_adafactor(config: T5Config) -> AdafactorState:
    init = optax.scale_by_factored_rms().init
    states = {
        name: jax.eval_shape(jax.vmap(init) if is_stacked(name) else init, x)
        for name, x in Network(config).shapes.items()
    }
    return {
        moment: {name: np.zeros(getattr(state, moment).shape, np.float32) for name, state in states.items()}
        for moment in MOMENTS
    }


def _write(array: np.ndarray, folder: Path) -> dict[str, Any]:
    metadata = {"chunks": list(array.shape), "compressor": {"id": "gzip", "level": 1}, "shape": list(array.shape)}
    spec = {"driver": "zarr", "dtype": "float32", "metadata": metadata}
    options = {"kvstore": store_at(folder), "store_data_equal_to_fill_value": True}
    try:
        tensorstore.open(spec | options, create=True).result().write(array).result()
    except ValueError as error:
        raise OSError(first_line(error)) from error
    return spec | {"kvstore": {"driver": "file", "path": f"{folder.name}/"}}


def _is_inline(name: str, array: np.ndarray) -> bool:
    """Tells whether T5X keeps an array in its index, as it does with placeholders and Adafactor's factored moments."""
    return array.size == 1 or name.endswith(("/v_row", "/v_col"))


def _require_expressible(model: StoredModel, config: T5Config) -> None:
    """Refuses a model that would come back as another, since the format holds no configuration or special ids."""
    usual = dataclasses.replace(
        config,
        activation="gelu" if config.gated else "relu",
        max_distance=T5Config.max_distance,
        norm_epsilon=T5Config.norm_epsilon,
    )
    unusual = [name for name, value in dataclasses.asdict(usual).items() if getattr(config, name) != value]
    if token_ids(model.vocabulary, model.generation) != token_ids(ByteVocabulary(), {}):
        unusual.append("special ids")
    if unusual:
        raise UserError(f"T5X's format cannot hold the {' and '.join(unusual)} of {model.name}.")


def export(model: StoredModel, folder: Path) -> Path:
    """Adds a checkpoint in the format of Google's public ones to `folder`, and returns it."""
    config = model.config
    if not isinstance(config, T5Config) or config.head != "generation":
        raise UserError("T5X's format holds only T5 models that generate text.")
    _require_expressible(model, config)
    if not model.read_adafactor:
        # T5X works out Adafactor's decay from the step, and an empty state is right only at 0.
        console.say(f"{model.name} has no state of T5X's Adafactor, so the checkpoint starts at step 0.")
    step, state = (model.step, model.read_adafactor()) if model.read_adafactor else (0, _fresh_adafactor(config))
    path = folder / f"checkpoint_{step}"
    require_outside_checkpoints(path)
    if path.exists():
        raise UserError(f"{path} already exists. Name another folder.")
    with staged(path) as stage, replacing_folder(stage.local) as partial:
        leaves: dict[str, Leaf] = {"state/step": np.array(step, np.int32)}
        for name, array in t5x_layout.export_arrays(config, model.read_weights(), state):
            leaves[name] = array if _is_inline(name, array) else _write(array, partial / name.replace("/", "."))
        if isinstance(model.vocabulary, PieceVocabulary):
            (partial / "tokenizer.json").write_text(model.vocabulary.file.text, encoding="utf-8")
        index = {"version": _VERSION, "optimizer": traverse_util.unflatten_dict(leaves, sep="/")}
        (partial / "checkpoint").write_bytes(serialization.msgpack_serialize(index))
    return path
