"""What training minimises. An objective gives sums, so any split of a batch adds up to the same gradient."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from nguni_jax.data.batches import Batch
from nguni_jax.models.dropout import Dropout
from nguni_jax.models.layers import Compute
from nguni_jax.models.t5 import T5, T5Config


@dataclasses.dataclass(frozen=True, kw_only=True)
class Work:
    """The size of one row."""

    tokens: int
    flops: int


class Objective(Protocol):
    def loss(self, model: Any, batch: Mapping[str, Array], dropout: Dropout, compute: Compute) -> tuple[Array, Array]:
        """The summed loss of some rows, and the weight to divide it by."""

    def work(self, config: Any, batch: Batch) -> Work: ...


@dataclasses.dataclass(frozen=True)
class TextToText:
    """Cross-entropy on each target token. Denoising is this objective on corrupted text."""

    z_loss: float = 0.0

    def loss(self, model: T5, batch: Mapping[str, Array], dropout: Dropout, compute: Compute) -> tuple[Array, Array]:
        logits = model(
            batch["encoder_input_tokens"],
            batch["decoder_input_tokens"],
            batch.get("encoder_segment_ids"),
            batch.get("decoder_segment_ids"),
            dropout=dropout,
            compute=compute,
        )
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["decoder_target_tokens"])
        if self.z_loss:
            losses += self.z_loss * jax.nn.logsumexp(logits, axis=-1) ** 2
        weights = batch["decoder_loss_weights"].astype(jnp.float32)
        return jnp.sum(losses * weights), jnp.sum(weights)

    def work(self, config: T5Config, batch: Batch) -> Work:
        inputs, targets = batch["encoder_input_tokens"].shape[1], batch["decoder_target_tokens"].shape[1]
        return Work(tokens=inputs + targets, flops=config.training_flops(inputs, targets))
