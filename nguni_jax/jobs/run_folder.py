"""Claims MODEL_DIR for one run."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from nguni_jax.checkpoints.native import step_of
from nguni_jax.platform import hosts
from nguni_jax.platform.buckets import is_bucket
from nguni_jax.platform.errors import UserError, require_format
from nguni_jax.platform.storage import exclusively, replace_text

FORMAT_VERSION = 1

_OUTPUTS = ("config.gin", "metrics.jsonl", "train", "training_eval")


def require_ours(folder: Path) -> None:
    """A folder that is new, or that holds no outputs, will do too."""
    marker = folder / "run.json"
    if marker.exists():
        try:
            require_format(json.loads(marker.read_bytes())["format_version"], FORMAT_VERSION, folder)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{marker} is damaged or is another program's. Choose another MODEL_DIR.") from error
    elif folder.is_dir():
        for path in sorted(folder.iterdir()):
            if path.name in _OUTPUTS or step_of(path) is not None:
                raise UserError(
                    f"{folder} is not one of our run folders, and it holds {path.name}. Choose another MODEL_DIR. "
                    "To go on from a run of T5X's, give its folder as INITIAL_CHECKPOINT_PATH."
                )


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    with hosts.only_on_first(_claim(folder)):
        if not all(hosts.gather((folder / "run.json").exists())):
            raise UserError(
                f"Some hosts cannot see {folder}. MODEL_DIR must be in a bucket or on a disk that all share."
            )
        yield


@contextlib.contextmanager
def _claim(folder: Path) -> Iterator[None]:
    """Holds the folder's lock. A bucket has none."""
    require_ours(folder)
    marker = folder / "run.json"
    refusal = f"Another run is writing to {folder}. Stop it, or choose another MODEL_DIR."
    with contextlib.nullcontext() if is_bucket(folder) else exclusively(folder / ".lock", refusal):
        if not marker.exists():
            replace_text(marker, json.dumps({"format_version": FORMAT_VERSION}) + "\n")
        yield
