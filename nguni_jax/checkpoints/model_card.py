"""The README of an exported model."""

import re
from collections.abc import Iterable, Sequence

import huggingface_hub

from nguni_jax.checkpoints.stored import RunRecord, StoredModel
from nguni_jax.data.vocabularies import ByteVocabulary

_PAPER = (
    "Meyer, Song, Chakrabarty, Buys, Dabre and Tanaka, *NGLUEni: Benchmarking and Adapting Pretrained Language "
    "Models for Nguni Languages*, LREC-COLING 2024"
)


def _text(value: object) -> str:
    """Escapes whatever Markdown or HTML would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _describe_run(run: RunRecord) -> list[str]:
    start = _text(run.base_model) if run.base_model else "random weights"
    if run.base_revision:
        start += f" (commit {run.base_revision[:12]})"
    steps = f"{run.step - run.first_step:,} steps"
    if run.step < run.last_step:
        steps += f" of a planned {run.last_step - run.first_step:,}"
    extensions = "".join(
        f" At step {step:,} the run, planned to end at step {last_step:,}, was made longer."
        for step, last_step in run.extensions
    )
    trained = max(sum(text.tokens_trained for text in run.texts.values()), 1)
    data = (
        (
            language,
            text.title,
            text.licence,
            f"{text.tokens:,}",
            f"{text.tokens_trained / trained:.1%}",
            f"{text.tokens_trained / text.tokens:.2f}",
            "not measured" if text.validation_loss is None else f"{text.validation_loss:.3f}",
        )
        for language, text in run.texts.items()
    )
    loss = "Validation loss" + ("" if run.validation_step is None else f" at step {run.validation_step:,}")
    dropped = ", ".join(run.dropped_overlap_with) or False
    recipe = {
        name: value
        for name, value in (run.recipe | {"DTYPE": ", then ".join(run.dtypes), "DROP_TEST_OVERLAP": dropped}).items()
        if value is not None
    }
    return [
        f"## Training from {start}",
        f"{steps} of span corruption, with {_text(run.software)}.{extensions}",
        f"Noise scheme: {run.noise}. Use the same sentinel ids to fill in spans or to go on pretraining.",
        _table(["Language", "Text", "Licence", "Tokens", "Share trained on", "Epochs", loss], data),
        _table(["Setting", "Value"], recipe.items()),
    ]


def model_card(model: StoredModel, title: str, history: Sequence[RunRecord]) -> str:
    family = "ByT5" if isinstance(model.vocabulary, ByteVocabulary) else "T5"
    languages = sorted({code for run in history for code in run.texts if re.fullmatch("[a-z]{2,3}", code)})
    base, revision = (history[0].base_model, history[0].base_revision) if history else (model.name, model.revision)
    front_matter = huggingface_hub.ModelCardData(
        library_name="transformers",
        language=languages or None,
        base_model=base if revision else None,  # The hub accepts only its own ids here.
        tags=[family.lower(), "nguni-jax"],
    )
    summary = (
        f"A {family} model trained on unlabelled text by the method of {_PAPER}. Fine-tune it for your task."
        if history
        else f"A {family} model converted from {_text(model.name)}, with no further training."
    )
    parts = [
        f"---\n{front_matter.to_yaml()}\n---",
        f"# {_text(title)}",
        summary,
        "```python\nfrom transformers import AutoModelForSeq2SeqLM, AutoTokenizer\n\n"
        f"tokenizer = AutoTokenizer.from_pretrained({title!r})\n"
        f"model = AutoModelForSeq2SeqLM.from_pretrained({title!r})\n```",
        *(part for run in history for part in _describe_run(run)),
        "## Licence",
        "The terms of the base model and of the training text apply. The exporter has set no licence of its own.",
    ]
    return "\n\n".join(parts) + "\n"
