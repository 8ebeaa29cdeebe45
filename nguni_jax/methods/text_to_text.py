"""Trains a model to write targets from inputs, on one task or several. The test splits play no part in it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from nguni_jax.checkpoints.generation_config import Generation, only_ids
from nguni_jax.checkpoints.history import TaskRecord
from nguni_jax.config.languages import language_token
from nguni_jax.data.batches import Batch, row_count
from nguni_jax.data.packing import pack, row_length_for
from nguni_jax.data.pairs import Frame, PackedPairs, Pairs, encode_pairs
from nguni_jax.data.sampling import order_of
from nguni_jax.data.supervised import PackedExamples
from nguni_jax.data.task import Task
from nguni_jax.data.unknown_tokens import UnknownShare
from nguni_jax.inference.framing import direction_of, frame_for, needs_languages
from nguni_jax.methods.method import (
    Curriculum,
    Start,
    TrainingSet,
    Validation,
    describe_mixture,
    validation_by_name,
)
from nguni_jax.methods.text_validation import TextValidator
from nguni_jax.platform import console, devices
from nguni_jax.platform.errors import UserError
from nguni_jax.training.objectives import NextToken, TextToText


def text_to_text(start: Start, tasks: Sequence[Task]) -> Curriculum:
    settings, lengths = start.settings, start.settings.task_feature_lengths
    if "targets" not in lengths or min(lengths.values()) < 2:
        raise UserError(
            f"{settings.mixture_or_task_name} needs TASK_FEATURE_LENGTHS of at least 2 for 'inputs' and for 'targets'."
        )
    is_decoder = "causal_lm" in start.config.possible_heads
    config = start.config.with_head("causal_lm" if is_decoder else "generation")
    start = dataclasses.replace(start, config=config)
    if is_decoder and sum(lengths.values()) > config.usable_length:
        raise UserError(
            f"The model holds {config.usable_length:,} tokens, and TASK_FEATURE_LENGTHS add up to more. Lower them."
        )
    for task in tasks:  # Before any is read, which may take a minute.
        task.fetch("train")
    validated = [task for task in tasks if "validation" in task.splits and settings.eval_period]
    frames = {task.name: frame_for(config, start.vocabulary, task) for task in tasks}
    start = dataclasses.replace(start, generation=_generation_after(start, list(frames.values())))
    validation = {x.name: encode_pairs(x, "validation", start.vocabulary, lengths, frames[x.name]) for x in validated}
    # If the run keeps its best step, the validation sets also decide the weights.
    data = PairSet(start, tasks, frames, list(validation.values()) if settings.keeps_best else [])
    rows = {name: _packed_for_decoder(x) if is_decoder else x.pack_all() for name, x in validation.items()}
    return Curriculum(
        config=config,
        objective=(NextToken if is_decoder else TextToText)(settings.z_loss, settings.label_smoothing),
        data=data,
        validator=TextValidator(start, tasks, rows, row_count(data.batches.largest_batch())),
        generation=start.generation,
    )


def _packed_for_decoder(pairs: Pairs) -> Batch:
    segments = [segment for index in range(len(pairs)) for segment in pairs.segments(index)]
    return pack(segments, row_length_for(pairs.longest_segment))[0]


def _generation_after(start: Start, frames: Sequence[Frame]) -> Generation:
    """Drops a decoder's settings, which were chosen for chat, and has a translator of one target begin with that."""
    if start.config.head == "causal_lm":
        return only_ids(start.generation)
    if not needs_languages(start.config):
        return start.generation
    others = {name: value for name, value in start.generation.items() if name != "forced_bos_token_id"}
    (target, *more) = {frame.target_opening[0] for frame in frames}
    return others if more else others | {"forced_bos_token_id": target}


def _record_of_frames(start: Start, tasks: Sequence[Task], frames: Mapping[str, Frame]) -> dict[str, Any]:
    if not needs_languages(start.config):
        return {"separator": frames[tasks[0].name].separator}
    tokens = (tuple(language_token(x, start.vocabulary)[0] for x in direction_of(task)) for task in tasks)
    return {"prefixes": [], "directions": list(dict.fromkeys(tokens))}


class PairSet(TrainingSet):
    def __init__(
        self, start: Start, tasks: Sequence[Task], frames: Mapping[str, Frame], also_deciding: Sequence[Pairs]
    ) -> None:
        settings = self._settings = start.settings
        self._tasks, self._framing = tasks, _record_of_frames(start, tasks, frames)
        lengths = settings.task_feature_lengths
        parts = [encode_pairs(task, "train", start.vocabulary, lengths, frames[task.name]) for task in tasks]
        self._train, self._sizes = Pairs.joined(parts), list(map(len, parts))
        self._digest = "-".join(pairs.digest() for pairs in [self._train, *also_deciding])
        order = order_of(
            self._sizes, settings.sampling_alpha, batch_size=settings.batch_size, seed=settings.random_seed
        )
        if start.config.head == "causal_lm":
            self.batches = PackedExamples(self._train, order, compiles_quickly=devices.on_cpu())
        else:
            self.batches = PackedPairs(self._train, order)
        self.unknown_shares = {
            "the training inputs": UnknownShare.of(self._train.inputs.tokens, start.vocabulary),
            "the training targets": UnknownShare.of(self._train.targets.tokens, start.vocabulary),
        }

    def record(self, first_step: int, step: int, validation: Validation) -> dict[str, Any]:
        name = self._settings.mixture_or_task_name
        scores = validation_by_name(validation, name)
        facts = {"digest": self._digest, "examples": len(self._train), "validation": scores, **self._framing}
        return {"task": TaskRecord.of(name, self._tasks, **facts)}

    def show(self, first_step: int, last_step: int) -> None:
        settings, steps, count = self._settings, last_step - first_step, len(self._train)
        members = describe_mixture(self._tasks, self._sizes, settings.sampling_alpha)
        console.say(f"Task: {settings.mixture_or_task_name}{members}, with {count:,} pairs")
        epochs = steps * settings.batch_size / count
        console.say(f"Steps: {steps:,} of {settings.batch_size:,} pairs ({epochs:.3g} epochs)")
        sides = zip(("inputs", "targets"), (self._train.inputs, self._train.targets), strict=True)
        for side, texts in sides:
            if texts.cut:
                length = texts.lengths.max()
                console.say(f"{texts.cut:,} training {side} ({texts.cut / count:.1%}) are cut to {length} tokens.")
