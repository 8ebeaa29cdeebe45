import json

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import transformers
from hypothesis import given
from hypothesis import strategies as st

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.vocabularies import ByteVocabulary, PieceVocabulary, TokenizerFile
from nguni_jax.models.t5.noise_schemes import noise_scheme
from tests import support

BYTES = ByteVocabulary()
CONTROL = "a </s> b<pad> <unk> <extra_id_0> <mask> \0"


@pytest.fixture(scope="module")
def pieces():
    return open_model(support.hub_model("google/flan-t5-small")).vocabulary


@given(st.text() | st.just(CONTROL + "\U0010ffff"))
def test_bytes_round_trip_and_are_never_control_tokens(text):
    ids = BYTES.encode(text)
    assert ids.tolist() == transformers.ByT5Tokenizer().encode(
        text, add_special_tokens=False, split_special_tokens=True
    )
    assert BYTES.decode(ids) == text
    assert (ids >= 3).all()


@given(st.lists(st.integers(-1, 400)))
def test_any_ids_decode(ids):
    assert len(BYTES.decode(ids).encode()) <= len(ids)


@pytest.mark.parametrize("text", ["Molo, unjani namhlanje?", "Two  spaces\nand a line: ﬁ é", CONTROL[:-2]])
def test_pieces_are_sentencepieces_own(text, pieces):
    reference = sentencepiece.SentencePieceProcessor(
        huggingface_hub.hf_hub_download("google/flan-t5-small", "spiece.model")
    )
    assert pieces.encode(text).tolist() == reference.encode(text)


def test_t5_sentinels_count_down_from_the_top(pieces):
    _, targets = noise_scheme(pieces).corrupt(np.full((1, 568), 100), np.random.default_rng(0))
    assert targets[targets > 100].tolist() == list(range(32099, 32099 - 28, -1))


def test_mt5_sentinels_are_pieces_and_not_added_tokens(pieces):
    spec = json.loads(pieces.file.text)
    spec["added_tokens"] = spec["added_tokens"][:3]
    for piece in spec["model"]["vocab"][32000:]:
        piece[0] = f"▁{piece[0]}"
    vocabulary = PieceVocabulary(TokenizerFile(json.dumps(spec)), pieces.special)
    assert vocabulary.extra_ids == range(32099, 31999, -1)
    assert vocabulary.encode(CONTROL).max() < 32000
