import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.models.t5.noise_schemes import noise_scheme
from nguni_jax.platform.errors import UserError

BYT5 = noise_scheme(ByteVocabulary())


@pytest.mark.parametrize(
    ("inputs", "window", "targets"), [(1024, 1193, 189), (512, 597, 95), (256, 298, 48), (128, 148, 24)]
)
def test_lengths_are_googles(inputs, window, targets):
    assert (
        BYT5.window({"inputs": inputs, "targets": 1000})
        == BYT5.window({"inputs": inputs, "targets": targets})
        == window
    )
    assert BYT5.lengths(window) == (inputs, targets)


def test_lengths_are_t5s_with_its_spans():
    scheme = dataclasses.replace(BYT5, mean_span=3.0)
    assert scheme.window({"inputs": 512, "targets": 114}) == 568
    assert scheme.lengths(568) == (512, 114)


def test_sentinels_count_down_from_258_with_no_closing_one():
    inputs, targets = BYT5.corrupt(np.full((1, 1193), 100, np.uint8), np.random.default_rng(0))
    for ids in inputs[0], targets[0]:
        assert ids[ids != 100].tolist() == [*range(258, 249, -1), 1]
    assert (targets[0, 0], targets[0, -2]) == (258, 100)


def test_afribyt5_counts_up_from_259_in_short_spans():
    _, targets = noise_scheme(ByteVocabulary(), "afribyt5").corrupt(np.full((1, 400), 100), np.random.default_rng(0))
    assert targets[targets > 100].tolist() == list(range(259, 259 + round(400 * 0.15 * 0.85)))


@given(st.integers(3, 400), st.integers(3, 400), st.floats(0.01, 0.99), st.floats(1, 60), st.integers(0, 99))
def test_inputs_and_targets_fit_and_rebuild_the_text(most_inputs, most_targets, density, span, seed):
    scheme = dataclasses.replace(BYT5, density=density, mean_span=span, first_sentinel=9999, sentinel_count=999)
    window, random = scheme.window({"inputs": most_inputs, "targets": most_targets}), np.random.default_rng(seed)
    text = random.integers(3, 248, (3, window))
    inputs, targets = scheme.corrupt(text, random)
    assert (inputs.shape[1], targets.shape[1]) == scheme.lengths(window)
    assert inputs.shape[1] <= most_inputs and targets.shape[1] <= most_targets
    for original, corrupted, answer in zip(text, inputs, targets, strict=True):
        assert corrupted[-1] == answer[-1] == 1
        spans = {part[0]: part[1:].tolist() for part in np.split(answer[:-1], np.flatnonzero(answer > 999))[1:]}
        assert all(spans.values())
        assert [i for token in corrupted[:-1] for i in spans.get(token, [token])] == original.tolist()


def test_span_lengths_are_those_of_a_uniform_split():
    _, targets = BYT5.corrupt(np.full((4000, 1193), 100), np.random.default_rng(0))
    lengths = np.diff(np.nonzero(targets != 100)[1].reshape(4000, 10)) - 1
    np.testing.assert_allclose(lengths.mean(axis=0), 179 / 9, rtol=0.05)
    assert (lengths == 1).mean() == pytest.approx(8 / 178, rel=0.1)


def test_too_few_sentinels_is_refused():
    with pytest.raises(UserError, match=r"133 sentinels.* has 125"):
        noise_scheme(ByteVocabulary(), "afribyt5").window({"inputs": 1024, "targets": 1024})
