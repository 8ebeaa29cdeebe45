"""The registered Tasks, through SeqIO's own interface."""

import numpy as np
import pytest
import seqio

from nguni_jax import tasks
from nguni_jax.data.vocabularies import ByteVocabulary
from tests import support

LENGTHS = {"inputs": 128, "targets": 24}
WORDS = {"xh": [f"x{n:06}" for n in range(40_000)], "ss": [f"s{n:06}" for n in range(2000)]}


@pytest.fixture
def mixture(tmp_path):
    for language, words in WORDS.items():
        (tmp_path / language).write_text("\n".join(words))
    yield tasks.use_corpus({language: str(tmp_path / language) for language in WORDS})
    tasks.use_corpus(dict.fromkeys(["xh", "zu", "nr", "ss"], "default"))


def texts(dataset):
    """Each example's text, with its one span put back."""
    return [ByteVocabulary().decode([*x["inputs"], *x["targets"]]) for x in dataset.as_numpy_iterator()]


def whole_words(dataset):
    return {word for text in texts(dataset) for word in text.split() if len(word) == 7}


def test_the_default_mixture_is_registered_without_reading_anything():
    names = [task.name for task in seqio.get_mixture_or_task("nguni_span_corruption").tasks]
    assert names == [f"nguni_span_corruption_{language}" for language in ("nr", "ss", "xh", "zu")]


@pytest.mark.system
def test_the_mixture_feeds_t5xs_converter_at_alpha_shares(mixture):
    dataset = seqio.get_dataset(
        "nguni_span_corruption",
        LENGTHS,
        feature_converter=seqio.EncDecFeatureConverter(pack=True),
        shuffle=True,
        num_epochs=None,
        seed=0,
    )
    batch = next(dataset.batch(2000).as_numpy_iterator())
    assert batch["encoder_input_tokens"].shape == (2000, 128)
    assert batch["decoder_loss_weights"].all()
    assert (batch["decoder_target_tokens"][:, [0, -1]] == [258, 1]).all()
    is_xh = (batch["encoder_input_tokens"] == ord("x") + 3).any(axis=1)
    assert is_xh.mean() == pytest.approx(20**0.3 / (20**0.3 + 1), abs=0.03)


def test_hosts_share_one_file_with_no_overlap_and_no_validation_text(mixture):
    task = seqio.get_mixture_or_task("nguni_span_corruption_ss")
    shards = [whole_words(task.get_dataset(LENGTHS, seed=0, shard_info=seqio.ShardInfo(i, 3))) for i in range(3)]
    held_out = whole_words(task.get_dataset(LENGTHS, "validation", shuffle=False))
    everything = held_out.union(*shards)
    assert held_out and len(everything) == len(held_out) + sum(map(len, shards))
    assert everything <= set(WORDS["ss"]) and len(everything) > 1800


def test_a_seed_repeats_and_epochs_differ(mixture):
    task = seqio.get_mixture_or_task("nguni_span_corruption_ss")
    first, again = (texts(task.get_dataset(LENGTHS, shuffle=False, seed=1, num_epochs=4)) for _ in range(2))
    assert first == again
    assert len(set(first)) > 1.5 * len(first) / 4


def test_a_split_shorter_than_one_example_is_still_read():
    (example,) = (
        seqio.get_mixture_or_task("demo_span_corruption_nr").get_dataset(LENGTHS, "validation").as_numpy_iterator()
    )
    assert np.count_nonzero(example["inputs"]) < 128


@pytest.mark.system
def test_the_masked_lm_mixture_has_xlmrs_ids_and_fresh_masks(mixture):
    support.hub_model("FacebookAI/xlm-roberta-base")
    dataset = seqio.get_mixture_or_task("nguni_mlm_ss").get_dataset({"inputs": 64, "targets": 64}, seed=0, num_epochs=2)
    examples = list(dataset.as_numpy_iterator())
    inputs, targets = (np.stack([x[name] for x in examples]) for name in ("inputs", "targets"))
    assert (inputs[:, [0, -1]] == [0, 2]).all() and ((targets > 0).sum(axis=1) == 9).all()
    assert (inputs[targets > 0] == 250_001).mean() == pytest.approx(0.8, abs=0.04)
    assert len(np.unique(inputs, axis=0)) == len(inputs)
