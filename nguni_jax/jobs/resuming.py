"""Decides whether a restart is still the same run, and what it carries over."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nguni_jax.checkpoints import native
from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.config import usage
from nguni_jax.config.gin_files import stored_macros
from nguni_jax.config.settings import Settings, recipe_defaults
from nguni_jax.platform import console
from nguni_jax.platform.errors import UserError

# A new run settles these for itself where the user leaves them open, so a restart must take them from its record.
_SETTLED_AT_THE_START = (
    "attention_dropout",
    "drop_test_overlap",
    "early_stopping_patience",
    "keep_optimizer_state",
    "select_by",
    "warmup_steps",
)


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


def recipe_of(run: RunRecord) -> dict[str, Any]:
    """Gives a stored run's recipe, with the value in force there for each setting that is newer than the run."""
    return recipe_defaults() | {"ATTENTION_DROPOUT": "independent", "DROP_TEST_OVERLAP": False} | run.recipe


def settings_to_resume(settings: Settings, previous: RunRecord, folder: Path) -> Settings:
    """Fills in what the user leaves open with what the run began with, and what it was last told to keep."""
    recipe, stored = recipe_of(previous), stored_macros(folder)
    settings = settings.with_presets({name: recipe[name.upper()] for name in _SETTLED_AT_THE_START})
    if settings.drop_test_overlap is None:
        settings = settings.model_copy(update={"drop_test_overlap": recipe["DROP_TEST_OVERLAP"]})
    count, period = stored.get("KEEP_CHECKPOINTS"), stored.get("KEEP_PERIOD")  # With no record, all are kept.
    settings = settings.with_presets({"keep_checkpoints": count, "keep_period": period})
    if stored.get("KEEP_WEIGHTS"):
        settings = settings.with_presets({"keep_weights": stored["KEEP_WEIGHTS"]})
    if stored and settings.keep_checkpoints:
        older = list(native.checkpoints_in(folder))[: -settings.keep_checkpoints]
        promised = [step for step in older if count is None or _is_multiple(step, period)]
        if doomed := [f"checkpoint_{step}" for step in promised if not _is_multiple(step, settings.keep_period)]:
            raise UserError(
                f"The run in {folder} was told to keep {', '.join(doomed)}, which these settings would delete. "
                f"Set KEEP_CHECKPOINTS = {count} and KEEP_PERIOD = {period} again, or delete them yourself."
            )
    return settings


def _is_multiple(step: int, period: int | None) -> bool:
    return period is not None and step % period == 0


def require_same_recipe(previous: RunRecord, recipe: Mapping[str, object], dtype: str, checkpoint: Path) -> None:
    before, now = (usage.that_apply(Settings, usage.Run(previous.kind, x)) for x in (recipe_of(previous), recipe))
    changes = _differences(before, now)
    if dtype not in ("auto", previous.dtypes[-1]):
        changes.append(f"DTYPE was {previous.dtypes[-1]!r} and is now {dtype!r}")
    _refuse(checkpoint, changes)


def continued(previous: RunRecord, now: RunRecord, checkpoint: Path) -> RunRecord:
    """Gives the record of a resumed run. It may grow longer, but its text must be the same."""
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
