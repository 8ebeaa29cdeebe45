"""Runs several processes as one job. With one process, every function here does the obvious thing and no more."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax._src.distributed import global_state  # JAX has no public way to its coordination service.

from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError, first_line

_WAIT_MS = 7 * 24 * 3600 * 1000  # One host may be preparing a corpus. Heartbeats, not this, notice a death.
_rounds = itertools.count()


def _detection_method(address: str | None) -> str | None:
    """Chooses how JAX finds the other hosts.

    Under SLURM, JAX also works out which GPU is this task's, even when it is told the rest.
    """
    if "SLURM_STEP_NODELIST" in os.environ:
        return "slurm"
    return "deactivate" if address else None


def join(address: str | None, process_count: int | None, process_index: int | None) -> None:
    """Joins the other hosts.

    With no address, JAX asks SLURM, Open MPI, Kubernetes or the TPU's metadata for the others.
    """
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    # Hosts would share out the autotuning, and wait for ever for one that found the program in a cache of its own.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_shard_autotuning=false {os.environ.get('XLA_FLAGS', '')}"
    is_loopback = address is not None and address.startswith(("127.", "localhost:"))
    try:
        jax.distributed.initialize(
            address,
            process_count,
            process_index,
            cluster_detection_method=_detection_method(address),
            coordinator_bind_address=address if is_loopback else None,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Could not join the other hosts: {first_line(error)}. Outside SLURM and Cloud TPU, give each process "
            "--coordinator_address, --process_count and --process_index."
        ) from error
    if not is_first():
        console.silence()


def count() -> int:
    return global_state.num_processes


def index() -> int:
    return global_state.process_id


def is_first() -> bool:
    """Tells whether this is the first host, which prints, and writes all but the others' shares of a checkpoint."""
    return index() == 0


def require_joined() -> None:
    if jax.process_count() != count():
        raise UserError(f"This is one of {jax.process_count()} hosts. Run the command on all, with --multihost.")


def gather(value: Any) -> list[Any]:
    """Gathers every host's value through JSON. All must call this in the same order. It never waits for a device."""
    client = global_state.client
    if client is None:
        return [value]
    number = next(_rounds)
    client.key_value_set(f"nguni/{number}/{index():06}", json.dumps(value))
    client.wait_at_barrier(f"nguni-{number}", _WAIT_MS)
    if number and is_first():  # All have now read the round before.
        client.key_value_delete(f"nguni/{number - 1}/")
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(f"nguni/{number}/"))]


def from_first[Result](work: Callable[[], Result]) -> Result:
    """Does the work on the first host only, and gives its result or its error to all."""
    if count() == 1:
        return work()
    outcome: dict[str, Any] = {}
    if is_first():
        try:
            outcome["result"] = work()
        except (UserError, OSError) as error:
            outcome["error"] = str(error)
    outcome = gather(outcome)[0]
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


def first_then_the_rest[Result](work: Callable[[], Result]) -> Result:
    """Does the work on every host, but on the others only once the first has filled whatever caches they share."""
    results: list[Result] = []
    from_first(lambda: results.append(work()))
    return results[0] if results else work()


def in_shares[Result](work: Callable[[Sequence[Any]], Sequence[Result]], items: Sequence[Any]) -> list[Result]:
    """Has each host work on every n-th item, which may be none. All get a result for each item, in order."""
    shares = gather(work(items[index() :: count()]))
    return [shares[n % count()][n // count()] for n in range(len(items))]


@contextlib.contextmanager
def only_on_first(manager: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        from_first(lambda: stack.enter_context(manager))
        yield
