"""Puts a stored weight on the devices, with each host reading only the share that its own devices hold."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from nguni_jax.models.lazy import LazyWeight
from nguni_jax.platform import hosts
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.sharding import put

_Bounds = tuple[tuple[int, int], ...]
"""The start and stop of a part of an array, on each axis."""


def put_weight(weight: np.ndarray | LazyWeight, sharding: Sharding) -> jax.Array:
    """Places one weight. All hosts call this together."""
    if isinstance(weight, LazyWeight) and not (sharding.is_fully_addressable or sharding.is_fully_replicated):
        return _put_share(weight, sharding)
    return put(np.asarray(weight), sharding)


def _put_share(weight: LazyWeight, sharding: Sharding) -> jax.Array:
    parts, complaint = {}, None
    try:
        parts = _read_parts(weight, sharding)
    except UserError as error:
        complaint = str(error)
    # Only the host whose share is damaged sees it, and the others would wait for that one.
    if complaint := next(filter(None, hosts.gather(complaint)), None):
        raise UserError(complaint)
    array = jax.make_array_from_callback(weight.shape, sharding, lambda index: parts[_bounds(index, weight.shape)])
    if weight.verify:
        weight.verify(array)  # A checksum covers the whole, which only the devices together hold.
    return array


def _bounds(index: Any, shape: tuple[int, ...]) -> _Bounds:
    return tuple(axis.indices(size)[:2] for axis, size in zip(index, shape, strict=True))


def _read_parts(weight: LazyWeight, sharding: Sharding) -> dict[_Bounds, np.ndarray]:
    """Reads each part that this host's devices hold, once however many of them hold it."""
    parts = {_bounds(index, weight.shape) for index in sharding.addressable_devices_indices_map(weight.shape).values()}
    box = [(min(axis)[0], max(axis)[1]) for axis in zip(*parts, strict=True)]
    if math.prod(stop - start for start, stop in box) > len(parts) * math.prod(sharding.shard_shape(weight.shape)):
        return {part: weight[tuple(slice(*axis) for axis in part)] for part in parts}
    # Parts that adjoin are read together, since they often lie in the same stored chunk or page.
    block = weight[tuple(slice(*axis) for axis in box)]
    return {
        part: block[tuple(slice(start - at, stop - at) for (start, stop), (at, _) in zip(part, box, strict=True))]
        for part in parts
    }
