"""Finds out what the accelerator at hand can do."""

import contextlib
import warnings
from pathlib import Path
from typing import Any, cast

import jax
import psutil
from jax._src import compilation_cache
from jax.extend.mlir import ir
from jax.sharding import Mesh

from nguni_jax.platform import sharding
from nguni_jax.platform.buckets import as_path, is_bucket
from nguni_jax.platform.storage import cache_dir

_CPU_OPTIONS = {
    # By default XLA also hands sums and maxima to its matrix library, which makes a step a sixth slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # As fast as running operations side by side, in a seventh less temporary memory.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_GPU_OPTIONS = {
    # cuBLAS takes every product. Trying Triton's kernels for each as well is most of the time to compile.
    "xla_gpu_enable_triton_gemm": False,
    # Products that share an operand stay apart, since joining them copies their weights and splits their results.
    "xla_gpu_dot_merger_threshold_mb": 0,
}
# Autotuning times kernels on the card, and cuDNN needs a driver, so a plan for another machine goes without both.
_STAND_IN_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_mock_custom_calls": True}
_OPTIONS: dict[str, dict[str, Any]] = {"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}
_read_program = compilation_cache.get_executable_and_time


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def predates_ampere(device: Any) -> bool:
    """Says whether this is an NVIDIA GPU from before bfloat16 and cuDNN's fused attention."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]  # AMD's is a name, such as gfx942.
    return major.isdigit() and int(major) < 8


def resolve_dtype(dtype: str = "auto") -> str:
    """Takes `auto` as bfloat16 from Ampere onward and on TPUs, and else as float32, since models overflow float16."""
    if dtype != "auto":
        return dtype
    return "float32" if on_cpu() or predates_ampere(jax.local_devices()[0]) else "bfloat16"


def memory_bytes() -> int:
    """Gives one device's memory. It does not vary with load, so a restart chooses the same microbatches."""
    if stats := jax.local_devices()[0].memory_stats():
        return int(stats["bytes_limit"])
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(0.75 * total) // jax.local_device_count()


def is_at_hand(mesh: Mesh) -> bool:
    """Says whether these are this machine's devices, and not stand-ins that only a compiler sees."""
    return sharding.platform(mesh) == jax.default_backend()


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    return _OPTIONS.get(sharding.platform(mesh), {}) | ({} if is_at_hand(mesh) else _STAND_IN_OPTIONS)


def mock_cudnn_calls(lowered: jax.stages.Lowered) -> None:
    """Renames a program's calls to cuDNN, so that it compiles with no driver. They keep their operands and results."""

    def rename(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "stablehlo.custom_call":
            target = ir.StringAttr(operation.attributes["call_target_name"]).value
            if target.startswith("__cudnn$"):
                operation.attributes["call_target_name"] = ir.StringAttr.get(f"mock{target}", operation.context)
        return ir.WalkResult.ADVANCE

    cast(ir.Module, lowered.compiler_ir()).operation.walk(rename)


def _read_program_or_discard_it(cache_key: str, *arguments: Any, **options: Any) -> Any:
    """Reads a compiled program, and deletes a damaged one, since JAX never writes over an entry of its cache."""
    try:
        return _read_program(cache_key, *arguments, **options)
    except Exception:
        with contextlib.suppress(OSError):
            (as_path(jax.config.values["jax_compilation_cache_dir"]) / f"{cache_key}-cache").unlink()
        raise


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache of compiled programs."""
    compilation_cache.get_executable_and_time = _read_program_or_discard_it
    # An entry that a full disk or a kill cut short costs one compilation, and needs nothing from the user.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if is_bucket(jax.config.values["jax_compilation_cache_dir"]):
        # JAX would put XLA's autotuning results in the same folder, and XLA cannot open a bucket.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
