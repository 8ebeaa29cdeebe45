"""Measures the fastest that these devices multiply matrices, against which a step's speed is given."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np

from nguni_jax.models.layers.products import contract
from nguni_jax.platform import devices


@functools.cache
def matrix_ceiling(dtype: str) -> float:
    """Gives the FLOP/s of all devices on a large matrix product, measured now on one of them."""
    size = 1024 if devices.on_cpu() else 8192
    # Zeros or ones would draw less power than real weights do, and so run at a higher clock.
    matrix = jnp.asarray(np.random.default_rng(0).random((size, size), np.float32), dtype)
    square = jax.jit(lambda x: contract("ij,jk->ik", x, x))

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready([square(matrix) for _ in range(4)])
        return (time.perf_counter() - start) / 4

    # Simulated CPU devices share the same cores.
    return 2 * size**3 / min(seconds() for _ in range(5)) * (1 if devices.on_cpu() else jax.device_count())
