"""What training minimises. An objective gives sums, so any split of a batch adds up to the same gradient."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nguni_jax.data.batches import Batch
from nguni_jax.models.interfaces import Encoder, EncoderConfig, Generator, GeneratorConfig, LanguageModel
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout
from nguni_jax.models.layers.output_layer import summed_loss
from nguni_jax.models.picked_logits import picked_logits

_CHUNKS_OF_PICKS = 8  # A row's picks come first, so its later chunks are mostly empty, and are passed over.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Work:
    """The size of a batch, without its padding."""

    tokens: int
    flops: int


class Objective(Protocol):
    def loss(self, model: Any, batch: Mapping[str, Array], dropout: Dropout, compute: Compute) -> tuple[Array, Array]:
        """The summed loss of some rows, and the weight to divide it by."""

    def work(self, config: Any, batch: Batch) -> Work: ...


def _cross_entropy(
    logits: Array, labels: Array, weights: Array, z_loss: float, smoothing: float
) -> tuple[Array, Array]:
    # A sum picks out each label's logit. The gradient of a lookup would be a scatter, in a pass of its own.
    is_label = labels[..., None] == jnp.arange(logits.shape[-1])
    normaliser = jax.nn.logsumexp(logits, axis=-1)
    losses = normaliser - jnp.sum(logits, axis=-1, where=is_label)
    if smoothing:  # As in T5X: spread over the other classes, and less the entropy, so that the least loss is 0.
        each = smoothing / (logits.shape[-1] - 1)
        entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(each)
        losses = (1 - smoothing - each) * losses - each * jax.nn.log_softmax(logits).sum(axis=-1) - entropy
    if z_loss:
        losses += z_loss * normaliser**2
    weights = weights.astype(jnp.float32)
    return jnp.sum(losses * weights), jnp.sum(weights)


@dataclasses.dataclass(frozen=True)
class TextToText:
    """Cross-entropy on each target token. Denoising is this objective on corrupted text."""

    z_loss: float = 0.0
    smoothing: float = 0.0

    def loss(
        self, model: Generator, batch: Mapping[str, Array], dropout: Dropout, compute: Compute
    ) -> tuple[Array, Array]:
        logits = model(
            batch["encoder_input_tokens"],
            batch["decoder_input_tokens"],
            batch.get("encoder_segment_ids"),
            batch.get("decoder_segment_ids"),
            dropout=dropout,
            compute=compute,
        )
        return _cross_entropy(
            logits, batch["decoder_target_tokens"], batch["decoder_loss_weights"], self.z_loss, self.smoothing
        )

    def work(self, config: GeneratorConfig, batch: Batch) -> Work:
        inputs = batch.get("encoder_segment_ids", np.ones_like(batch["encoder_input_tokens"]))
        counts = [np.count_nonzero(x, axis=1) for x in (inputs, batch["decoder_loss_weights"])]
        return Work(tokens=int(np.sum(counts)), flops=sum(map(config.generator_flops, *(x.tolist() for x in counts))))


@dataclasses.dataclass(frozen=True)
class PickedTokens:
    """Cross-entropy at chosen positions of an encoder: masked LM, tagging and classification alike."""

    z_loss: float = 0.0
    smoothing: float = 0.0

    def loss(
        self, model: Encoder, batch: Mapping[str, Array], dropout: Dropout, compute: Compute
    ) -> tuple[Array, Array]:
        logits = picked_logits(model, batch, compute, dropout)
        return _cross_entropy(logits, batch["labels"], batch["weights"], self.z_loss, self.smoothing)

    def work(self, config: EncoderConfig, batch: Batch) -> Work:
        tokens = int((batch["segments"] > 0).sum()) if "segments" in batch else batch["tokens"].size
        return Work(
            tokens=tokens, flops=config.encoder_flops(tokens, batch["tokens"].shape[1], int(batch["weights"].sum()))
        )


@dataclasses.dataclass(frozen=True)
class NextToken(PickedTokens):
    """Cross-entropy on the token that follows each of a decoder's picks, or without picks each of its positions."""

    def _summed(self, logits: Array, labels: Array, weights: Array) -> Array:
        return _cross_entropy(logits, labels, weights, self.z_loss, self.smoothing)[0]

    def loss(self, model: Any, batch: Mapping[str, Array], dropout: Dropout, compute: Compute) -> tuple[Array, Array]:
        decoder: LanguageModel = model
        hidden = decoder.hidden(
            batch["tokens"], batch["positions"], batch["segments"], dropout=dropout, compute=compute
        )
        chunks, weights = 1, batch["weights"]
        if "picks" in batch:
            hidden, chunks = jnp.take_along_axis(hidden, batch["picks"][..., None], axis=1), _CHUNKS_OF_PICKS
        total = summed_loss(self._summed, compute, chunks, hidden, decoder.output_kernel(), batch["labels"], weights)
        return total, weights.sum(dtype=jnp.float32)
