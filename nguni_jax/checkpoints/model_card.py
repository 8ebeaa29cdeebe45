"""The README of an exported model."""

import re
from collections.abc import Sequence

import huggingface_hub

from nguni_jax.checkpoints.stored import RunRecord, StoredModel, TaskRecord
from nguni_jax.data.vocabularies import ByteVocabulary
from nguni_jax.markup import markdown, markdown_table
from nguni_jax.models.xlmr import XlmrConfig
from nguni_jax.settings import T5xRecipe

_PAPER = (
    "Meyer, Song, Chakrabarty, Buys, Dabre and Tanaka, *NGLUEni: Benchmarking and Adapting Pretrained Language "
    "Models for Nguni Languages*, LREC-COLING 2024"
)
_T5X_DEFAULTS = list(T5xRecipe.defaults().items())
_XLMR_USES = {
    "none": ("AutoModel", "feature-extraction"),
    "masked_lm": ("AutoModelForMaskedLM", "fill-mask"),
    "tagging": ("AutoModelForTokenClassification", "token-classification"),
    "classification": ("AutoModelForSequenceClassification", "text-classification"),
}


def _describe_texts(run: RunRecord) -> list[str]:
    trained = max(sum(text.tokens_trained for text in run.texts.values()), 1)
    rows = (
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
    return [
        f"Noise scheme: {run.noise}. Use the same sentinel ids to fill in spans or to go on pretraining."
        if run.noise
        else f"Masking: {run.masking}.",
        markdown_table(["Language", "Text", "Licence", "Tokens", "Share trained on", "Epochs", loss], rows),
    ]


def _describe_task(task: TaskRecord, validation_step: int | None) -> list[str]:
    facts = {"Data": task.title, "Licence": task.licence, "Citation": task.citation, "Labels": ", ".join(task.labels)}
    facts["Each input begins with"] = " or ".join(f'"{prefix}"' for prefix in task.prefixes if prefix)
    facts["Training examples"] = f"{task.examples:,}" * bool(task.examples)
    facts |= {f"Validation {name} at step {validation_step}": f"{value:.2f}" for name, value in task.validation.items()}
    return [
        markdown_table(["Task", task.name], (fact for fact in facts.items() if fact[1])),
        *["**This model collapsed: it gives one answer to everything.**"] * task.collapsed,
    ]


def _describe_run(run: RunRecord) -> list[str]:
    start = markdown(run.base_model) if run.base_model else "random weights"
    if run.base_revision:
        start += f" (commit {run.base_revision[:12]})"
    steps = f"{run.step - run.first_step:,} steps"
    if run.step < run.last_step:
        steps += f" of a planned {run.last_step - run.first_step:,}"
    extensions = "".join(
        f" At step {step:,} the run, planned to end at step {last_step:,}, was made longer."
        for step, last_step in run.extensions
    )
    if stopping := run.early_stopping:
        extensions += (
            f" The lowest validation loss{' so far' * (not run.is_finished)}, {stopping.best_loss:.3f}, was at step "
            f"{stopping.best_step:,}."
        )
    method = "fine-tuning" if run.task else "span corruption" if run.noise else "masked LM"
    resolved = {"DTYPE": ", then ".join(run.dtypes), "DROP_TEST_OVERLAP": ", ".join(run.dropped_overlap_with) or None}
    return [
        f"## Training from {start}",
        f"{steps} of {method}, with {markdown(run.software)}.{extensions}",
        *(_describe_task(run.task, run.validation_step) if run.task else _describe_texts(run)),
        markdown_table(
            ["Setting", "Value"],
            (item for item in (run.recipe | resolved).items() if item[1] is not None and item not in _T5X_DEFAULTS),
        ),
    ]


def model_card(model: StoredModel, title: str, history: Sequence[RunRecord], results: Sequence[str]) -> str:
    if isinstance(model.config, XlmrConfig):
        family, (auto_class, pipeline) = "XLM-R", _XLMR_USES[model.config.head]
    else:
        family = "ByT5" if isinstance(model.vocabulary, ByteVocabulary) else "T5"
        auto_class, pipeline = "AutoModelForSeq2SeqLM", None
    languages = sorted({code for run in history for code in run.texts if re.fullmatch("[a-z]{2,3}", code)})
    base, revision = (history[0].base_model, history[0].base_revision) if history else (model.name, model.revision)
    front_matter = huggingface_hub.ModelCardData(
        library_name="transformers",
        pipeline_tag=pipeline,
        language=languages or None,
        base_model=base if revision else None,  # The hub accepts only its own ids here.
        tags=[family.lower(), "nguni-jax"],
    )
    if not history:
        summary = f"{family}, converted from {markdown(model.name)} with no further training."
    elif task := history[-1].task:
        summary = f"{family}, fine-tuned on {markdown(task.name)} by the method of {_PAPER}."
    else:
        summary = f"{family}, trained on unlabelled text by the method of {_PAPER}. Fine-tune it for your task."
    parts = [
        f"---\n{front_matter.to_yaml()}\n---",
        f"# {markdown(title)}",
        summary,
        f"```python\nfrom transformers import {auto_class}, AutoTokenizer\n\n"
        f"tokenizer = AutoTokenizer.from_pretrained({title!r})\n"
        f"model = {auto_class}.from_pretrained({title!r})\n```",
        *(
            ["A word's tag is that of its first piece. Other pieces were not trained."]
            * (pipeline == "token-classification")
        ),
        *(
            [f"These are the weights of step {model.step:,}."]
            * bool(model.step and history and history[-1].early_stopping)
        ),
        *(["## Results", *results] if results else ()),
        *(part for run in history for part in _describe_run(run)),
        "## Licence",
        "The terms of the base model and of the training data apply. The exporter has set no licence of its own.",
    ]
    return "\n\n".join(parts) + "\n"
