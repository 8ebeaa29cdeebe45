"""From a tagger to entities in raw text, and to a smaller export."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from nguni_jax import api
from nguni_jax.checkpoints.export import export
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.data.raw_text import WORD, entities_in
from tests import support, tiny_models
from tests.xlmr_support import SENTENCES


def pipeline_in_card(folder):
    """Runs the model card's own code."""
    code = re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)[1]
    exec(code, defined := {})
    return defined["tagger"]


def test_punctuation_is_split_off_unless_it_is_inside_a_word():
    text = 'UThemba, "e-Afrika" (ngo-3,5) nam\u2019hlanje www.gov.za... d\u032da!'
    words = 'UThemba , " e-Afrika " ( ngo-3,5 ) nam\u2019hlanje www.gov.za . . . d\u032da !'
    assert WORD.findall(text) == words.split()


@given(st.lists(st.sampled_from(["O", "B-A", "I-A", "E-A", "S-A", "B-B", "I-B"])))
def test_entities_are_the_spans_that_the_scores_count(tags):
    found = entities_in("  x" * len(tags), tags, [0.5] * len(tags))
    assert [(x["label"], x["start"] // 3, x["end"] // 3 - 1) for x in found] == get_entities(tags)


@pytest.mark.parametrize("name", ["xlmr", "bert", "roberta"])
def test_the_cards_pipeline_finds_the_same_entities(name, tiny_model, t5x):
    model = tiny_models.with_head(tiny_model(name), "tagging", ["O", "B-A", "I-A", "B-B", "I-B"])
    export(model, Path("tagger"))
    texts = [f' "{" ".join(text.split()[:2])}",  1 (x).' for text in SENTENCES[:12]]
    Path("raw.txt").write_text("\n".join([*texts, ""]) + "\n")
    *records, empty = (json.loads(line) for line in t5x("predict tagger raw.txt --spans").splitlines()[:13])
    assert empty["entities"] == [] and sum(len(x["entities"]) for x in records) > 12
    tagger = pipeline_in_card("tagger")
    for text, record in zip(texts, records, strict=True):
        ours = [(x["label"], x["text"], x["start"], pytest.approx(x["score"], abs=1e-4)) for x in record["entities"]]
        assert ours == [(x["entity_group"], text[x["start"] : x["end"]], x["start"], x["score"]) for x in tagger(text)]


@pytest.mark.parametrize(
    ("name", "head"), [("xlmr", "masked_lm"), ("bert", "tagging"), ("roberta", "masked_lm"), ("llama", "causal_lm")]
)
def test_a_trimmed_model_computes_the_same_on_its_corpus_and_still_reads_other_text(name, head, tiny_model, t5x):
    export(tiny_models.with_head(tiny_model(name), head), Path("whole"))
    Path("text.txt").write_text("\n".join(SENTENCES[:2]))
    t5x("export whole small --trim_vocabulary text.txt")
    whole, small = map(transformers.AutoTokenizer.from_pretrained, ("whole", "small"))
    assert len(small) == open_model("small").config.vocab_size < len(whole) - 20
    assert small.unk_token_id not in small(SENTENCES[9]).input_ids
    assert small.decode(small(SENTENCES[9]).input_ids) == whole.decode(whole(SENTENCES[9]).input_ids)
    before, after = (
        tiny_models.load_in_transformers(folder, head)(**tokenizer(SENTENCES[0], return_tensors="pt")).logits.detach()
        for folder, tokenizer in (("whole", whole), ("small", small))
    )
    kept = whole.convert_tokens_to_ids(small.convert_ids_to_tokens(list(range(len(small)))))
    assert np.allclose(after, before if head == "tagging" else before[..., kept], atol=1e-5)


def test_bfloat16_halves_an_export(random_xlmr, random_byt5, t5x):
    api.export(random_xlmr, "half", dtype="bfloat16")
    sizes = [Path(folder, "model.safetensors").stat().st_size for folder in ("half", random_xlmr)]
    assert sizes[0] < 0.55 * sizes[1]
    assert str(transformers.AutoModelForMaskedLM.from_pretrained("half").dtype) == "torch.bfloat16"
    assert (
        support.relative_error(support.weights_of("half")["embedding"], support.weights_of(random_xlmr)["embedding"])
        < 4e-3
    )
    assert "no vocabulary to trim" in t5x(f"export {random_byt5} out --trim_vocabulary half/README.md", fails=True)
