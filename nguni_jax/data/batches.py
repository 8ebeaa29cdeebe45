"""Defines the trainer's batches: rows of token ids, under the feature names of SeqIO's converters."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

NO_TOKEN = -1
"""Pads sequences of ids, since any id may be a real token in some vocabulary."""


Batch = dict[str, np.ndarray]
"""Arrays whose first axis is the row. A row of zeros is padding, and adds nothing to any loss."""


class Batches(Protocol):
    """The steps of a run."""

    @property
    def per_epoch(self) -> int:
        """The size of an epoch, in the units that BATCH_SIZE counts."""

    def training_batch(self, step: int) -> Batch:
        """Gives the examples of the update that follows `step` updates, as a pure function of the step."""

    def largest_batch(self) -> Batch:
        """Gives a batch that the devices must have room for. In shape it is the largest of all but the rarest steps."""


def text_to_text_batch(inputs: np.ndarray, targets: np.ndarray, start_id: int) -> Batch:
    """Puts one example in each row. There are segment ids, and so attention masks, only if an input is padded."""
    batch = {
        "encoder_input_tokens": np.maximum(inputs, 0),
        "decoder_input_tokens": np.pad(np.maximum(targets[:, :-1], 0), ((0, 0), (1, 0)), constant_values=start_id),
        "decoder_target_tokens": np.maximum(targets, 0),
        "decoder_loss_weights": (targets != NO_TOKEN).astype(np.int32),
    }
    if (inputs[:, -1] == NO_TOKEN).any():
        batch["encoder_segment_ids"] = (inputs != NO_TOKEN).astype(np.int32)
        batch["decoder_segment_ids"] = batch["decoder_loss_weights"]
    return batch


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def pad_rows(batch: Batch, rows: int) -> Batch:
    return {name: np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1)) for name, x in batch.items()}


def among_empty_rows(batch: Batch, places: np.ndarray, rows: int) -> Batch:
    """Puts the batch's rows at `places` among `rows` rows of padding."""
    spread = {name: np.zeros((rows, *x.shape[1:]), x.dtype) for name, x in batch.items()}
    for name, x in batch.items():
        spread[name][places] = x
    return spread


def round_up[Lengths: (int, np.ndarray)](lengths: Lengths, multiple: int) -> Lengths:
    return -(-lengths // multiple) * multiple


def power_of_two_from(n: float) -> int:
    return 1 << max(0, int(np.ceil(n)) - 1).bit_length()


def power_of_two_within(n: float) -> int:
    return 1 << max(1, int(n)).bit_length() - 1


def in_parts(batch: Batch, rows: int) -> Iterator[Batch]:
    """Splits a batch into parts of exactly `rows` rows each, and pads the last."""
    for start in range(0, row_count(batch), rows):
        yield pad_rows({name: x[start : start + rows] for name, x in batch.items()}, rows)
