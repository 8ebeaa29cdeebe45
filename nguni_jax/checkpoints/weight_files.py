"""Chooses among the files in which Transformers stores weights, and opens them."""

import importlib
import importlib.metadata
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that many weights are stored in)
import numpy as np
import safetensors
from packaging.version import Version

from nguni_jax.checkpoints import flax_file
from nguni_jax.checkpoints.json_files import read_json
from nguni_jax.models.lazy import LazyWeight, Part, Tensors
from nguni_jax.platform.errors import UserError, first_line

_PICKLE = "pytorch_model.bin"
_OLDEST_PYTORCH = "2.11"  # Earlier releases have holes in `weights_only`, or clash with our other libraries.


class NeedsPyTorch(UserError):
    """A model's only complete weights are a pickle, and no PyTorch here may read it."""


def open_safetensors(path: Path) -> Tensors:
    def opened(name: str, shape: tuple[int, ...]) -> LazyWeight:
        def read(part: Part) -> np.ndarray:
            # Opened for each read, so that the pages of those already done do not pile up in memory.
            with safetensors.safe_open(path, "np") as file:
                is_whole = part == tuple(slice(0, size) for size in shape)
                return file.get_tensor(name) if is_whole else file.get_slice(name)[part]

        return LazyWeight(shape, read)

    with safetensors.safe_open(path, "np") as file:
        return {name: opened(name, tuple(file.get_slice(name).get_shape())) for name in file.keys()}  # noqa: SIM118


def _pickled_tensors(path: Path) -> Tensors:
    import torch

    # `weights_only` runs no code from the pickle. Files from before PyTorch 1.6 cannot be mapped.
    tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))

    def opened(tensor: torch.Tensor) -> LazyWeight:
        def read(part: Part) -> np.ndarray:
            array = tensor.detach()[part].float().numpy()
            array.flags.writeable = False  # It may be the file's own memory, which tied weights share.
            return array

        return LazyWeight(tuple(tensor.shape), read)

    return {name: opened(tensor) for name, tensor in tensors.items()}


# In order of preference. Flax's file comes last because Transformers ignores it, so it can be older than the others.
_READERS = {
    "model.safetensors": open_safetensors,
    _PICKLE: _pickled_tensors,
    "flax_model.msgpack": flax_file.open_tensors,
}


def _pytorch_fault() -> str | None:
    """Says why PyTorch cannot read a pickle here, or gives None if it can."""
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return "it is not installed"
    if Version(version).release < Version(_OLDEST_PYTORCH).release:
        return f"{version} is installed"
    try:
        importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return f"it fails to load ({first_line(error)})"
    return None


def _complete_sets(folder: Path, available: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yields each format of which all files are available, with their names. Any index of shards is in `folder`."""
    for kind in _READERS:
        if kind in available:
            yield kind, [kind]
        elif (index := folder / f"{kind}.index.json").exists():
            places = read_json(index).get("weight_map")
            shards = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
            if shards and all(shard in available for shard in shards):
                yield kind, shards


def choose(folder: Path, origin: str, available: Collection[str] | None = None) -> tuple[str, list[str]]:
    """Picks the best format that can be read here, and names its files. By default, those in `folder` are available."""
    if available is None:
        available = {path.name for path in folder.iterdir() if path.exists()}
    fault = None
    for kind, names in _complete_sets(folder, available):
        if kind != _PICKLE or not (fault := _pytorch_fault()):
            return kind, names
    if fault:
        raise NeedsPyTorch(
            f"{origin} has only {_PICKLE} weights. Reading those needs PyTorch {_OLDEST_PYTORCH} or later, and "
            f'{fault}: pip install "torch>={_OLDEST_PYTORCH}"'
        )
    raise UserError(f"{origin} has no complete set of weights ({' or '.join(_READERS)}, whole or in shards).")


def open_tensors(folder: Path, origin: str) -> Tensors:
    kind, names = choose(folder, origin)
    tensors: dict[str, LazyWeight] = {}
    for path in (folder / name for name in names):
        try:
            tensors |= _READERS[kind](path)
        except Exception as error:  # PyTorch raises half a dozen kinds for a bad file.
            if "not in the zipfile format" in str(error):
                raise UserError(
                    f"{path} is damaged, or in the format from before PyTorch 1.6, which this PyTorch does not read "
                    'safely. For that format: pip install "torch==2.13.0"'
                ) from error
            raise UserError(f"{path} is damaged, or holds more than weights ({first_line(error)[:100]}).") from error
    return tensors
