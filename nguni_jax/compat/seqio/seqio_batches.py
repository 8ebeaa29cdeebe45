"""Builds the batches of a run on SeqIO tasks, whose preprocessors run in TensorFlow, afresh each epoch."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import seqio

from nguni_jax.compat.seqio import finding, rows
from nguni_jax.config.settings import Settings
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.platform.errors import UserError
from nguni_jax.platform.storage import fingerprint

_REMEMBERED_STEPS = 8  # More than the loop prefetches.


class SeqioBatches:
    def __init__(self, settings: Settings, tasks: Mapping[str, seqio.Task], rates: Mapping[str, float]) -> None:
        """Sets up the batches of a run that trains on the tasks named in `rates`."""
        self._settings, self._tasks, self._rates = settings, tasks, rates
        self.shape = np.array([settings.task_feature_lengths[name] for name in ("inputs", "targets")])
        self.positions: dict[int, list[rows.Position]] = {}
        """Where each task's reader stands before some recent steps."""
        self._mixture: rows.Mixture | None = None
        self._next_step = 0

    def read(self, name: str, split: str, seed: int = 42, **options: Any) -> Iterator[rows.Example]:
        lengths = dict(self._settings.task_feature_lengths)
        return finding.examples(self._tasks[name], self._settings, split, lengths, seed=seed, **options)

    def _read_epoch(self, name: str, epoch: int, skip: int) -> Iterator[rows.Example]:
        settings = self._settings
        run_seed = settings.random_seed if settings.data_seed is None else settings.data_seed
        seed = int(fingerprint(run_seed, name, epoch), 16) % 2**30
        return self.read(name, settings.train_split, seed, shuffle=settings.shuffle_train_examples, skip=skip)

    def batched(self, examples: Iterator[rows.Example]) -> Iterator[Batch]:
        source = rows.Peeking(examples)
        while batch := rows.next_batch(source, self._settings.batch_size, self.shape, pack=self._settings.pack):
            yield batch

    @functools.cached_property
    def per_epoch(self) -> int:
        return sum(row_count(batch) for name in self._rates for batch in self.batched(self._read_epoch(name, 0, 0)))

    def training_batch(self, step: int) -> Batch:
        """Gives a step's batch. A step out of turn is slow, since it reads on from the nearest known position."""
        if self._mixture is None or step != self._next_step:
            self._next_step = max((known for known in self.positions if known <= step), default=0)
            readers: dict[str, rows.EpochReader] = {x: functools.partial(self._read_epoch, x) for x in self._rates}
            positions = self.positions.get(self._next_step, [(0, 0, 0)] * len(readers))
            self._mixture = rows.Mixture(readers, list(self._rates.values()), positions)
        while True:
            batch = rows.next_batch(self._mixture, self._settings.batch_size, self.shape, pack=self._settings.pack)
            self._next_step += 1
            self.positions[self._next_step] = list(self._mixture.positions)
            self.positions.pop(self._next_step - _REMEMBERED_STEPS, None)
            if batch and self._next_step > step:
                return batch

    def largest_batch(self) -> Batch:
        first = next(self.batched(self.read(next(iter(self._rates)), self._settings.train_split)), None)
        if first is None:
            raise UserError(f"{self._settings.mixture_or_task_name} gives no examples to train on.")
        return {name: np.resize(x, (self._settings.batch_size, x.shape[1])) for name, x in first.items()}
