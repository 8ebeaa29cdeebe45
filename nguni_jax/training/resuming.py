"""Decides whether a restart is still the same run."""

from collections.abc import Mapping
from pathlib import Path

from nguni_jax import console
from nguni_jax.checkpoints.stored import RunRecord
from nguni_jax.errors import UserError
from nguni_jax.settings import Recipe


def _differences(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return [f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in names]


def _refuse(checkpoint: Path, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"The run in {checkpoint.parent} cannot resume, because {'; '.join(changes)}. Undo that, or choose "
            f"another MODEL_DIR. To keep what it has learnt, start the new run with "
            f"--gin.INITIAL_CHECKPOINT_PATH={checkpoint.parent}."
        )


def require_same_recipe(previous: RunRecord, recipe: Mapping[str, object], dtype: str, checkpoint: Path) -> None:
    # A setting newer than the run had its default there.
    changes = _differences(Recipe.defaults() | previous.recipe, recipe)
    if dtype not in ("auto", previous.dtypes[-1]):
        changes.append(f"DTYPE was {previous.dtypes[-1]!r} and is now {dtype!r}")
    _refuse(checkpoint, changes)


def continued(previous: RunRecord, now: RunRecord, checkpoint: Path) -> RunRecord:
    """The record of a resumed run. It may grow longer, but its text must be the same."""
    changes = _differences({"the list of languages": list(previous.texts)}, {"the list of languages": list(now.texts)})
    for language, text in now.texts.items():
        if language in previous.texts and (before := previous.texts[language]).digest != text.digest:
            changes.append(
                f"the corpus for {language} has changed ({before.tokens:,} tokens then, {text.tokens:,} now)"
            )
    if previous.task and now.task:
        changes += _differences({"the label set": previous.task.labels}, {"the label set": now.task.labels})
        if previous.task.digest != now.task.digest:
            changes.append(f"the data of {now.task.name} has changed")
    if now.last_step < previous.last_step:
        changes.append(f"its last step (TRAIN_STEPS) was {previous.last_step:,} and is now {now.last_step:,}")
    _refuse(checkpoint, changes)
    if previous.stopped_early:
        return previous
    extensions = list(previous.extensions)
    if now.last_step > previous.last_step:
        extensions.append((previous.step, previous.last_step))
        console.warn(
            f"The run is extended from {previous.last_step:,} to {now.last_step:,} steps, and its learning rate now "
            "follows the longer schedule. The model card will say so."
        )
    dtypes = previous.dtypes
    if now.dtypes != dtypes[-1:]:
        dtypes = dtypes + now.dtypes
        console.warn(f"The run goes on in {dtypes[-1]} on this device, after {dtypes[-2]}. The model card will say so.")
    changed = {"texts": now.texts, "last_step": now.last_step, "extensions": extensions, "dtypes": dtypes}
    return previous.model_copy(update=changed)
