"""A mesh of devices changes no gradient and no mask, and its replicas talk once a step."""

import re

import numpy as np
import pytest

from tests import support

pytestmark = pytest.mark.system


def compare_with_one_device(family, fsdp, tensor):
    """Runs on eight devices, through the wrapper that gives a fused kernel each device's rows and heads."""
    import jax

    from nguni_jax.models.bert.config import XlmrConfig
    from nguni_jax.models.layers.compute import Compute
    from nguni_jax.models.layers.fused_attention import Cudnn
    from nguni_jax.models.t5.config import T5Config
    from nguni_jax.platform import sharding

    class AnyPrecision(Cudnn):
        def suits(self, *_):
            return True

    if family == "t5":
        config = T5Config(emb_dim=16, mlp_dim=24, num_heads=2, head_dim=8, num_encoder_layers=2, num_decoder_layers=2)
        batch = support.padded_batch(rows=13, inputs=20, targets=9)
    else:  # As with XLM-R, the vocabulary does not divide among the devices.
        config = XlmrConfig(vocab_size=51, emb_dim=16, mlp_dim=24, num_heads=2, num_layers=2)
        names = "tokens", "positions", "picks", "labels", "weights"
        batch = dict(zip(names, np.random.default_rng(0).integers(12, size=(5, 13, 12), dtype=np.int32), strict=True))
    alone = support.make_trainer(config, dropout_rate=0.1, mesh=sharding.make_mesh(devices=jax.devices()[:1]))
    weights = jax.device_get(jax.jit(alone.network.random_weights)(0))
    expected = support.loss_and_gradients(alone, weights, batch)[1]

    compute, mesh = Compute(remat="minimal", attention_kernel=AnyPrecision("xla")), sharding.make_mesh(fsdp, tensor)
    trainer = support.make_trainer(config, dropout_rate=0.1, microbatches=2, compute=compute, mesh=mesh)
    arguments = trainer.put_weights(iter(weights.items())), trainer.put(batch, seed=0, step=0)
    compiled = jax.jit(trainer.sums).lower(*arguments).compile()
    _, gradients, weight = jax.device_get(compiled(*arguments))
    # The gradient of a key's bias is nothing but rounding.
    errors = [support.relative_error(gradients[x] / weight, expected[x]) for x in expected if "key/bias" not in x]
    loops = re.sub(r"(?ms)^ENTRY .*?^}", "", compiled.as_text())
    return {"error": float(max(errors)), "collectives_in_loops": len(re.findall(r" all-\w+\(", loops))}


@pytest.mark.parametrize(
    ("family", "fsdp", "tensor"),
    [
        ("t5", 1, 1),
        ("xlmr", 2, 2),
        pytest.param("t5", 2, 2, marks=pytest.mark.slow),
        pytest.param("xlmr", 8, 1, marks=pytest.mark.slow),
    ],
)
def test_a_mesh_gives_one_devices_gradients_under_dropout(family, fsdp, tensor):
    found = support.on_devices(8, compare_with_one_device, family, fsdp, tensor)
    assert found["error"] < 1e-5
    assert bool(found["collectives_in_loops"]) == (fsdp > 1)  # Only split weights are gathered for each layer.
