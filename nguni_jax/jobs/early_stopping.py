"""Follows a run's validations, to keep its best weights and end it once they stop improving."""

import statistics

from nguni_jax.checkpoints.history import EarlyStopping
from nguni_jax.methods.method import Validation


def after_validation(
    before: EarlyStopping | None, step: int, results: Validation, metric: str | None, patience: int | None
) -> EarlyStopping:
    """Judges by the metric, or without one by the loss. Several tasks count equally."""
    loss, score = (statistics.fmean(scores[name] for scores in results.values()) for name in ("loss", metric or "loss"))
    if before is None or (score > before.best_score[1] if before.best_score else loss < before.best_loss):
        best_score = (metric, score) if metric else None
        return EarlyStopping(best_step=step, best_loss=loss, best_score=best_score, patience_left=patience)
    return before.model_copy(update={"patience_left": before.patience_left and before.patience_left - 1})
