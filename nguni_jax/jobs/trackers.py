"""Sends a run's metrics to Weights & Biases or Trackio, whose interfaces are alike."""

import contextlib
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping

from nguni_jax.config.settings import Settings
from nguni_jax.config.usage import LENGTH, WEIGHTS
from nguni_jax.platform import hosts
from nguni_jax.platform.buckets import as_path, resolved
from nguni_jax.platform.errors import UserError, first_line
from nguni_jax.platform.storage import fingerprint

Track = Callable[[int, Mapping[str, float]], None]
"""Takes a step and its metrics."""


def require_tracker(settings: Settings) -> None:
    if (name := settings.report_to) and not importlib.util.find_spec(name):
        raise UserError(f"REPORT_TO is {name!r}, which is not installed. Run: pip install {name}")


@contextlib.contextmanager
def tracking(settings: Settings) -> Iterator[Track]:
    """Opens the tracker's run. It is named after the run's folder, so that a restart adds to the same one."""
    if not (settings.report_to and hosts.is_first()):
        yield lambda step, metrics: None
        return
    tracker, folder = importlib.import_module(settings.report_to), resolved(as_path(settings.model_dir))
    key = fingerprint(str(folder))
    options = (
        {"name": folder.name, "id": key} if settings.report_to == "wandb" else {"name": f"{folder.name}-{key[:6]}"}
    )
    project = os.environ.get(f"{settings.report_to.upper()}_PROJECT", "nguni-jax")
    try:
        run = tracker.init(project=project, config=settings.deciding(WEIGHTS, LENGTH), resume="allow", **options)
    except Exception as error:  # Each has errors of its own, for a missing key or no connection.
        raise UserError(f"Could not report to {settings.report_to} ({first_line(error)}).") from error
    try:
        yield lambda step, metrics: run.log(dict(metrics), step=step)
    finally:
        tracker.finish()
