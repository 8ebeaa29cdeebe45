"""Represents a stored weight that is read only when, and only as far as, it is asked for."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Part = tuple[slice, ...]


@dataclasses.dataclass(frozen=True)
class LazyWeight:
    """`weight[slices]` reads a part as float32, and `np.asarray(weight)` reads the whole."""

    shape: tuple[int, ...]
    read: Callable[[Part], np.ndarray]
    """Takes a start and a stop for every axis. It may return any dtype, and a read-only view of a file."""
    verify: Callable[[Any], None] | None = None
    """Raises a UserError unless the whole array matches its checksum. Whoever joins parts must call this."""

    def __getitem__(self, part: Part) -> np.ndarray:
        every_axis = (*part, *[slice(None)] * (len(self.shape) - len(part)))
        ranges = [range(size)[axis] for axis, size in zip(every_axis, self.shape, strict=True)]
        if not all(ranges):
            return np.empty([len(x) for x in ranges], np.float32)
        box = tuple(slice(min(x[0], x[-1]), max(x[0], x[-1]) + 1) for x in ranges)
        array = self.read(box)[tuple(slice(None, None, x.step) for x in ranges)]
        array = np.require(array, np.float32, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY"])
        if self.verify and ranges == [range(size) for size in self.shape]:
            self.verify(array)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[()], dtype, copy=copy or None)

    @classmethod
    def of(cls, array: np.ndarray) -> "LazyWeight":
        return cls(array.shape, array.__getitem__)

    def transposed(self) -> "LazyWeight":
        return LazyWeight(self.shape[::-1], lambda part: self.read(part[::-1]).T)


NamedArrays = Iterator[tuple[str, np.ndarray | LazyWeight]]
"""Weights by name, each either in memory or still to be read."""
LoadedArrays = Iterator[tuple[str, np.ndarray]]
Tensors = Mapping[str, LazyWeight]
"""Another format's weights, under its own names."""


def stack(layers: Sequence[LazyWeight]) -> LazyWeight:
    """Joins weights of one shape along a new first axis."""

    def read(part: Part) -> np.ndarray:
        array = np.empty([x.stop - x.start for x in part], np.float32)
        for n, layer in enumerate(layers[part[0]]):
            array[n] = layer.read(part[1:])
        return array

    return LazyWeight((len(layers), *layers[0].shape), read)


def unstack(weight: np.ndarray | LazyWeight) -> list[LazyWeight]:
    """Splits a weight along its first axis."""
    return [
        LazyWeight(weight.shape[1:], lambda part, n=n: weight[slice(n, n + 1), *part][0])  # type: ignore[misc]
        for n in range(weight.shape[0])
    ]
