"""Writes the Python with which a model card shows how to use its model."""

import re

from nguni_jax.checkpoints.history import TaskRecord
from nguni_jax.checkpoints.labelling_code import has_own_parts, labelling_code
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.raw_text import WORD
from nguni_jax.data.vocabularies import PieceVocabulary
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import EncoderConfig, Head

AUTO_CLASSES: dict[Head, tuple[str, str | None]] = {
    "generation": ("AutoModelForSeq2SeqLM", None),
    "causal_lm": ("AutoModelForCausalLM", "text-generation"),
    "none": ("AutoModel", "feature-extraction"),
    "masked_lm": ("AutoModelForMaskedLM", "fill-mask"),
    "tagging": ("AutoModelForTokenClassification", "token-classification"),
    "classification": ("AutoModelForSequenceClassification", "text-classification"),
}

# The stock pipeline finds words by their spaces. It would keep a comma in a name, and take the tag of an untrained
# piece wherever a word's first piece is only its space.
_WORD_PIPELINE = f"""
import re
from transformers import TokenClassificationPipeline, pipeline

WORD = {WORD.pattern!r}

class WordPipeline(TokenClassificationPipeline):
    # It splits off punctuation, and takes each word's tag from its first piece, as in training.
    def preprocess(self, text, **options):
        words = list(re.finditer(WORD, text))
        options |= {{"is_split_into_words": True, "delimiter": " "}}
        for inputs in super().preprocess([word[0] for word in words], **options):
            yield inputs | {{"sentence": text, "word_to_chars_map": [word.span() for word in words]}}

    def gather_pre_entities(self, *arguments, word_ids, **options):
        pieces = super().gather_pre_entities(*arguments, word_ids=word_ids, **options)
        before = [None, *word_ids]
        return [x | {{"is_subword": word_ids[x["index"]] == before[x["index"]]}} for x in pieces]

tagger = pipeline(
    "token-classification", model, tokenizer=tokenizer, pipeline_class=WordPipeline, aggregation_strategy="first"
)
entities = tagger("UThemba uhlala eMthatha, eMpuma Koloni.")"""


def reads_last_piece(model: StoredModel) -> bool:
    return isinstance(model.config, EncoderConfig) and model.config.reading == "causal"


def _generating(task: TaskRecord) -> list[str]:
    """Shows the call for a model that needs more than the text of an input."""
    if task.separator:
        return [
            f'inputs = tokenizer({task.prefixes[0]!r} + "Your input" + {task.separator!r}, return_tensors="pt")',
            "output = model.generate(**inputs)[0, inputs.input_ids.shape[1] :]",
            "print(tokenizer.decode(output, skip_special_tokens=True).strip())",
        ]
    if not task.directions:
        return []
    source, target = task.directions[0]
    return [
        f"tokenizer.src_lang, target = {source!r}, tokenizer.convert_tokens_to_ids({target!r})",
        'output = model.generate(**tokenizer("Your input", return_tensors="pt"), forced_bos_token_id=target)[0]',
        "print(tokenizer.decode(output, skip_special_tokens=True))",
    ]


def _loading(model: StoredModel, title: str, is_adapter: bool) -> list[str]:
    auto_class, _ = AUTO_CLASSES[model.config.head]
    imports = [f"from transformers import {auto_class}, AutoTokenizer", ""]
    if missing := architectures.of(model.config).transformers.missing_class(model.config):
        auto_class, imports = missing[0], ["from transformers import AutoTokenizer", missing[1]]
    lines = [*imports, f"tokenizer = AutoTokenizer.from_pretrained({title!r})"]
    if not is_adapter:
        return [*lines, f"model = {auto_class}.from_pretrained({title!r})"]
    labels = dict(enumerate(model.config.labels))
    head = f", id2label={labels!r}, ignore_mismatched_sizes=True" if labels else ""
    return [
        "from peft import PeftConfig, PeftModel",
        *lines,
        f"config = PeftConfig.from_pretrained({title!r})",
        f"base = {auto_class}.from_pretrained(config.base_model_name_or_path, revision=config.revision{head})",
        f"model = PeftModel.from_pretrained(base, {title!r})",
    ]


def usage_code(model: StoredModel, title: str, is_adapter: bool) -> str:
    """Gives a fenced block of Markdown."""
    lines = _loading(model, title, is_adapter) + (_generating(model.task) if model.task else [])
    if has_own_parts(model):
        lines += labelling_code(model, title)
    elif (
        model.config.head == "tagging" and isinstance(model.vocabulary, PieceVocabulary) and not reads_last_piece(model)
    ):
        lines.append(_WORD_PIPELINE)
    code = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])  # Labels are the user's text.
    return f"{fence}python\n{code}\n{fence}"
