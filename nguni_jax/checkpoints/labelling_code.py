"""Writes a model card's code for a tagger or a classifier that has parts which Transformers' pipelines lack."""

from nguni_jax.checkpoints import ngram_files
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data import packing
from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.models.interfaces import EncoderConfig

_LOADING_NGRAMS = """import runpy
from transformers.utils import cached_file

code = runpy.run_path(cached_file({title!r}, {code_file!r}))  # It needs NumPy and SciPy.
ngrams = code["NgramModel"].load(cached_file({title!r}, {weights_file!r}))"""

_CLASSIFYING = """
def classify(text):
    inputs = tokenizer(text, truncation=True, split_special_tokens=True, return_tensors="pt")
    labels, probabilities = ngrams.answer([text], model(**inputs).logits.detach().float().numpy())
    return labels[0]

label = classify("Your text")"""

_TAGGING = """
def tag(words):
    if not words:
        return []
    ids, spans = {start}, []
    for word in words:
        pieces = tokenizer({spelling}, add_special_tokens=False, split_special_tokens=True).input_ids or [{unknown}]
        ids += {pieces}
        spans.append(slice(len(ids) - len(pieces), len(ids)))
    ids += {end}
    if len(ids) > {length}:
        raise ValueError("These words are over {length} pieces long. Give fewer at a time.")
    by_piece = model(input_ids=torch.tensor([ids])).logits[0].detach().float()
    logits = torch.stack([by_piece[span]{pooling} for span in spans]).numpy()
    return {answer}

tags = tag(["Your", "words", "."])"""


def has_own_parts(model: StoredModel) -> bool:
    return bool(model.config.averages_pieces or model.ngrams)


def describe_own_parts(model: StoredModel) -> str:
    """Says in a sentence what Transformers' pipeline would leave out of the model."""
    parts = {
        "averages each word's logits over its pieces": model.config.averages_pieces,
        f"adds the scores of the n-gram model in {ngram_files.WEIGHTS_FILE}": model.ngrams,
    }
    found = " and ".join(part for part, applies in parts.items() if applies)
    return f"This model {found}, which Transformers' pipeline does not do."


def _tagging(model: StoredModel) -> str:
    """Encodes each word alone, as training did."""
    config, vocabulary = model.config, model.vocabulary
    assert isinstance(config, EncoderConfig)
    is_causal, gap = config.reading == "causal", list(vocabulary.between_words)
    start, end = packing.enclosure(vocabulary, config.reading)
    spelling = "word"
    if isinstance(vocabulary, PieceVocabulary) and vocabulary.spells_spaces:
        spelling = '" " + word if spans else word' if is_causal else '" " + word'
    alone = f"[{list(config.labels)!r}[best] for best in logits.argmax(axis=1)]"
    return _TAGGING.format(
        start=start,
        end=end,
        spelling=spelling,
        unknown=vocabulary.special.unknown or 0,
        pieces=f"{gap} + pieces if spans else pieces" if gap else "pieces",
        length=config.input_length,
        pooling=".mean(axis=0)" if config.averages_pieces else "[-1]" if is_causal else "[0]",
        answer="ngrams.answer(words, logits)[0]" if model.ngrams else alone,
    )


def labelling_code(model: StoredModel, title: str) -> list[str]:
    """Gives the lines that follow those which load `model` and `tokenizer`."""
    lines = ["", "import torch"] if model.config.head == "tagging" else [""]
    if model.ngrams:
        files = {"code_file": ngram_files.CODE_FILE, "weights_file": ngram_files.WEIGHTS_FILE}
        lines.append(_LOADING_NGRAMS.format(title=title, **files))
    return [*lines, _tagging(model) if model.config.head == "tagging" else _CLASSIFYING]
