"""Expresses a classifier's pooling as a decoder, since Transformers classifies with T5 only through one.

Cross-attention with zero queries takes the mean of the encoder's states. Each layer copies as many of its features as
the heads can carry, so magnified that the decoder's own input is lost in rounding. The last norm then scales the mean
as `T5Labeller` does, and every other weight is zero.
"""

import math
from collections.abc import Iterator

import numpy as np

from nguni_jax.models.t5.config import T5Config

_MAGNIFICATION = np.float32(2**32)


def pooling_layers(config: T5Config) -> int:
    return math.ceil(config.emb_dim / config.inner_dim)


def pooling_weights(config: T5Config) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yields each weight's name, its layer and its values, as for a decoder of ours."""
    width, inner, mlp = config.emb_dim, config.inner_dim, config.mlp_dim
    yield "decoder/norm/scale", 0, np.ones(width, np.float32)
    yield "decoder/position_bias/embedding", 0, np.zeros((config.num_buckets, config.num_heads), np.float32)
    attention = {"query": (width, inner), "key": (width, inner), "value": (width, inner), "out": (inner, width)}
    feed_forward = {"activated": (width, mlp), "out": (mlp, width)} | ({"linear": (width, mlp)} if config.gated else {})
    for layer in range(pooling_layers(config)):
        features = np.eye(width, inner, -layer * inner, np.float32)
        copying = {"value": features, "out": _MAGNIFICATION * features.T}
        for block, shapes in ("self_attention", attention), ("cross_attention", attention), ("mlp", feed_forward):
            yield f"decoder/layers/{block}/norm/scale", layer, np.ones(width, np.float32)
            for part, shape in shapes.items():
                copies = block == "cross_attention" and part in copying
                kernel = copying[part] if copies else np.zeros(shape, np.float32)
                yield f"decoder/layers/{block}/{part}/kernel", layer, kernel
