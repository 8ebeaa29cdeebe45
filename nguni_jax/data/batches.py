"""What the trainer takes: rows of token ids, under the feature names of SeqIO's converters."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

import numpy as np

from nguni_jax.data.vocabularies import PAD_ID

Lengths = TypeVar("Lengths", int, np.ndarray)

Batch = dict[str, np.ndarray]
"""Arrays whose first axis is the row. A row of zeros is padding, and adds nothing to any loss."""


class Batches(Protocol):
    """The steps of a run."""

    @property
    def per_epoch(self) -> int:
        """In the units of BATCH_SIZE."""

    def training_batch(self, step: int) -> Batch:
        """The examples of the update that follows `step` updates: a pure function of the step."""

    def largest_batch(self) -> Batch:
        """What the devices must have room for: in shape, the largest of all but the rarest steps."""


def text_to_text_batch(inputs: np.ndarray, targets: np.ndarray) -> Batch:
    """One example to a row. Segment ids, and so attention masks, are there only if an input is padded."""
    batch = {
        "encoder_input_tokens": inputs,
        "decoder_input_tokens": np.pad(targets[:, :-1], ((0, 0), (1, 0))),
        "decoder_target_tokens": targets,
        "decoder_loss_weights": (targets != PAD_ID).astype(np.int32),
    }
    if (inputs[:, -1] == PAD_ID).any():
        batch["encoder_segment_ids"] = (inputs != PAD_ID).astype(np.int32)
        batch["decoder_segment_ids"] = batch["decoder_loss_weights"]
    return batch


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def pad_rows(batch: Batch, rows: int) -> Batch:
    return {name: np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1)) for name, x in batch.items()}


def round_up(lengths: Lengths, multiple: int) -> Lengths:
    return -(-lengths // multiple) * multiple


def power_of_two_from(n: float) -> int:
    return 1 << max(0, int(np.ceil(n)) - 1).bit_length()


def power_of_two_within(n: float) -> int:
    return 1 << max(1, int(n)).bit_length() - 1


def in_parts(batch: Batch, rows: int) -> Iterator[Batch]:
    """Of exactly `rows` each, the last one padded."""
    for start in range(0, row_count(batch), rows):
        yield pad_rows({name: x[start : start + rows] for name, x in batch.items()}, rows)
