"""The activation functions, which take and give float32."""

from collections.abc import Callable

import jax
from jaxtyping import Array


def exact_gelu(x: Array) -> Array:
    """Computes GELU through erf, which XLA does far faster than the erfc in `jax.nn.gelu`."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": jax.nn.gelu,
    "exact_gelu": exact_gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
