"""Stops a run that would fall back to the CPU beside a GPU that JAX cannot use."""

import importlib.metadata
import logging
import os
import re
import subprocess
from typing import NamedTuple

import jax

from nguni_jax.platform.errors import UserError, first_line

_CUDA_13_DRIVER = 580
_CUDA_13_CAPABILITY = (7, 5)


class _Card(NamedTuple):
    name: str
    driver: int
    capability: tuple[int, int]


def cuda_plugin() -> int | None:
    """Gives the CUDA version of the installed JAX plugin, if there is one."""
    names = " ".join(plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins"))
    return max(map(int, re.findall(r"cuda(\d+)", names)), default=None)


def newest_cuda(capability: tuple[int, int]) -> int:
    """Gives the newest CUDA version that supports a card of this compute capability."""
    return 13 if capability >= _CUDA_13_CAPABILITY else 12


def plugin_supports(capability: tuple[int, int]) -> bool:
    """Says whether an installed plugin can compile for a card of this compute capability."""
    version = cuda_plugin()
    return version is not None and version <= newest_cuda(capability)


def _visible_card() -> _Card | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # SLURM sets the last for a job without one.
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+)[\d.]*, (\d+)\.(\d+)", listing)
    return _Card(found[1], int(found[2]), (int(found[3]), int(found[4]))) if found else None


def _start_jax() -> str | None:
    """Starts JAX's backends. Gives None if that finds an accelerator, and otherwise whatever JAX complained of."""
    complaints = []

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            complaints.append(first_line(record.exc_info[1]))
        return bool(os.environ.get("NGUNI_DEBUG"))

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(note)
    try:
        return "; ".join(complaints) if jax.default_backend() == "cpu" else None
    except RuntimeError as error:
        raise UserError(f"JAX could not start: {first_line(error)}.") from error
    finally:
        logger.removeFilter(note)


def require_no_idle_gpu() -> None:
    """Refuses to go on with the CPU if there is an NVIDIA GPU, unless the user asked for the CPU."""
    complaint = _start_jax()
    if complaint is None or os.environ.get("JAX_PLATFORMS", "").startswith("cpu") or not (card := _visible_card()):
        return
    needs_cuda_12 = card.driver < _CUDA_13_DRIVER or newest_cuda(card.capability) == 12
    install = f'pip install "jax[cuda{12 if needs_cuda_12 else 13}]=={jax.__version__}"'
    if cuda_plugin() is None:
        cause = f"JAX's CUDA plugin is not installed. Run: {install}"
    elif cuda_plugin() == 13 and needs_cuda_12:
        cause = (
            f"CUDA 13 needs driver {_CUDA_13_DRIVER} and compute capability 7.5, and this has driver {card.driver} and "
            f"{card.capability[0]}.{card.capability[1]}. In an environment without CUDA 13's packages, run: {install}"
        )
    else:
        cause = (
            f"its CUDA plugin did not start ({complaint or 'it gave no reason'}). NGUNI_DEBUG=1 shows JAX's own log."
        )
    instead = "To train on the CPU instead, set JAX_PLATFORMS=cpu."
    raise UserError(f"JAX cannot use this machine's {card.name}, because {cause}\n{instead}")
