"""Our own checkpoints: `checkpoint_N/` with two Orbax trees, `weights` and `optimizer`, and a JSON `model`."""

import base64
import contextlib
import dataclasses
import io
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pydantic
from etils import epath

from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.checkpoints.merging import merged, stored_lora
from nguni_jax.checkpoints.stored import MOMENTS, AdafactorState, LoraRecord, StoredModel
from nguni_jax.checkpoints.zarr_arrays import Spec, open_array, orbax_specs
from nguni_jax.data.vocabularies import ByteVocabulary, PieceVocabulary, SpecialIds, Vocabulary, tokenizer_file
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import LazyWeight, LoadedArrays, NamedArrays, Part
from nguni_jax.models.network import Network
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform.buckets import is_bucket, resolved
from nguni_jax.platform.errors import UserError, is_out_of_memory, require_format

FORMAT_VERSION = 2

_ANY_SHAPE = jax.ShapeDtypeStruct((), jnp.float32)
COMMIT_FILE = "commit_success.txt"


class Description(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    architecture: str
    config: pydantic.SerializeAsAny[ModelConfig]
    tokenizer_json: str | None
    special_ids: SpecialIds | None = None
    """Format 1 has none, and used the usual tokens of the architecture."""
    chat_template: str | None = None
    generation: dict[str, Any] = {}
    lora: LoraRecord | None = None
    """If set, `weights` holds only what was trained."""
    ngrams: str | None = None
    """The file of any model of n-grams, in Base64."""
    history: list[RunRecord]
    checksums: dict[str, dict[str, int]]
    """By item and array. Orbax notices a file cut short, but not one changed in place."""

    @pydantic.field_validator("config", mode="before")
    @classmethod
    def _as_tagged(cls, config: Any, fields: pydantic.ValidationInfo) -> ModelConfig:
        kind: Any = architectures.named(fields.data["architecture"]).config
        return pydantic.TypeAdapter(kind).validate_python(config)

    def vocabulary(self, origin: str) -> Vocabulary:
        if self.tokenizer_json is None:
            return ByteVocabulary(self.special_ids or ByteVocabulary.special)
        if self.special_ids is None:
            return architectures.of(self.config).transformers.tokenizer.vocabulary(self.tokenizer_json, origin)
        return PieceVocabulary(tokenizer_file(self.tokenizer_json), self.special_ids, self.chat_template)


def step_of(path: Path) -> int | None:
    match = re.fullmatch(r"checkpoint_([0-9]+)", path.name)
    return int(match[1]) if match else None


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """Finished checkpoints by step, oldest first."""
    named = ((step, path) for path in contents_of(folder) if (step := step_of(path)) is not None)
    return dict(sorted((step, path) for step, path in named if not is_unfinished(path)))


def contents_of(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def is_unfinished(path: Path) -> bool:
    """One that is being written or deleted has another name on a disk, and lacks Orbax's commit file in a bucket."""
    if is_bucket(path):
        # Google's own T5X checkpoints have no commit file, and must never be taken for our leftovers.
        return step_of(path) is not None and not (path / COMMIT_FILE).exists() and not (path / "checkpoint").exists()
    return bool(re.fullmatch(r"checkpoint_[0-9]+\.(orbax-checkpoint|deleted)-tmp", path.name))


def has_optimizer_state(path: Path) -> bool:
    """Says whether a run could resume from a checkpoint. One that KEEP_WEIGHTS kept has only its weights."""
    return (path / "optimizer").exists()


def require_outside_checkpoints(path: Path) -> None:
    """Refuses a destination that a run would take for a checkpoint of its own, and in time delete."""
    for folder in resolved(path), *resolved(path).parents:
        if step_of(folder) is not None and (folder.parent / "run.json").exists():
            raise UserError(
                f"{path} is among the checkpoints of the run in {folder.parent}, which deletes old ones. "
                "Name another folder."
            )


def is_checkpoint(path: Path) -> bool:
    return step_of(path) is not None or (path / "model" / "metadata").exists()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise bare Exceptions among others.
        if is_out_of_memory(error):
            raise UserError(f"There is not enough memory to read {path}.") from error
        if cause := re.search("Permission denied|Input/output error|Stale file handle", str(error)):
            raise UserError(f"Could not read {path}: {cause[0]}.") from error
        siblings = list(checkpoints_in(path.parent).values())
        is_newest = len(siblings) > 1 and siblings[-1] == path and has_optimizer_state(siblings[-2])
        advice = f" To go on from {siblings[-2].name}, move it out of that folder." if is_newest else ""
        raise UserError(f"The checkpoint {path} is damaged or incomplete. Nothing was changed.{advice}") from error


def _describe(path: Path) -> Description:
    with _reading(path):
        stored = json.loads((path / "model" / "metadata").read_bytes())
        require_format(stored["format_version"], FORMAT_VERSION, path)
        return Description.model_validate(stored)


def _checksum(array: np.ndarray | jax.Array) -> int:
    """Sums the 32-bit words with overflow. That is the same under any sharding, and stays on the device."""
    return int(array.view(np.uint32).sum(dtype=np.uint32) if isinstance(array, np.ndarray) else _sum_words(array))


def checksums_of(arrays: dict[str, Any]) -> dict[str, int]:
    return {name: _checksum(array) for name, array in arrays.items()}


@jax.jit
def _sum_words(array: jax.Array) -> jax.Array:
    return array.view(jnp.uint32).sum(dtype=jnp.uint32)


def by_name(tree: Any) -> dict[str, Any]:
    """Names that do not depend on which classes hold the arrays."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf for path, leaf in leaves}


def restore(path: Path, item: str, shapes: Any) -> Any:
    """Reads `weights` or `optimizer` onto the shapes' shardings, or into NumPy where they have none."""

    def destination(shape: jax.ShapeDtypeStruct) -> ocp.RestoreArgs:
        if shape.sharding is None:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=shape.sharding, global_shape=shape.shape)

    wanted = by_name(shapes)
    # The handler alone, since a Checkpointer would wait for all hosts to read the same thing.
    with _reading(path), contextlib.closing(ocp.PyTreeCheckpointHandler()) as reader:
        arguments = ocp.args.PyTreeRestore(wanted, restore_args=jax.tree.map(destination, wanted))
        arrays = reader.restore(epath.Path(resolved(path) / item), args=arguments)
        if checksums_of(arrays) != _describe(path).checksums[item]:
            raise ValueError("the checksums differ")
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in wanted])


