"""A model whose weights are on the devices of one or more hosts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.config.inference_settings import PredictionSettings
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.inference.trained_model import Model
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.network import Weights
from nguni_jax.platform import console, devices, hosts, sharding
from nguni_jax.platform.errors import UserError


def put_weights(stored: StoredModel, mesh: Mesh, dtype: str) -> tuple[Weights, str]:
    """Puts a copy of the weights on each device, and gives them with their digest."""
    weights: Weights = {}

    def put(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
        # Kernels are only ever used in the precision of the products, so they need take no more room than that.
        narrowed = array.astype(dtype, copy=False) if name.endswith("kernel") else array
        weights[name] = jax.device_put(narrowed, sharding.replicated(mesh))
        return name, array

    return weights, stored.whole_digest(itertools.starmap(put, stored.read_weights()))


class DeviceModel(Model):
    def __init__(self, stored: StoredModel, settings: PredictionSettings) -> None:
        super().__init__(stored.name)
        self.step, self.history = stored.step, stored.history
        self.is_finished = not stored.history or stored.history[-1].is_finished
        if not self.is_finished:
            run = stored.history[-1]
            console.warn(f"{stored.name} is from a run that was unfinished, at step {run.step:,} of {run.last_step:,}.")
        self._max_unknown_share = settings.max_unknown_share
        self._mesh = sharding.local_mesh()
        self._compute = Compute(dtype=devices.resolve_dtype(settings.dtype))
        devices.keep_compiled_programs()
        self._weights, self.weights_digest = put_weights(stored, self._mesh, self._compute.dtype)
        self.identity = stored.identity(self.weights_digest)

    def protocol(self) -> dict[str, Any]:
        return {"weights": self.weights_digest, "dtype": self._compute.dtype, "input_length": self.input_length}

    def _count_unknown(self, found: UnknownShare) -> None:
        """Adds to the shortfall, and refuses the inputs so far if the tokenizer has lost too much of them."""
        total = self.shortfall.unknown.plus(found)
        total.require_within(self._max_unknown_share, "the inputs")
        self.shortfall.unknown = total

    def lead[Result](self, work: Callable[[], Result]) -> Result:
        """The first host does the work, reading and writing alone, and the others lend it their devices.

        It sends them a method's name and its items whenever it needs a result, and None when it is done.
        """
        if not hosts.is_first():
            while request := hosts.gather(None)[0]:
                self._compute_share(*request)
            return hosts.from_first(work)

        def work_and_dismiss() -> Result:
            try:
                result = work()
            except (UserError, OSError):
                hosts.gather(None)
                raise
            hosts.gather(None)
            return result

        return hosts.from_first(work_and_dismiss)

    def _on_all_hosts[Result](
        self, method: Callable[[Sequence[Any]], Sequence[Result]], items: Sequence[Any]
    ) -> list[Result]:
        """Inside `lead`. Items and results must suit JSON."""
        return self._compute_share(*hosts.gather((method.__name__, items))[0])

    def _compute_share(self, method: str, items: Sequence[Any]) -> list[Any]:
        return hosts.in_shares(getattr(self, method), items)
