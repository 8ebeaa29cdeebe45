"""Joins a command to the other hosts of its job, which must happen before JAX starts."""

import argparse
import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator

from nguni_jax.platform.errors import UserError, first_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--multihost", "--multiprocess_gpu", action="store_true", help="find the other hosts through SLURM or Cloud TPU"
    )
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="of process 0, where they cannot be found")
    group.add_argument("--process_count", type=int, metavar="N")
    group.add_argument("--process_index", type=int, metavar="I")
    parser.add_argument("--alsologtostderr", "--logtostderr", action="store_true", help=argparse.SUPPRESS)


@contextlib.contextmanager
def as_one_job(arguments: argparse.Namespace, *, trains: bool = False) -> Iterator[None]:
    """Looks for other hosts only if the flags, or a TPU pod's own list of them, say that there are some."""
    address, count, index = explicit = arguments.coordinator_address, arguments.process_count, arguments.process_index
    if None in explicit and explicit != (None, None, None):
        raise UserError("Give all three of --coordinator_address, --process_count and --process_index.")
    if address and not (0 <= index < count and address.rpartition(":")[2].isdigit()):
        raise UserError(
            "--coordinator_address is HOST:PORT, and --process_index counts from 0 to below --process_count."
        )
    from nguni_jax.platform import gpu_check, hosts

    if address or arguments.multihost or "," in os.environ.get("TPU_WORKER_HOSTNAMES", ""):
        hosts.join(*explicit)
    try:
        if trains:
            gpu_check.require_no_idle_gpu()
        hosts.require_joined()
        yield
    except BaseException as error:
        if hosts.count() == 1:
            raise
        if os.environ.get("NGUNI_DEBUG"):
            traceback.print_exc()
        print(f"error: host {hosts.index()}: {_describe(error)}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for hosts that are themselves waiting for this one.


def _describe(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if re.search("gloo|nccl|barrier|heartbeat|coordinat|UNAVAILABLE|DEADLINE_EXCEEDED", str(error), re.IGNORECASE):
        return f"Another host has stopped or cannot be reached ({first_line(error)}). The same command resumes."
    return f"{type(error).__name__}: {first_line(error)}"
