"""Saves a run's checkpoints in the background, and deletes old ones."""

import base64
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from nguni_jax.checkpoints.generation_config import Generation
from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.checkpoints.native import (
    COMMIT_FILE,
    Description,
    by_name,
    checkpoints_in,
    checksums_of,
    contents_of,
    has_optimizer_state,
    is_unfinished,
)
from nguni_jax.checkpoints.pins import is_pinned
from nguni_jax.checkpoints.stored import LoraRecord
from nguni_jax.data.vocabularies import PieceVocabulary, Vocabulary
from nguni_jax.models import architectures
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform import hosts
from nguni_jax.platform.buckets import is_bucket, remove_folder, resolved
from nguni_jax.platform.errors import UserError, first_line


class CheckpointWriter:
    """Saves in the background. Old checkpoints go only once a newer one is whole. Hold the folder's lock."""

    def __init__(
        self,
        folder: Path,
        config: ModelConfig,
        vocabulary: Vocabulary,
        generation: Generation,
        *,
        keep: int | None,
        keep_period: int | None,
        weights_only: Collection[int] = (),
    ) -> None:
        """Takes in `weights_only` the steps whose checkpoints lose just their optimizer state when they grow old."""
        self._weights_only = weights_only
        self._folder = folder
        self._config = config
        self._vocabulary = vocabulary
        self._generation = generation
        self._keep = keep
        self._keep_period = keep_period
        self._pending: Path | None = None
        self._best_step: int | None = None
        handlers = ocp.DefaultCheckpointHandlerRegistry()
        for item in ("weights", "optimizer"):
            # Compression would take most of a save's time, to shrink float32 weights by a fifteenth.
            handlers.add(item, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_compression=False))
        handlers.add("model", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
        self._checkpointer = ocp.AsyncCheckpointer(
            ocp.CompositeCheckpointHandler(handler_registry=handlers),
            # Otherwise a failure to make the folder leaves every writer waiting for it.
            async_options=ocp.options.AsyncOptions(create_directories_asynchronously=False),
        )
        hosts.from_first(lambda: _remove_unfinished(self._folder))

    def save(
        self,
        weights: Any,
        optimizer: Any,
        history: Sequence[RunRecord],
        lora: LoraRecord | None = None,
        ngrams: NgramModel | None = None,
    ) -> None:
        """Returns once the arrays are copied off the devices."""
        hosts.first_then_the_rest(self.wait)  # The first host's tidying must not meet the new checkpoint.
        trees = {"weights": by_name(weights), "optimizer": by_name(optimizer)}
        pieces = self._vocabulary if isinstance(self._vocabulary, PieceVocabulary) else None
        description = Description(
            architecture=architectures.of(self._config).name,
            config=self._config,
            tokenizer_json=pieces.file.text if pieces else None,
            chat_template=pieces.chat_template if pieces else None,
            special_ids=self._vocabulary.special,
            generation=dict(self._generation),
            lora=lora,
            ngrams=base64.b64encode(ngrams.to_bytes()).decode() if ngrams else None,
            history=list(history),
            checksums={item: checksums_of(arrays) for item, arrays in trees.items()},
        )
        self._pending = self._folder / f"checkpoint_{history[-1].step}"
        self._best_step = stopping.best_step if (stopping := history[-1].early_stopping) else None
        items = ocp.args.Composite(
            model=ocp.args.JsonSave(description.model_dump(mode="json")),
            **{item: ocp.args.PyTreeSave(arrays) for item, arrays in trees.items()},
        )
        with self._saving():
            self._checkpointer.save(resolved(self._pending), args=items)

    def poll(self) -> None:
        """Reports a failed save or tidies up after a finished one, without blocking."""
        if self._pending:
            with self._saving():
                self._checkpointer.check_for_errors()
            # A bucket is too slow to ask at every step. There, the next save tidies up.
            if not is_bucket(self._pending) and self._pending.exists():
                self.wait()

    def wait(self) -> None:
        if self._pending:
            with self._saving():
                self._checkpointer.wait_until_finished()
            self._pending = None
            if hosts.is_first():
                self._remove_old()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failed, self._pending = self._pending, None
            if hosts.count() > 1 and "JaxRuntimeError" in repr(error):
                raise  # Another host has died.
            if hosts.count() == 1:  # Other hosts may still be writing.
                _remove_unfinished(self._folder)
            cause = re.search("No space left on device|Disk quota exceeded|File too large", str(error))
            raise UserError(
                f"Could not write {failed}: {cause[0] if cause else first_line(error)}. Earlier checkpoints are "
                "intact. Put that right, and the same command resumes."
            ) from error

    def _remove_old(self) -> None:
        for step, path in list(checkpoints_in(self._folder).items())[: -self._keep if self._keep else 0]:
            is_periodic = self._keep_period and step % self._keep_period == 0
            if step == self._best_step or is_periodic or is_pinned(path) or not has_optimizer_state(path):
                continue
            if step in self._weights_only:
                remove_folder(path / "optimizer")
            else:
                _retire(path)
        _remove_unfinished(self._folder)


def _retire(checkpoint: Path) -> None:
    """Comes before deleting it, since a half-deleted one must not look whole."""
    if is_bucket(checkpoint):
        (checkpoint / COMMIT_FILE).unlink()
    else:
        checkpoint.rename(checkpoint.with_name(f"{checkpoint.name}.deleted-tmp"))


def _remove_unfinished(folder: Path) -> None:
    for path in filter(is_unfinished, contents_of(folder)):
        remove_folder(path)


def remove_checkpoints(folder: Path) -> None:
    """Newest first, so that whatever a kill leaves can be resumed."""
    for path in reversed(checkpoints_in(folder).values()):
        _retire(path)
    _remove_unfinished(folder)
