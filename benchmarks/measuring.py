"""What the benchmarks share."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, NamedTuple

from nguni_jax.training.ceiling import matrix_ceiling

T5X = [sys.executable, "-m", "nguni_jax"]
_GB_IN_RSS = 1e-9 if sys.platform == "darwin" else 1024e-9


class Machine(NamedTuple):
    name: str
    is_cpu: bool
    dtype: str
    ceiling: float
    """XLA's FLOP/s on a large matrix product."""


class Measurement(NamedTuple):
    seconds: float
    peak_gb: float | None
    compiling: float | None
    result: Any
    """What shows that both sides did the same work."""
    flops: float | None = None


def describe_machine(dtype: str | None) -> Machine:
    import jax

    from nguni_jax.platform import devices

    dtype = dtype or devices.resolve_dtype()
    return Machine(jax.devices()[0].device_kind, devices.on_cpu(), dtype, matrix_ceiling(dtype))


def torch_ceiling(dtype: str) -> float:
    """Measures PyTorch's FLOP/s on the product that `matrix_ceiling` times for XLA."""
    import torch

    device = torch_device()
    size = 1024 if device == "cpu" else 8192
    matrix = torch.rand(size, size, device=device).to(getattr(torch, dtype))

    def four_products() -> None:
        [matrix @ matrix for _ in range(4)][-1][0, 0].item()

    return 4 * 2 * size**3 / min(timed(four_products)[0] for _ in range(5))


def measure(command: list[Any], until: str | None = None) -> tuple[float, float]:
    """Seconds until the command prints `until` or ends, and its peak host memory in GB."""
    start, seconds, output = time.perf_counter(), None, []
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout:
        output.append(line)
        if until and line.startswith(until):
            seconds = seconds or time.perf_counter() - start
    _, status, usage = os.wait4(process.pid, 0)
    if status or (until and not seconds):
        raise RuntimeError(f"{command} failed:\n{''.join(output[-20:])}")
    return seconds or time.perf_counter() - start, usage.ru_maxrss * _GB_IN_RSS


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def when_warm(work: Callable[[], Any], compiles: bool) -> Measurement:
    """Times the second of two calls."""
    first, (seconds, result) = timed(work)[0], timed(work)
    return Measurement(seconds, peak_gb(), max(0, first - seconds) if compiles else None, result)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a process of its own, which has the whole device and frees it afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _sharing_the_device(function: Callable[..., Any], *arguments: Any) -> Any:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return function(*arguments)


def together(calls: list[tuple]) -> list[Any]:
    """Makes each call, a function and its arguments, in a process of its own and all at once."""
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        return list(pool.map(lambda call: alone(_sharing_the_device, *call), calls))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def peak_gb() -> float:
    """Of the accelerator that this process has used, or else of the host."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    stats = sys.modules["jax"].devices()[0].memory_stats() if "nguni_jax.platform.devices" in sys.modules else None
    if stats:
        return stats["peak_bytes_in_use"] / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _GB_IN_RSS


def torch_device() -> str:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return "cuda" if torch.cuda.is_available() else "cpu"


def torch_update(name: str, model: Any, rate: float = 1e-5) -> tuple[Any, Callable[[], None]]:
    """The optimizer as the Transformers Trainer makes it, and what the Trainer does after a backward pass."""
    import torch
    import transformers

    if name == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0, fused=True)
    else:
        optimizer = transformers.Adafactor(model.parameters(), lr=rate, scale_parameter=False, relative_step=False)

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return optimizer, update