def _open_weight(path: Path, spec: Spec, shape: tuple[int, ...], checksum: int) -> LazyWeight:
    def read(part: Part) -> np.ndarray:
        with _reading(path):
            return open_array(spec)[part].read().result()

    def verify(whole: np.ndarray | jax.Array) -> None:
        found = _checksum(whole)
        with _reading(path):
            if found != checksum:
                raise ValueError("the checksums differ")

    return LazyWeight(shape, read, verify)


class _Checkpoint(StoredModel):
    def read_weights(self) -> LoadedArrays:
        """Reads all weights at once, which is faster from a bucket, and so finds any damage before it yields one."""
        opened = dict(self.open_weights())
        with ThreadPoolExecutor() as pool:
            weights = dict(zip(opened, pool.map(np.asarray, opened.values()), strict=True))
        while weights:
            yield weights.popitem()


def open_checkpoint(path: Path) -> StoredModel:
    description, whole_path = _describe(path), resolved(path)
    config, record, run = description.config, description.lora, description.history[-1]

    def open_saved() -> NamedArrays:
        network = Network(config, record.lora if record else None)
        with _reading(path):
            specs, checksums = orbax_specs(resolved(path) / "weights"), description.checksums["weights"]
            for name, array in network.trained(network.shapes).items():
                key = name.replace("/", ".")
                yield name, _open_weight(path, specs[key], array.shape, checksums[key])

    def read_ngrams() -> NgramModel | None:
        with _reading(path):
            return NgramModel.load(io.BytesIO(base64.b64decode(description.ngrams))) if description.ngrams else None

    def read_adafactor() -> AdafactorState:
        arrays = restore(path, "optimizer", dict.fromkeys(description.checksums["optimizer"], _ANY_SHAPE))
        names = Network(description.config).shapes
        return {x: {name: arrays[f"scale.{name.replace('/', '.')}.0.{x}"] for name in names} for x in MOMENTS}

    lora = stored_lora(record, config, open_saved, whole_path.parent) if record else None
    return _Checkpoint(
        name=f"{whole_path.parent.name}/{whole_path.name}",
        location=str(whole_path),
        config=config,
        vocabulary=description.vocabulary(str(path)),
        generation=description.generation,
        noise=run.noise,
        step=run.step,
        history=tuple(description.history),
        open_weights=(lambda: merged(lora.open_unmerged(), lora.record.lora)) if lora else open_saved,
        read_adafactor=read_adafactor
        if run.recipe["OPTIMIZER"] == "t5x_adafactor" and not lora and has_optimizer_state(path)
        else None,
        lora=lora,
        ngrams=read_ngrams(),
    )


def open_result(newest: Path) -> StoredModel:
    """What a run has made so far: its newest weights, or under early stopping its best, with the whole record."""
    model = open_checkpoint(newest)
    stopping = model.history[-1].early_stopping
    if stopping is None or stopping.best_step == model.step:
        return model
    best = newest.with_name(f"checkpoint_{stopping.best_step}")
    if not best.exists():
        raise UserError(f"The run's best weights were in {best}, which is gone. To use its last ones, name {newest}.")
    result = open_checkpoint(best)
    scores = {"task", "texts", "validation_step"}
    run = model.history[-1].model_copy(update={name: getattr(result.history[-1], name) for name in scores})
    return dataclasses.replace(result, history=(*model.history[:-1], run))


def open_in_run(path: Path) -> StoredModel:
    """One checkpoint. If later ones have shown it to be the run's best, it gets their record."""
    model = open_checkpoint(path)
    if model.history[-1].early_stopping and (later := list(checkpoints_in(path.parent).values())[-1:]):
        with contextlib.suppress(UserError):  # Damage to another checkpoint must not block this one.
            if (result := open_result(later[0])).name == model.name:
                return result
    return model
