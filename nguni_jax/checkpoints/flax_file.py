"""Opens the `flax_model.msgpack` that Transformers 4 wrote, under the names and layout of its PyTorch models.

Flax's own reader needs memory for the file twice over, so this one notes where each array lies and maps it on demand.
"""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that many weights are stored in)
import msgpack
import numpy as np

from nguni_jax.models.lazy import LazyWeight, Part, Tensors

# An array is a msgpack extension. These are the marker bytes of one, each with the size of the length that follows.
_EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4, 0xD8: 0}
_FIXED_LENGTH = 16  # The marker 0xD8 implies it.
_MAPS = {*range(0x80, 0x90), 0xDE, 0xDF}
_CHUNKED = "__msgpack_chunked_array__"


@dataclasses.dataclass(frozen=True)
class _Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


def _unpack(file: BinaryIO, read: Any = msgpack.Unpacker.unpack) -> Any:
    """Reads one small value or header, and leaves the file just after it."""
    start, unpacker = file.tell(), msgpack.Unpacker(file, read_size=256)
    value = read(unpacker)
    file.seek(start + unpacker.tell())
    return value


def _index(file: BinaryIO) -> Any:
    """Reads the next value, with each array's place in the file instead of its contents."""
    if not (first := file.read(1)):
        raise ValueError("the file is cut short")
    marker = first[0]
    if marker not in _EXTENSIONS:
        file.seek(-1, os.SEEK_CUR)
        if marker in _MAPS:
            return {_unpack(file): _index(file) for _ in range(_unpack(file, msgpack.Unpacker.read_map_header))}
        return _unpack(file)
    length = int.from_bytes(file.read(_EXTENSIONS[marker])) or _FIXED_LENGTH
    end = file.seek(1, os.SEEK_CUR) + length  # The byte skipped is the extension's type.
    _unpack(file, msgpack.Unpacker.read_array_header)  # It holds the shape, the dtype and then the values.
    shape, dtype = tuple(_unpack(file)), np.dtype(_unpack(file))
    offset = end - math.prod(shape) * dtype.itemsize
    if offset - file.tell() not in (2, 3, 5):  # Only the values' own header lies between.
        raise ValueError("an array's size does not match its shape")
    if end > os.fstat(file.fileno()).st_size:
        raise ValueError("the file is cut short")
    file.seek(end)
    return _Array(shape, dtype, offset)


def _opened(path: Path, shape: tuple[int, ...], chunks: Sequence[_Array]) -> LazyWeight:
    """Joins an array's chunks. Flax flattens one of over 1 GiB and cuts it up, and any other is a single chunk."""
    if sum(math.prod(chunk.shape) for chunk in chunks) != math.prod(shape):
        raise ValueError("an array's chunks do not match its shape")

    def read(part: Part) -> np.ndarray:
        row = math.prod(shape[1:])
        start, stop, pieces = part[0].start * row, part[0].stop * row, []
        for chunk in chunks:
            size = math.prod(chunk.shape)
            if start < size and stop > 0:
                pieces.append(np.memmap(path, chunk.dtype, "r", chunk.offset, size)[max(start, 0) : stop])
            start, stop = start - size, stop - size
        rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return rows.reshape(-1, *shape[1:])[:, *part[1:]]

    return LazyWeight(shape, read)


def _weights(path: Path, node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], LazyWeight]]:
    if isinstance(node, _Array):
        yield keys, _opened(path, node.shape, [node])
    elif _CHUNKED in node:
        shape, chunks = ([node[x][str(n)] for n in range(len(node[x]))] for x in ("shape", "chunks"))
        yield keys, _opened(path, tuple(shape), chunks)
    else:
        for key, child in node.items():
            yield from _weights(path, child, (*keys, key))


def open_tensors(path: Path) -> Tensors:
    with path.open("rb") as file:
        tree = _index(file)
    if not isinstance(tree, dict):
        raise ValueError("it is not a tree of Flax's weights")
    tensors = {}
    for (*module, leaf), weight in _weights(path, tree):
        name = ".".join([*module, "weight" if leaf in ("kernel", "embedding", "scale") else leaf])
        tensors[name] = weight.transposed() if leaf == "kernel" else weight
    return tensors
