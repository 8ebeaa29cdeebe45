"""The one attention function against its definition, T5X's dropout, and the fused kernels behind it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

from nguni_jax.config.gin_files import load_settings
from nguni_jax.models.bert.config import XlmrConfig
from nguni_jax.models.layers.attention import attend
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout, row_keys
from nguni_jax.models.layers.fused_attention import Cudnn, Splash
from nguni_jax.models.layers.masks import Mask
from nguni_jax.models.network import Network
from nguni_jax.platform import sharding
from nguni_jax.training import fitting, fused
from nguni_jax.training.fused import Call, attention_error, choose_kernel
from nguni_jax.training.objectives import TextToText
from tests import support
from tests.test_step import BATCH, CONFIG, assert_close, weights

ON_GPU = jax.default_backend() == "gpu"
CUDNN = Cudnn("cudnn" if ON_GPU else "xla")
RANDOM = np.random.default_rng(0)
QUERY, KEY, VALUE, UPSTREAM = RANDOM.standard_normal((4, 2, 11, 3, 8), np.float32)
BIAS, SEGMENTS = RANDOM.standard_normal((1, 3, 11, 11), np.float32), RANDOM.integers(1, 3, (2, 11))
KEYS = jnp.asarray(row_keys(0, 0, 2))


def assert_equals_definition(dropout, drop_weights, causal):
    """Flax computes the weights, and JAX differentiates them."""
    visible = linen.make_attention_mask(SEGMENTS, SEGMENTS, jnp.equal)
    visible = linen.combine_masks(visible, linen.make_causal_mask(SEGMENTS) if causal else None)

    def definition(query, key, value, bias):
        weights = linen.dot_product_attention_weights(query * 8**0.5, key, bias, visible)
        return jnp.einsum("bhqk,bkhd->bqhd", drop_weights(weights), value)

    def ours(query, key, value, bias):
        return attend(query, key, value, bias=bias, mask=Mask(SEGMENTS, SEGMENTS, causal), dropout=dropout)

    def results(function):
        output, backward = jax.vjp(function, QUERY, KEY, VALUE, BIAS)
        return output, *backward(UPSTREAM)

    for actual, expected in zip(results(ours), results(definition), strict=True):
        assert support.relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("causal", [False, True])
def test_independent_masks_drop_each_weight(causal):
    assert_equals_definition(Dropout(0.3, KEYS), Dropout(0.3, KEYS), causal)


@pytest.mark.parametrize("causal", [False, True])
def test_dropping_values_equals_t5xs_dropout_of_weights(causal):
    """T5X draws a mask of shape [batch, heads, 1, keys], and multiplies the weights by it over the share kept."""
    kept = np.asarray(Dropout(0.3, KEYS)(jnp.ones((2, 11, 3))) > 0).transpose(0, 2, 1)[:, :, None]
    assert 0.5 < kept.mean() < 0.9
    dropout = Dropout(0.3, KEYS, shares_attention_masks=True)
    assert_equals_definition(dropout, lambda weights: weights * kept / 0.7, causal)


@pytest.mark.parametrize("window", [None, 200])
def test_a_long_causal_row_gives_in_parts_what_it_gives_whole(window):
    query, key, value, upstream = np.random.default_rng(1).standard_normal((4, 1, 515, 2, 4), np.float32)
    segments = np.select([np.arange(515) < end for end in (100, 490)], [1, 2])[None]

    @jax.jit
    def results(bias):
        mask = Mask(segments, segments, causal=True, window=window)
        output, backward = jax.vjp(lambda *x: attend(*x, bias=bias, mask=mask), query, key, value)
        return output, *backward(upstream)

    for in_parts, whole in zip(results(None), results(np.zeros((1, 2, 515, 515), np.float32)), strict=True):
        assert support.relative_error(in_parts, whole) < 1e-5


def test_dropout_keeps_the_mean_in_bfloat16():
    dropped = Dropout(0.1, KEYS)(jnp.asarray(RANDOM.uniform(1, 2, (2, 10**6)), jnp.bfloat16))
    assert np.asarray(dropped, np.float64)[np.asarray(dropped > 0)].mean() == pytest.approx(1.5 / 0.9, rel=7e-4)


@dataclasses.dataclass(frozen=True)
class Faulty(Cudnn):
    fault: str = ""

    def attend(self, query, key, value, bias, mask):
        if self.fault == "refusal":
            raise NotImplementedError("no such kernel")
        if self.fault == "bias gradient" and bias is not None:
            bias = jax.lax.stop_gradient(bias)
        changes = {"segments": {"query_segments": None}, "causal": {"causal": False}}.get(self.fault, {})
        return super().attend(query, key, value, bias, dataclasses.replace(mask, **changes))


def trainer(kernel=None, **options):
    compute = Compute(dtype="bfloat16", remat="minimal", attention_kernel=kernel)
    return support.make_trainer(CONFIG, dropout_rate=0.1, compute=compute, **options)


@pytest.mark.parametrize("fault", ["bias gradient", "segments", "causal", "refusal"])
def test_a_faulty_kernel_gives_way_to_plain_attention(fault, monkeypatch, capfd):
    monkeypatch.setitem(fused._KERNELS, jax.default_backend(), Faulty("xla", fault))
    assert choose_kernel(trainer(), BATCH, check=True) is None
    assert "Using plain attention, since cuDNN attention" in "".join(capfd.readouterr())


def test_a_step_that_fails_to_compile_with_the_kernel_gives_way_too(monkeypatch, capfd):
    def step_bytes(trainer, batch):
        if trainer.compute.attention_kernel:
            raise jax.errors.JaxRuntimeError("INTERNAL: no plan")
        return 1

    monkeypatch.setattr(fitting, "step_bytes", step_bytes)
    monkeypatch.setattr(fitting, "choose_kernel", lambda *_, check: CUDNN)
    fitted = fitting.fit_trainer(Network(CONFIG), TextToText(), load_settings(["demo.gin"], []), BATCH)
    assert fitted.compute.attention_kernel is None
    assert "does not compile: INTERNAL: no plan" in "".join(capfd.readouterr())


def test_a_sound_kernel_is_used_under_shared_masks_alone(monkeypatch):
    monkeypatch.setitem(fused._KERNELS, jax.default_backend(), CUDNN)
    assert choose_kernel(trainer(), BATCH, check=True) == CUDNN
    assert choose_kernel(trainer(shared=False), BATCH, check=True) is None


@pytest.mark.parametrize("packed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_step_through_the_kernel_equals_a_plain_one(packed):
    """Its lengths are odd, and with microbatches one of its rows is all padding."""
    batch = {name: x for name, x in BATCH.items() if packed or "segment" not in name}
    found, plain = (support.loss_and_gradients(trainer(x, microbatches=2), weights(), batch) for x in (CUDNN, None))
    assert_close(found, plain, tolerance=0.05)
    assert found[0] != plain[0]


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
@pytest.mark.parametrize("has_segments", [False, True])
def test_cudnn_agrees_at_full_size(has_segments):
    encoder, cross = Call(1024, 1024, 16, 64, True, has_segments), Call(189, 1024, 16, 64, False, has_segments)
    calls = encoder, cross, Call(189, 189, 16, 64, True, has_segments, causal=True)
    assert attention_error(CUDNN, calls, sharding.make_mesh(), "bfloat16") < fused.TOLERANCE


@pytest.mark.skipif(ON_GPU, reason="the interpreter is slow to compile there")
@pytest.mark.parametrize("call", [Call(128, 128, 2, 64), Call(384, 384, 1, 64, has_segments=True, causal=True)])
def test_splash_agrees_in_its_interpreter(call):
    assert 0 < attention_error(Splash(interpret=True), (call,), sharding.make_mesh(), "float32") < 1e-5


def test_splash_lowers_for_a_tpu_and_runs_forward_once():
    from nguni_jax.models.bert.config import XlmrConfig

    config = XlmrConfig(vocab_size=50, emb_dim=128, mlp_dim=64, num_heads=2, num_layers=2)
    compute = Compute(dtype="bfloat16", remat="minimal", attention_kernel=Splash())
    step = support.make_trainer(config, dropout_rate=0.1, compute=compute)
    batch = dict.fromkeys(["tokens", "positions", "picks", "labels", "weights"], np.ones((2, 512), np.int32))
    traced = jax.jit(step.sums).trace(step.state_shapes.weights, step.put(batch, 0, 0))
    assert traced.lower(lowering_platforms=("tpu",)).as_text().count("@tpu_custom_call") == 2


def test_attention_dropout_alone_draws_a_mask_for_each_layer():
    config = XlmrConfig(vocab_size=9, emb_dim=8, mlp_dim=8, num_heads=2, num_layers=2, dropout_rate=0.0)
    dropout = Dropout(config.dropout_rate, row_keys(0, 0, rows=1))
    first, second = (config.dropout_of_part(dropout.at(layer), 0.5)(np.ones((1, 200), np.float32)) for layer in (0, 1))
    assert 0.3 < np.mean(first != second) < 0.7
