"""What the benchmarks share."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

T5X = [sys.executable, "-m", "nguni_jax"]


def measure(command: list[str], until: str | None = None) -> tuple[float, float]:
    """Seconds until the command prints `until` or ends, and its peak host memory in GB."""
    start, seconds, output = time.perf_counter(), None, []
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout:
        output.append(line)
        if until and line.startswith(until):
            seconds = seconds or time.perf_counter() - start
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{''.join(output[-20:])}")
    return seconds or time.perf_counter() - start, usage.ru_maxrss / 1e6


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it in a process of its own, which has the whole device and frees it afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
