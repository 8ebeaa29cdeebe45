"""The same examples as we pack them and as Transformers' users pad them."""

import re
from typing import NamedTuple

import jax
import numpy as np
import torch

from nguni_jax.data.corpus.continuation import Continuation
from nguni_jax.data.corpus.masking import Masking
from nguni_jax.data.packing import pack
from nguni_jax.data.pairs import Frame, Pairs
from nguni_jax.data.vocabularies import DocumentVocabulary
from nguni_jax.inference.framing import frame_between, needs_languages
from tests.xlmr_support import SENTENCES

TEXTS = [" ".join(sentence.split()[: 2 + n]) for n, sentence in enumerate(SENTENCES[:5])]


class Examples(NamedTuple):
    batch: dict
    places: np.ndarray
    """Where our answers lie, among the rows laid end to end, in the order of theirs."""
    theirs: dict


def _masked(model, tokenizer):
    text = model.vocabulary.encode_joined(SENTENCES)[:80].reshape(2, 40)
    batch = Masking.for_vocabulary(model.vocabulary).batch(text, np.random.default_rng(0), 40)
    labels = np.full(batch["tokens"].shape, -100)
    np.put_along_axis(labels, batch["picks"], batch["labels"], axis=1)
    theirs = {"input_ids": torch.tensor(batch["tokens"]).long(), "labels": torch.tensor(labels)}
    return Examples(batch, np.arange(batch["picks"].size), theirs)


def _documents(model, tokenizer):
    vocabulary = DocumentVocabulary(model.vocabulary.file, model.vocabulary.special)
    text = vocabulary.encode_joined(TEXTS)[None]
    batch = Continuation(vocabulary.special.end).batch(text, None, text.size + 3)
    theirs = dict(tokenizer([x + tokenizer.eos_token for x in TEXTS], padding=True, return_tensors="pt"))
    theirs["labels"] = theirs["input_ids"].masked_fill(theirs["attention_mask"] == 0, -100)
    batch["picks"] = np.arange(batch["tokens"].size)[None]
    return Examples(batch, np.flatnonzero(batch["weights"]), theirs)


def labelled_inputs(tokenizer, texts, labels, *, tagging, causal=False):
    """Pads one example to a row, with each word's label on its first token, or if `causal` on its last."""
    if not tagging:
        return {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.tensor(labels)[:, 0]}
    if causal:
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        starts = [[inputs.char_to_token(n, x.end() - 1) for x in re.finditer(r"\S+", y)] for n, y in enumerate(texts)]
    elif type(tokenizer).__name__ == "ByT5Tokenizer":
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        starts = [[word.start() for word in re.finditer(rb"\S+", text.encode())] for text in texts]
    else:
        inputs = tokenizer(
            [text.split() for text in texts], is_split_into_words=True, padding=True, return_tensors="pt"
        )
        starts = [[inputs.word_ids(row).index(n) for n in range(len(tags))] for row, tags in enumerate(labels)]
    targets = np.full(inputs.input_ids.shape, -100)
    for row, tags in enumerate(labels):
        targets[row, starts[row]] = tags
    return {**inputs, "labels": torch.tensor(targets)}


def _labelled(model, tokenizer):
    tagging, random = model.config.head == "tagging", np.random.default_rng(0)
    inputs = [text.split() if tagging else [text] for text in TEXTS]
    labels = [random.integers(len(model.config.labels), size=len(words)).tolist() for words in inputs]
    encoded = model.config.encode(inputs, model.vocabulary, 64)
    batch, places = pack(
        [segment for x, y in zip(encoded, labels, strict=True) for segment in x.labelled(y).segments], 96
    )
    assert len(batch["tokens"]) < len(TEXTS)
    return Examples(
        batch,
        places,
        labelled_inputs(tokenizer, TEXTS, labels, tagging=tagging, causal=model.config.reading == "causal"),
    )


def _pairs(model, tokenizer):
    targets = [text.split()[-1] for text in TEXTS]
    frame = Frame()
    if needs_languages(model.config):
        frame, tokenizer.src_lang, tokenizer.tgt_lang = (
            frame_between("xh", "zu", model.vocabulary),
            "xho_Latn",
            "zul_Latn",
        )
    pairs = Pairs.encode(zip(TEXTS, targets, strict=True), model.vocabulary, 64, 64, frame)
    rows = [[0, 1, 2], [3, 4]]
    batch = pairs.pack(rows, pairs.room_for(rows))
    theirs = dict(tokenizer(TEXTS, text_target=targets, padding=True, return_tensors="pt"))
    theirs["labels"][theirs["labels"] == tokenizer.pad_token_id] = -100
    return Examples(batch, np.flatnonzero(batch["decoder_loss_weights"]), theirs)


def examples_for(model, tokenizer):
    make = {"masked_lm": _masked, "generation": _pairs, "causal_lm": _documents}.get(model.config.head, _labelled)
    return make(model, tokenizer)


def our_answers(network, weights, examples):
    names = ["tokens", "positions", "segments", "picks"]
    if network.config.head == "generation":
        names = ["encoder_input_tokens", "decoder_input_tokens", "encoder_segment_ids", "decoder_segment_ids"]
    logits = np.asarray(jax.jit(lambda w, *x: network.bind(w)(*x))(weights, *map(examples.batch.get, names)))
    return logits.reshape(-1, logits.shape[-1])[examples.places]


def their_answers(output, examples, head=None):
    if head == "causal_lm":  # Transformers shifts the labels itself.
        return output.logits[:, :-1][examples.theirs["labels"][:, 1:] != -100].detach().numpy()
    return output.logits[examples.theirs["labels"] != -100].detach().numpy()
