"""Follows the validation loss, to keep a run's best weights and end it once they stop improving."""

import statistics

from nguni_jax.checkpoints.history import EarlyStopping
from nguni_jax.methods.method import Validation


def after_validation(before: EarlyStopping | None, step: int, results: Validation, patience: int) -> EarlyStopping:
    """Several tasks count equally."""
    loss = statistics.fmean(metrics["loss"] for metrics in results.values())
    if before is None or loss < before.best_loss:
        return EarlyStopping(best_step=step, best_loss=loss, patience_left=patience)
    return before.model_copy(update={"patience_left": before.patience_left - 1})
