"""The README of an exported model."""

import re
from collections.abc import Sequence

import huggingface_hub

from nguni_jax.checkpoints.history import RunRecord, TaskRecord
from nguni_jax.checkpoints.labelling_code import describe_own_parts, has_own_parts
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.checkpoints.usage_code import AUTO_CLASSES, reads_last_piece, usage_code
from nguni_jax.config import screening, usage
from nguni_jax.config.settings import Settings, T5xSettings, recipe_defaults
from nguni_jax.models import architectures
from nguni_jax.platform.markup import markdown, markdown_table

_PAPER = (
    "Meyer, Song, Chakrabarty, Buys, Dabre and Tanaka, *NGLUEni: Benchmarking and Adapting Pretrained Language "
    "Models for Nguni Languages*, LREC-COLING 2024"
)
_UNREMARKABLE = [*recipe_defaults(T5xSettings).items(), ("AVERAGE_PIECES", False), ("WITH_NGRAMS", False)]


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
        else f"Masking: {run.masking}."
        if run.masking
        else "Each token was predicted from those before it in its document.",
        markdown_table(["Language", "Text", "Licence", "Tokens", "Share trained on", "Epochs", loss], rows),
    ]


def _describe_task(task: TaskRecord, validation_step: int | None) -> list[str]:
    facts = {"Data": task.title, "Licence": task.licence, "Citation": task.citation, "Labels": ", ".join(task.labels)}
    facts["Each input begins with"] = " or ".join(f'"{prefix}"' for prefix in task.prefixes if prefix)
    facts["Each input ends with"] = repr(task.separator) if task.separator else ""
    facts["Directions"] = ", ".join(f"{source} to {target}" for source, target in task.directions)
    facts["Training examples"] = f"{task.examples:,}" if task.examples else ""
    facts |= {f"Validation {name} at step {validation_step}": f"{value:.2f}" for name, value in task.validation.items()}
    return [
        markdown_table(["Task", task.name], (fact for fact in facts.items() if fact[1])),
        *(["**This model collapsed: it gives one answer to everything.**"] if task.collapsed else []),
    ]


def _describe_screening(run: RunRecord) -> list[str]:
    if run.dropped_overlap_with or run.unchecked:
        sentences = screening.describe(run.dropped_overlap_with, run.unchecked, "was kept out of the corpus")
        return list(map(markdown, sentences))
    return ["The corpus was not checked for test text, and may hold some."] if run.texts else []


def _settings_that_applied(run: RunRecord, model: StoredModel) -> dict[str, object]:
    settings = usage.that_apply(Settings, usage.Run(run.kind, run.recipe)) | {"DTYPE": ", then ".join(run.dtypes)}
    if not (run.dropped_overlap_with or run.unchecked or run.texts):
        settings["DROP_TEST_OVERLAP"] = None
    if run.validation_step is None:
        settings["EARLY_STOPPING_PATIENCE"] = None
    lengths = run.recipe["TASK_FEATURE_LENGTHS"]
    if run.kind in ("masked LM", "causal LM", "tagging or classification"):
        settings["TASK_FEATURE_LENGTHS"] = {"inputs": min(lengths["inputs"], model.config.usable_length)}
    return {name: value for name, value in settings.items() if value is not None and (name, value) not in _UNREMARKABLE}


def _describe_run(run: RunRecord, model: StoredModel) -> list[str]:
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
        extensions += f" The {stopping}{'' if run.is_finished else ' so far'}, at step {stopping.best_step:,}."
    method = "fine-tuning" if run.task else run.kind
    return [
        f"## Training from {start}",
        f"{steps} of {method}, with {markdown(run.software)}.{extensions}",
        *(_describe_task(run.task, run.validation_step) if run.task else _describe_texts(run)),
        *_describe_screening(run),
        markdown_table(["Setting", "Value"], _settings_that_applied(run, model).items()),
    ]


def model_card(
    model: StoredModel, title: str, results: Sequence[str], *, is_adapter: bool = False, changes: Sequence[str] = ()
) -> str:
    history = [run.without_paths() for run in model.history]
    family = architectures.of(model.config).transformers.title(model.config, model.vocabulary)
    _, pipeline = AUTO_CLASSES[model.config.head]
    languages = sorted({code for run in history for code in run.texts if re.fullmatch("[a-z]{2,3}", code)})
    base, revision = (history[0].base_model, history[0].base_revision) if history else (model.name, model.revision)
    front_matter = huggingface_hub.ModelCardData(
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag=pipeline,
        language=languages or None,
        base_model=base if revision else None,  # The hub accepts only its own ids here.
        tags=[family.lower(), "nguni-jax"],
    )
    if not history:
        summary = f"{family}, converted from {markdown(model.name)} with no further training."
    elif task := history[-1].task:
        summary = f"{family}, fine-tuned on {markdown(task.name)}"
        summary += (
            f", with additions to the method of {_PAPER}." if has_own_parts(model) else f" by the method of {_PAPER}."
        )
    else:
        summary = f"{family}, trained on unlabelled text by the method of {_PAPER}. Fine-tune it for your task."
    remarks = list(changes)
    if has_own_parts(model):
        remarks.append(f"**{describe_own_parts(model)} Use the code above.**")
    if model.config.head == "tagging" and not model.config.averages_pieces:
        piece = "last" if reads_last_piece(model) else "first"
        remarks.append(f"A word's tag is that of its {piece} piece. Other pieces were not trained.")
    if model.step and history and history[-1].early_stopping:
        remarks.append(f"These are the weights of step {model.step:,}.")
    parts = [
        f"---\n{front_matter.to_yaml()}\n---",
        f"# {markdown(title)}",
        summary,
        usage_code(model, title, is_adapter),
        *remarks,
        *(["## Results", *results] if results else ()),
        *(part for run in history for part in _describe_run(run, model)),
        "## Licence",
        "The terms of the base model and of the training data apply. The exporter has set no licence of its own.",
    ]
    return "\n\n".join(parts) + "\n"
