"""Estimates a GPU step's best time from the text of its compiled program.

Each kernel takes the longer of its arithmetic and its memory traffic. Launches, caches and collectives cost nothing.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from nguni_jax.plan.targets import Device

# Shares of the data sheet's figures. An H100 reaches the first on a large product, and the last on a plain copy.
_PRODUCT_SHARE = 0.8
_ATTENTION_SHARE = 0.32  # Assumed, for heads of 64 with a bias.
_BANDWIDTH_SHARE = 0.9

_COSTS_NOTHING = re.compile("parameter|get-tuple-element|tuple|bitcast|constant|after-all|.*-id|opt-barrier|.*-done")
_COLLECTIVE = re.compile("all-|reduce-scatter|collective|async-start")
_READS_A_PART = {"slice", "dynamic-slice", "gather"}
_UPDATE = "dynamic-update-slice"


class _Array(NamedTuple):
    dtype: str
    shape: list[int]

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) // 8 if bits else 1)


class _Instruction(NamedTuple):
    results: list[_Array]
    operation: str
    operands: list[str]
    details: str

    @property
    def bytes(self) -> int:
        """The size of its results, without the array of bytes that a library takes as workspace."""
        return sum(array.bytes for array in self.results if array.dtype not in ("s8", "u8"))

    def detail(self, pattern: str) -> str:
        found = re.search(pattern, self.details)
        return found[1] if found else ""

    def callee(self, key: str) -> str:
        return self.detail(rf"{key}=%([\w.\-]+)")


_Computation = dict[str, _Instruction]


class Estimate(NamedTuple):
    seconds: float
    collective_bytes: int
    """What each device gets from the others in a step."""


def _parse(text: str) -> dict[str, _Computation]:
    program: dict[str, _Computation] = {}
    for line in text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            computation = program["ENTRY" if header[1] else header[2]] = {}
        elif parts := re.match(r"\s+(?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*)", line):
            name, types, operation, details = parts.groups()
            # An asynchronous instruction's type lists its operands first.
            types = types.partition("), ")[2] if types.startswith("((") else types
            arrays = re.findall(r"\b(pred|bf16|[suf]\d+)\[([\d,]*)\]", types)
            results = [_Array(dtype, _numbers(shape)) for dtype, shape in arrays]
            operands = re.findall(r"%([\w.\-]+)", details.partition(")")[0])
            computation[name] = _Instruction(results, operation, operands, details)
    return program


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _fusion_traffic(fusion: _Instruction, inner: _Computation) -> int:
    """Counts the bytes that a fused kernel moves. It reads only the slices it takes, and updates arrays in place."""

    def source(name: str) -> str:
        return source(inner[name].operands[0]) if inner[name].operation == "bitcast" else name

    read = dict.fromkeys((name for name, x in inner.items() if x.operation == "parameter"), 0)
    written = fusion.bytes
    for user in (x for x in inner.values() if x.operation != "bitcast"):
        if user.operation == _UPDATE:
            written -= user.bytes - inner[user.operands[1]].bytes
        for place, name in enumerate(map(source, user.operands)):
            if name in read and (place, user.operation) != (0, _UPDATE):
                read[name] += user.bytes if place == 0 and user.operation in _READS_A_PART else inner[name].bytes
    return sum(min(size, inner[name].bytes) for name, size in read.items()) + max(written, 0)


def _seconds_at_peak(kernel: _Instruction, outer: _Computation, flops_a_second: float) -> float:
    """Times the arithmetic of a matrix product or of fused attention. Any other kernel has none that counts."""
    if "__cudnn$fmha" in kernel.details:
        scores = _numbers(kernel.detail(r'intermediate_tensor_shape":.*?"dimensions":\s*\[([^\]]*)'))
        products = 5 if "Backward" in kernel.details else 2
        flops = 2 * products * math.prod(scores) * outer[kernel.operands[0]].results[0].shape[-1]
        return flops / (_ATTENTION_SHARE * flops_a_second)
    if not (summed := _numbers(kernel.detail(r'lhs_contracting_dim(?:s=\{|ensions":\[)([^\]}]*)'))):
        return 0
    left = outer[kernel.operands[0]].results[0].shape
    flops = 2 * math.prod(kernel.results[0].shape) * math.prod(left[axis] for axis in summed)
    return flops / (_PRODUCT_SHARE * flops_a_second)


def _kernels(program: dict[str, _Computation], name: str) -> Iterator[tuple[int, _Instruction, _Computation]]:
    """Yields each kernel with the number of times that it runs, and the computation that it stands in."""
    for instruction in program[name].values():
        if instruction.operation in ("while", "call"):
            trips = int(instruction.detail(r'known_trip_count":\{"n":"(\d+)"') or 1)
            for runs, kernel, outer in _kernels(program, instruction.callee("(?:body|to_apply)")):
                yield trips * runs, kernel, outer
        elif not _COSTS_NOTHING.fullmatch(instruction.operation):
            yield 1, instruction, program[name]


def estimate(text: str, device: Device, dtype: str) -> Estimate:
    """Estimates the best time of the step whose optimised HLO is `text`, and whose products are in `dtype`."""
    assert device.chip is not None
    program, seconds, collective_bytes = _parse(text), 0.0, 0
    flops_a_second, bytes_a_second = (
        device.flops_a_second(dtype),
        _BANDWIDTH_SHARE * device.chip.terabytes_a_second * 1e12,
    )
    for runs, kernel, outer in _kernels(program, "ENTRY"):
        if _COLLECTIVE.match(kernel.operation):
            collective_bytes += runs * kernel.bytes
            continue
        if kernel.operation.startswith("fusion"):
            inner = program[kernel.callee("calls")]
            moved = _fusion_traffic(kernel, inner)
            arithmetic = sum(_seconds_at_peak(x, inner, flops_a_second) for x in inner.values())
        else:
            moved = kernel.bytes + sum(outer[name].bytes for name in kernel.operands)
            arithmetic = _seconds_at_peak(kernel, outer, flops_a_second)
        seconds += runs * max(arithmetic, moved / bytes_a_second)
    return Estimate(seconds, collective_bytes)
