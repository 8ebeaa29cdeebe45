"""How a step is laid out and computed never changes what it computes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nguni_jax.config.gin_files import load_settings
from nguni_jax.data.batches import pad_rows
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout, row_keys
from nguni_jax.models.layers.products import project
from nguni_jax.models.network import Network
from nguni_jax.models.t5 import model
from nguni_jax.platform import devices, sharding
from nguni_jax.platform.errors import UserError
from nguni_jax.training.fitting import fit_trainer, step_bytes
from nguni_jax.training.objectives import TextToText
from tests import support

CONFIG = model.T5Config(emb_dim=40, mlp_dim=56, num_heads=3, head_dim=8, num_encoder_layers=4, num_decoder_layers=2)
BATCH = support.padded_batch(rows=5, inputs=30)


@functools.cache
def weights():
    return jax.jit(Network(CONFIG).random_weights)(0)


@functools.cache
def reference(shared=True):
    return support.loss_and_gradients(
        support.make_trainer(CONFIG, dropout_rate=0.1, shared=shared, compute=Compute()), weights(), BATCH
    )


def assert_close(actual, expected, tolerance=1e-5):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance)
    for name, gradient in expected[1].items():
        assert support.relative_error(actual[1][name], gradient) < tolerance, name


@pytest.mark.parametrize(
    ("microbatches", "compute", "shared"),
    [
        (2, Compute(remat="minimal"), False),
        (2, Compute(remat="minimal", unrolled=True), True),
        (4, Compute(remat="full"), True),
        (7, Compute(remat="none"), True),
    ],
)
@pytest.mark.system
def test_microbatches_and_remat_keep_the_gradient_even_with_dropout(microbatches, compute, shared):
    trainer = support.make_trainer(CONFIG, dropout_rate=0.1, shared=shared, microbatches=microbatches, compute=compute)
    assert_close(support.loss_and_gradients(trainer, weights(), BATCH), reference(shared))


def test_bfloat16_is_close_and_keeps_float32_gradients():
    trainer = support.make_trainer(CONFIG, dropout_rate=0.1, compute=Compute(dtype="bfloat16", remat="minimal"))
    result = support.loss_and_gradients(trainer, weights(), BATCH)
    assert_close(result, reference(), tolerance=0.05)
    assert result[0] != reference()[0]
    assert {gradient.dtype for gradient in result[1].values()} == {np.dtype("float32")}


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 2), (33, 1, 5), (7, 64, 1), (130, 96, 17), (256, 128, 512)])
def test_a_bfloat16_projection_has_numpys_gradients_at_any_shape(shape):
    random = np.random.default_rng(0)
    x, kernel, upstream = (random.integers(-2, 3, s).astype(np.float32) for s in (shape[:2], shape[1:], shape[::2]))

    def gradients(x, kernel):
        return jax.vjp(project, x.astype(jnp.bfloat16), kernel)[1](upstream)

    to_x, to_kernel = jax.jit(gradients, compiler_options=devices.compiler_options(sharding.make_mesh()))(x, kernel)
    np.testing.assert_array_equal(to_kernel, x.T @ upstream)
    np.testing.assert_array_equal(to_x, (upstream @ kernel.T).astype(jnp.bfloat16))


def test_padding_changes_nothing():
    trainer = support.make_trainer(CONFIG)
    padded = pad_rows({name: np.pad(x, ((0, 0), (0, 9))) for name, x in BATCH.items()}, 8)
    assert_close(*(support.loss_and_gradients(trainer, weights(), batch) for batch in (padded, BATCH)))


def test_dropout_has_its_rate_and_independent_masks():
    def dropped(step, site):
        result = Dropout(0.1, jnp.asarray(row_keys(0, step, 2))).at(site)(jnp.ones((2, 512, 512)))
        assert float(result.mean()) == pytest.approx(1, abs=3e-3)
        return np.asarray(result == 0)

    first = dropped(0, 0)
    shifted = [np.roll(first, shift, axis) for axis in (1, 2) for shift in (1, 2, 64)]
    assert first.mean() == pytest.approx(0.1, abs=2e-3)
    for other in dropped(1, 0), dropped(0, 1), first[::-1], *shifted:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.006


def test_dropout_is_applied_as_often_as_in_transformers(random_byt5):
    """The spread of the loss over masks would change if a site were missing or shared its mask."""
    import torch

    from nguni_jax.checkpoints.loading import open_model

    ours, theirs = open_model(str(random_byt5)), support.torch_model(random_byt5).train()
    batch = {name: x[:1].repeat(400, axis=0) for name, x in support.padded_batch(inputs=20, targets=8).items()}
    model = Network(ours.config).bind(jax.device_put(dict(ours.read_weights())))
    dropout = Dropout(0.1, jnp.asarray(row_keys(0, 0, 400)))
    logits = np.asarray(model(batch["encoder_input_tokens"], batch["decoder_input_tokens"], dropout=dropout))
    torch.manual_seed(0)
    expected = support.torch_forward(theirs, batch).logits.detach().numpy()
    assert logits.var(axis=0).mean() == pytest.approx(expected.var(axis=0).mean(), rel=0.03)


def fit(gigabytes):
    settings = load_settings(["demo.gin"], [f"DEVICE_MEMORY_GB = {gigabytes}"])
    return fit_trainer(Network(CONFIG), TextToText(), settings, support.padded_batch(rows=16))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's fixed workspace outweighs this tiny model")
@pytest.mark.system
def test_a_smaller_device_gets_more_microbatches():
    roomy = fit(10)
    limit = step_bytes(roomy, support.padded_batch(rows=16)) / 3
    tight = fit(limit / 1e9)
    assert roomy.microbatches == 1 < tight.microbatches
    assert step_bytes(tight, support.padded_batch(rows=16)) <= limit


def test_a_device_that_cannot_hold_the_weights_is_told_so():
    with pytest.raises(UserError, match=r"optimizer state need .* 'adafactor'"):
        fit(1e-4)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(platform):
    trainer = support.make_trainer(CONFIG, dropout_rate=0.1, compute=Compute(dtype="bfloat16", remat="minimal"))
    traced = jax.jit(trainer.sums).trace(trainer.state_shapes.weights, trainer.put(BATCH, 0, 0))
    products = [
        line for line in traced.lower(lowering_platforms=(platform,)).as_text().splitlines() if "dot_general" in line
    ]
    assert products
    operands, results = zip(*(line.split(" -> ") for line in products), strict=True)
    assert all(line.count("xbf16>") == 2 for line in operands)
    assert any("xbf16>" in line for line in results)
