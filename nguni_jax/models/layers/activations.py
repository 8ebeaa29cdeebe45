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

TRANSFORMERS_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu", "gelu_new": "gelu", "gelu": "exact_gelu"}
"""Our names for those that Transformers names otherwise."""


def name_in_transformers(activation: str) -> str:
    return next((theirs for theirs, ours in TRANSFORMERS_ACTIVATIONS.items() if ours == activation), activation)
