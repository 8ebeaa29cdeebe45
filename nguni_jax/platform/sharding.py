"""Decides where arrays live. One device is a mesh of one."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

_AXES = ("data", "fsdp", "tensor")
_ROW_AXES = _AXES[:2]


def make_mesh(fsdp: int = 1, tensor: int = 1, devices: Sequence[Any] = ()) -> Mesh:
    """Arranges the devices as a mesh.

    `data` and `fsdp` split a batch's rows. `fsdp` also splits the stored weights, and `tensor` their products.
    """
    devices = devices or jax.devices()
    data = len(devices) // (fsdp * tensor)
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    if devices[0].platform != "tpu" or data % slices:
        return Mesh(np.reshape(devices, (data, fsdp, tensor)), _AXES)
    if slices == 1:
        return Mesh(mesh_utils.create_device_mesh((data, fsdp, tensor), allow_split_physical_axes=True), _AXES)
    # Only gradients cross the slow network between slices.
    shapes = (data // slices, fsdp, tensor), (slices, 1, 1)
    return Mesh(mesh_utils.create_hybrid_device_mesh(*shapes, allow_split_physical_axes=True), _AXES)


def local_mesh() -> Mesh:
    """Makes a mesh of this host's devices, each of which holds the whole model."""
    return Mesh(np.reshape(jax.local_devices(), (-1, 1, 1)), _AXES)


def platform(mesh: Mesh) -> str:
    """Names the kind of the mesh's devices: `cpu`, `gpu` or `tpu`."""
    return mesh.devices.flat[0].platform


def row_shards(mesh: Mesh) -> int:
    return mesh.size // mesh.shape["tensor"]


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, Spec())


def by_row(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, Spec(*[None] * axis, _ROW_AXES))


def own_rows(mesh: Mesh, rows: int) -> np.ndarray:
    """Lists which of `rows` rows, spread evenly over the mesh, this host's devices hold."""
    places = by_row(mesh).addressable_devices_indices_map((rows,)).values()
    return np.unique([np.arange(rows)[place] for place in places])


def put(arrays: Any, sharding: jax.sharding.Sharding) -> Any:
    """Sends this host's devices their parts of arrays that all hosts have."""
    if sharding.is_fully_addressable:
        return jax.device_put(arrays, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays)


def to_host(array: jax.Array) -> np.ndarray:
    """Copies a whole array to every host. All hosts must call this together."""
    if isinstance(array.sharding, NamedSharding) and not array.is_fully_addressable:
        array = jax.jit(_same, out_shardings=NamedSharding(array.sharding.mesh, Spec()))(array)
    return np.asarray(array)


def _same(array: jax.Array) -> jax.Array:
    return array


def tracing_on(mesh: Mesh) -> contextlib.AbstractContextManager:
    """Makes the models that are traced inside it place their activations on `mesh`."""
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def _open_axes(*names: str) -> tuple[str, ...]:
    """Gives those of these axes over which XLA still has to split the function that is being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(name for name in names if name in mesh.auto_axes and mesh.shape[name] > 1)


def is_split() -> bool:
    """Says whether XLA has to split the function that is being traced among devices."""
    return bool(_open_axes(*_AXES))


def open_row_shards() -> int:
    """Counts the devices among which XLA still has to split the rows of the function that is being traced."""
    return math.prod(jax.sharding.get_abstract_mesh().shape[name] for name in _open_axes(*_ROW_AXES))


def keep_by_row(activations: jax.Array) -> jax.Array:
    """Pins activations to their rows' devices, so that XLA brings each layer's weights to them."""
    if not (rows := _open_axes(*_ROW_AXES)):
        return activations
    features = [Spec.UNCONSTRAINED] * (activations.ndim - 1) if _open_axes("tensor") else []
    return jax.lax.with_sharding_constraint(activations, Spec(rows, *features))


def split_along(array: jax.Array, axis: int) -> jax.Array:
    """Splits one axis, which need not divide evenly, over the devices that share a copy of the weights."""
    if not (over := _open_axes("fsdp", "tensor")):
        return array
    spec = [Spec.UNCONSTRAINED] * axis + [over]
    return jax.lax.with_sharding_constraint(array, Spec(*spec))


def by_row_and_head(
    kernel: Callable[..., jax.Array], query: Any, key: Any, value: Any, bias: jax.Array | None, mask: Any
) -> jax.Array:
    """Calls an attention kernel on each device's own rows and heads, since XLA cannot split one."""
    mesh = jax.sharding.get_abstract_mesh()
    if not is_split():
        return kernel(query, key, value, bias, mask)
    rows = _open_axes(*_ROW_AXES)
    heads = _open_axes("tensor") if query.shape[2] % mesh.shape["tensor"] == 0 else ()
    by_head = Spec(rows, None, heads)
    bias_spec = Spec(rows if bias is not None and len(bias) > 1 else None, heads)
    specs = by_head, by_head, by_head, bias_spec, Spec(rows)
    on_each = jax.shard_map(kernel, in_specs=specs, out_specs=by_head, axis_names=set(mesh.auto_axes), check_vma=False)
    return on_each(query, key, value, bias, mask)


