"""Lists the machines that `t5x plan` can plan for, with the figures of their makers' data sheets."""

import re
from typing import NamedTuple

from nguni_jax.platform import gpu_memory
from nguni_jax.platform.errors import UserError

MAX_DEVICES = 1024


class Chip(NamedTuple):
    """What the GPU compiler must know of an NVIDIA card."""

    compute_capability: tuple[int, int]
    multiprocessors: int
    gigahertz: float
    terabytes_a_second: float
    cache_megabytes: float

    @property
    def float32_units(self) -> int:
        """The number of float32 units in each multiprocessor."""
        return 64 if self.compute_capability <= (8, 0) else 128

    @property
    def float32_teraflops(self) -> float:
        return 2 * self.float32_units * self.multiprocessors * self.gigahertz / 1000


class Device(NamedTuple):
    gigabytes: float
    teraflops: float
    """The peak speed of dense matrix products in `dtype`."""
    chip: Chip | None = None
    dtype: str = "bfloat16"

    def flops_a_second(self, dtype: str) -> float:
        """Gives the peak in full precision or in bfloat16. A TPU takes six passes over a float32 product."""
        in_float32 = self.chip.float32_teraflops if self.chip else self.teraflops / 6
        return 1e12 * (in_float32 if dtype == "float32" else self.teraflops)


_GPUS = {
    "H200": Device(141, 989, Chip((9, 0), 132, 1.98, 4.8, 60)),
    "H100": Device(80, 989, Chip((9, 0), 132, 1.98, 3.35, 50)),
    "A100": Device(80, 312, Chip((8, 0), 108, 1.41, 2.04, 40)),
    "A100-40GB": Device(40, 312, Chip((8, 0), 108, 1.41, 1.56, 40)),
    "L40S": Device(48, 362, Chip((8, 9), 142, 2.52, 0.864, 96)),
    "L4": Device(24, 121, Chip((8, 9), 58, 2.04, 0.3, 48)),
    "RTX4090": Device(24, 165, Chip((8, 9), 128, 2.52, 1.01, 72)),
    "RTX3090": Device(24, 71, Chip((8, 6), 82, 1.7, 0.936, 6)),
    "V100": Device(16, 15.7, Chip((7, 0), 80, 1.53, 0.9, 6), "float32"),
    "T4": Device(16, 8.1, Chip((7, 5), 40, 1.59, 0.32, 4), "float32"),
}
# With how many of the cores that a TPU's name counts make one of JAX's devices.
_TPUS = {
    "v3": (Device(16, 61.5), 1),
    "v4": (Device(32, 275), 2),
    "v5e": (Device(16, 197), 1),
    "v5litepod": (Device(16, 197), 1),
    "v5p": (Device(95, 459), 2),
    "v6e": (Device(32, 918), 1),
}
_UNNAMED_GPU = "RTX4090"


class Target(NamedTuple):
    count: int  # type: ignore[assignment]
    name: str
    device: Device
    usable_share: float
    """The share of the device's memory that JAX is given."""


def _find(name: str) -> Target | None:
    if (tpu := re.fullmatch(r"(v\w+)-(\d+)", name.lower())) and tpu[1] in _TPUS:
        device, cores = _TPUS[tpu[1]]
        return Target(int(tpu[2]) // cores, f"TPU {tpu[1]}", device, 0.98)
    gpu = re.fullmatch(r"(?:(\d+)X)?(.*)", name.upper().replace(" ", ""))
    count, kind = (int(gpu[1] or 1), gpu[2]) if gpu else (0, "")
    if size := re.fullmatch(r"([1-9]\d*)GB", kind):
        device = _GPUS[_UNNAMED_GPU]._replace(gigabytes=int(size[1]))
        return Target(count, f"{size[1]} GB GPU as fast as an {_UNNAMED_GPU}", device, gpu_memory.SHARE)
    return Target(count, kind, _GPUS[kind], gpu_memory.SHARE) if kind in _GPUS else None


def find_target(name: str) -> Target:
    if (target := _find(name)) and 0 < target.count <= MAX_DEVICES:
        return target
    raise UserError(
        f"There is no target {name}. Name a TPU ({', '.join(_TPUS)}) as in v5e-16, GPUs ({', '.join(_GPUS)}) as in "
        f"8xH100, or a GPU's memory as in 24GB. It may have {MAX_DEVICES:,} devices."
    )
