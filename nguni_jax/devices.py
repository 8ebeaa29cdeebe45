"""What the accelerator at hand can do."""

import contextlib
import functools
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from nguni_jax.models.layers import contract
from nguni_jax.storage import cache_dir

_CPU_OPTIONS = {
    # By default XLA also hands sums and maxima to its matrix library, which makes a step a sixth slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # As fast as running operations side by side, in a seventh less temporary memory.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def resolve_dtype(dtype: str = "auto") -> str:
    """`auto` is bfloat16 on TPUs and on GPUs from Ampere onward. Older GPUs get float32: T5 overflows in float16."""
    if dtype != "auto":
        return dtype
    device = jax.local_devices()[0]
    if device.platform == "gpu":
        major = str(device.compute_capability).partition(".")[0]  # AMD's is a name, such as gfx942.
        return "float32" if major.isdigit() and int(major) < 8 else "bfloat16"
    return "bfloat16" if device.platform == "tpu" else "float32"


def memory_bytes() -> int:
    """What one device can hold. It does not vary with load, so a restart chooses the same microbatches."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["bytes_limit"])
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(0.75 * total) // jax.local_device_count()


def compiler_options() -> dict[str, str]:
    return _CPU_OPTIONS if on_cpu() else {}


def keep_compiled_programs() -> None:
    # An entry that a full disk or a kill cut short costs a compilation, and needs nothing from the user.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def matrix_ceiling(dtype: str) -> float:
    """The FLOP/s of all devices on a large matrix product, measured now on one of them."""
    size = 1024 if on_cpu() else 8192
    # Zeros or ones would draw less power than real weights do, and so run at a higher clock.
    matrix = jnp.asarray(np.random.default_rng(0).random((size, size), np.float32), dtype)
    square = jax.jit(lambda x: contract("ij,jk->ik", x, x))

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready([square(matrix) for _ in range(4)])
        return (time.perf_counter() - start) / 4

    # Simulated CPU devices share the same cores.
    return 2 * size**3 / min(seconds() for _ in range(5)) * (1 if on_cpu() else jax.device_count())