def summed_over_replicas[Tree](mesh: Mesh, function: Callable[[Any, Any], Tree]) -> Callable[[Any, Any], Tree]:
    """Runs `function(weights, microbatches)` on each copy of the weights and its rows, and adds up the results.

    Left to itself, XLA would add up the copies' gradients in every layer of every microbatch.
    """
    if mesh.shape["data"] == 1:
        return function

    def summed(weights: Any, microbatches: Any) -> Tree:
        return jax.lax.psum(function(weights, microbatches), "data")

    axes = {"data", *(name for name, size in mesh.shape.items() if size == 1)}
    specs = Spec(), Spec(None, "data")
    return jax.shard_map(summed, mesh=mesh, in_specs=specs, out_specs=Spec(), axis_names=axes, check_vma=False)


def split_like[Tree](arrays: Tree, shapes: Tree) -> Tree:
    """Shards each array as its shape is, over those axes that are still XLA's to split."""

    def split(array: jax.Array, shape: jax.ShapeDtypeStruct) -> jax.Array:
        names = ((x,) if isinstance(x, str) else x or () for x in shape.sharding.spec)
        return jax.lax.with_sharding_constraint(array, Spec(*(_open_axes(*x) for x in names)))

    return jax.tree.map(split, arrays, shapes) if is_split() else arrays


def on_each_device(mesh: Mesh, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Runs `function(shared, rows)` on every device's rows alone. All that it returns has a first axis of rows."""
    rows = Spec(_ROW_AXES)
    return jax.shard_map(function, mesh=mesh, in_specs=(Spec(), rows), out_specs=rows, check_vma=False)


def shard_state[Tree](mesh: Mesh, shapes: Tree, tensor_axes: Mapping[str, int]) -> Tree:
    """Gives every shape its sharding. What is left to split takes the longer of its last two axes that divides.

    `tensor_axes` names the axis that tensor parallelism splits in some stacked kernels, and so in their moments.
    """

    def with_sharding(path: Any, array: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        spec: list[Any] = [None] * array.ndim
        axis = next((tensor_axes[x.key] for x in path if getattr(x, "key", None) in tensor_axes), None)
        if axis and array.ndim == 3 and mesh.shape["tensor"] > 1 and array.shape[axis] % mesh.shape["tensor"] == 0:
            spec[axis] = "tensor"
        over = ("fsdp", "tensor") if "tensor" not in spec and mesh.shape["tensor"] > 1 else ("fsdp",)
        ways = math.prod(mesh.shape[name] for name in over)
        if even := [x for x in range(array.ndim)[-2:] if not spec[x] and array.shape[x] % ways == 0]:
            spec[max(even, key=array.shape.__getitem__)] = over
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=NamedSharding(mesh, Spec(*spec)))

    return jax.tree.map_with_path(with_sharding, shapes)


def shardings_of[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda array: array.sharding, tree)
