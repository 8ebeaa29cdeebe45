"""A tiny ByT5 against what upstream T5X computed for it, on a packed batch."""

import numpy as np
import pytest

from nguni_jax.compat.t5x import t5x_layout
from nguni_jax.models.lazy import LazyWeight
from nguni_jax.models.network import Network
from nguni_jax.models.t5.config import T5Config
from tests import support

pytestmark = support.needs_oracle

CONFIG = T5Config(emb_dim=32, mlp_dim=48, num_heads=3, head_dim=8, num_encoder_layers=3, num_decoder_layers=1)


@pytest.fixture(scope="module")
def oracle():
    return dict(np.load(support.ORACLE / "oracle.npz"))


@pytest.fixture(scope="module")
def batch(oracle):
    return {name.removeprefix("packed/"): x for name, x in oracle.items() if name.startswith("packed/")}


def under_our_names(oracle, tree):
    tensors = {
        f"target/{name.removeprefix(tree + '/')}": LazyWeight(x.shape, x.__getitem__)
        for name, x in oracle.items()
        if name.startswith(f"{tree}/")
    }
    return {name: np.array(x) for name, x in t5x_layout.import_weights(CONFIG, tensors)}


def test_logits(oracle, batch):
    real = batch["decoder_loss_weights"] > 0
    logits = support.our_logits(Network(CONFIG), under_our_names(oracle, "params_0"), batch)
    assert support.relative_error(logits[real], oracle["logits_packed_0"][real]) < 1e-5


def test_loss_and_gradients(oracle, batch):
    trainer, tokens = support.make_trainer(CONFIG, z_loss=1e-4), oracle["weight_sum"]
    loss, gradients = support.loss_and_gradients(trainer, under_our_names(oracle, "params_0"), batch)
    assert loss * tokens == pytest.approx(oracle["loss_0"], rel=1e-6)
    for name, expected in under_our_names(oracle, "grads_0").items():
        assert support.relative_error(gradients[name] * tokens, expected) < 1e-4, name


def test_t5x_adafactor(oracle, batch):
    trainer = support.make_trainer(CONFIG, z_loss=1e-4, optimizer="t5x_adafactor", max_gradient_norm=None)
    state = trainer.state_from(under_our_names(oracle, "params_0").items())
    for step, expected in enumerate(oracle["losses_unfactored"]):
        state, metrics = trainer.step(state, trainer.put(batch, 0, step), 0.01)
        assert float(metrics.loss) * oracle["weight_sum"] == pytest.approx(expected, rel=1e-5)
