"""Masks, windows and packed rows."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.packing import Encoded, EncodedExamples, Segment, encode, pack
from nguni_jax.data.sampling import EpochOrder
from nguni_jax.data.supervised import PackedExamples
from nguni_jax.data.vocabularies import SpecialIds


@pytest.fixture(scope="module")
def vocabulary(random_xlmr):
    return open_model(str(random_xlmr)).vocabulary


def test_masks_are_15_percent_and_80_10_10():
    text = np.random.default_rng(1).integers(4, 9000, (400, 510))
    batch = Masking(density=0.15, special=SpecialIds(start=0, pad=1, end=2, unknown=3, mask=9000), size=9001).batch(
        text, np.random.default_rng(0), 510
    )
    assert batch["picks"].shape == (400, 76) and (batch["tokens"][:, [0, -1]] == [0, 2]).all()
    assert (batch["picks"].min(), batch["picks"].max()) == (1, 510)
    shown = np.take_along_axis(batch["tokens"], batch["picks"], axis=1)
    assert [(shown == 9000).mean(), (shown == batch["labels"]).mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    np.put_along_axis(batch["tokens"], batch["picks"], batch["labels"], axis=1)
    np.testing.assert_array_equal(batch["tokens"][:, 1:-1], text)


@given(st.lists(st.text("ab<s>/é\x08", max_size=30), max_size=25), st.integers(3, 40))
def test_every_word_gets_one_pick_in_windows_that_fit(vocabulary, words, length):
    (example,) = encode([words], vocabulary, length, tagging=True, reading="enclosed")
    assert all(len(x.tokens) <= length and x.tokens.count(0) == x.tokens.count(2) == 1 for x in example.segments)
    first_pieces = [x.tokens[pick] for x in example.segments for pick in x.picks]
    assert first_pieces == [(ids or [3])[0] for ids in vocabulary.encode_each(words)]


@given(st.lists(st.integers(1, 20), min_size=1))
def test_packing_keeps_every_segment_whole_and_findable(lengths):
    segments = [Segment([n] * length, [0, length - 1][:length], [n, n][:length]) for n, length in enumerate(lengths, 1)]
    batch, places = pack(segments, 20)
    expected = [label for segment in segments for label in segment.labels]
    assert np.take_along_axis(batch["tokens"], batch["picks"], axis=1).ravel()[places].tolist() == expected
    assert batch["labels"].ravel()[places].tolist() == expected and batch["weights"].sum() == len(expected)
    for number, length in enumerate(lengths, 1):
        assert batch["positions"][batch["tokens"] == number].tolist() == list(range(length))


SEGMENTS = st.builds(Segment, *[st.lists(st.integers(0, 250_000), min_size=1, max_size=5)] * 4)


@given(st.lists(st.builds(Encoded, st.lists(SEGMENTS, max_size=3), st.booleans())))
def test_compact_examples_give_back_what_they_were_given(examples):
    compact = EncodedExamples(examples)
    assert [compact.segments(index) for index in range(len(compact))] == [x.segments for x in examples]
    assert compact.cut == sum(x.is_cut for x in examples)


def test_steps_hold_exactly_the_batch_in_few_shapes_and_cover_each_epoch():
    lengths = np.random.default_rng(0).lognormal(3.7, 0.5, 800).clip(4, 150).astype(int)
    examples = [Encoded([Segment([5] * length, [0], [n])], False) for n, length in enumerate(lengths)]
    packed = PackedExamples(EncodedExamples(examples), EpochOrder(len(examples), batch_size=32, seed=0))
    batches = [packed.training_batch(step) for step in range(50)]
    seen = [batch["labels"][batch["weights"] > 0].tolist() for batch in batches]
    assert {len(step) for step in seen} == {32} and set(seen[0]) != set(seen[25])
    assert collections.Counter(n for step in seen for n in step) == dict.fromkeys(range(800), 2)
    assert len({batch["tokens"].shape for batch in batches}) <= 3
    assert sum((x["segments"] > 0).sum() for x in batches) / sum(x["segments"].size for x in batches) > 0.8
