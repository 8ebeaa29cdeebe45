"""Devices that stand in for a target's, so that a step can be compiled for a machine that is not at hand."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import topologies

from nguni_jax.plan.targets import Chip, Target
from nguni_jax.platform import gpu_check


def _target_config(name: str, chip: Chip, gigabytes: float) -> str:
    """Describes a card as the text of XLA's `GpuTargetConfigProto`."""
    major, minor = chip.compute_capability
    shared_kilobytes, threads = {(7, 0): (96, 2048), (7, 5): (64, 1024), (8, 0): (164, 2048), (9, 0): (228, 2048)}.get(
        chip.compute_capability, (100, 1536)
    )
    card = {
        "core_count": chip.multiprocessors,
        "fpus_per_core": chip.float32_units,
        "clock_rate_ghz": chip.gigahertz,
        "device_memory_size": int(gigabytes * 2**30),
        "memory_bandwidth": int(chip.terabytes_a_second * 1e12),
        "l2_cache_size": int(chip.cache_megabytes * 2**20),
        "threads_per_core_limit": threads,
        "shared_memory_per_core": shared_kilobytes * 1024,
        "shared_memory_per_block_optin": (shared_kilobytes - (major >= 8)) * 1024,
        # The rest are the same on every card that CUDA supports.
        "shared_memory_per_block": 48 * 1024,
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
    }
    fields = " ".join(f"{field}: {value}" for field, value in card.items())
    return (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: {major} minor: {minor} }} }} "
        f'platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 12 }} runtime_version {{ major: 13 }} '
        f'device_description_str: "{name}"'
    )


def has_real_compiler(target: Target) -> bool:
    """Says whether the target's own compiler is installed here."""
    chip = target.device.chip
    return chip is not None and gpu_check.plugin_supports(chip.compute_capability)


def stand_ins_for(target: Target) -> Sequence[Any]:
    """Gives cards that only the GPU compiler sees, where its plugin is installed, and otherwise simulated CPUs."""
    chip = target.device.chip
    if chip is None or not has_real_compiler(target):
        return jax.devices()
    config = _target_config(target.name, chip, target.device.gigabytes)
    return topologies.get_topology_desc("gpu", "cuda", target_config=config, topology=f"1x1x{target.count}").devices
