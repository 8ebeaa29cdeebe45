"""A step holds exactly its pairs, however they are packed."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.data import pairs
from nguni_jax.data.sampling import EpochOrder
from nguni_jax.data.vocabularies import ByteVocabulary

texts = st.builds(str.__mul__, st.text(max_size=4), st.integers(0, 200))


def unpacked(batch):
    found = []
    for row in (dict(zip(batch, arrays, strict=True)) for arrays in zip(*batch.values(), strict=True)):
        for number in range(1, row["decoder_segment_ids"].max() + 1):
            here = row["decoder_segment_ids"] == number
            targets = row["decoder_target_tokens"][here].tolist()
            assert row["decoder_input_tokens"][here].tolist() == [0, *targets[:-1]]
            found.append((row["encoder_input_tokens"][row["encoder_segment_ids"] == number].tolist(), targets))
    assert batch["decoder_loss_weights"].sum() == sum(len(targets) for _, targets in found)
    return sorted(found)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=12), st.integers(1, 9), st.integers(0, 50))
def test_packing_loses_nothing(examples, batch_size, step):
    def ids(text, length):
        return [*(byte + 3 for byte in text.encode()[: length - 1]), 1]

    expected = [(ids(x, 600), ids(y, 100)) for x, y in examples]
    encoded = pairs.Pairs.encode(examples, ByteVocabulary(), 600, 100)
    assert encoded.targets.cut == sum(len(y.encode()) > 99 for _, y in examples)
    assert unpacked(encoded.pack_all()) == sorted(expected)
    packed, order = (
        pairs.PackedPairs(encoded, EpochOrder(len(encoded), batch_size=batch_size, seed=1)),
        EpochOrder(len(examples), batch_size=batch_size, seed=1),
    )
    assert unpacked(packed.training_batch(step)) == sorted(expected[index] for index in order.of_step(step))


def test_a_rare_step_takes_more_rows_of_a_known_length(monkeypatch):
    monkeypatch.setattr(EpochOrder, "sample", lambda self, steps: np.zeros((steps, 4), int))
    encoded = pairs.Pairs.encode([("a", "b"), *[("a" * 90, "b")] * 3], ByteVocabulary(), 600, 100)
    packed = pairs.PackedPairs(encoded, EpochOrder(len(encoded), batch_size=4, seed=0))
    assert packed.largest_batch()["encoder_input_tokens"].shape == (1, 96)
    assert packed.training_batch(0)["encoder_input_tokens"].shape == (4, 96)
