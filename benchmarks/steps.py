"""Training steps, with dropout, clipping and the optimizer. Both sides get the same weights and examples."""

import contextlib
import dataclasses
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks import inputs
from benchmarks.measuring import Measurement, peak_gb, timed, torch_device, torch_update

# The task whose recipe is used, the median bytes of its inputs and targets, and their spread.
PAIRS = {
    "t2x": ("t2x_xh", 130, 50, 0.15),
    "headlines": ("masakhanews_headline_xh", 1900, 50, 0.5),
    "translation": ("autshumato_en_zu", 150, 140, 0.45),
}


def _settings(options: Namespace, folder: Path) -> Any:
    from nguni_jax.data.own_task import OwnTask
    from nguni_jax.gin_files import load_settings

    macros = {"INITIAL_CHECKPOINT_PATH": options.model, "MODEL_DIR": "unused", "DTYPE": options.dtype}
    if options.workload in PAIRS:
        task, *lengths = PAIRS[options.workload]
        inputs.write_pairs(folder / "pairs.jsonl", 2000, *lengths)
        preset, macros["MIXTURE_OR_TASK_NAME"] = "finetune.gin", task
        own = {"pairs": OwnTask(kind="text_to_text", train=f"{folder}/pairs.jsonl")}
        changes = {"mixture_or_task_name": "pairs", "own_tasks": own}
    else:
        is_byt5 = options.workload == "denoising"
        preset, macros["CORPUS"] = "nguni_byt5.gin" if is_byt5 else "nguni_xlmr.gin", {"zu": str(inputs.SAMPLE)}
        on_cpu = {"batch_size": 2, "optimizer": "adafactor"} if is_byt5 else {"batch_size": 4}
        changes = on_cpu if options.is_cpu else {"batch_size": 64 if is_byt5 else 80}
    return load_settings([preset], [f"{name} = {value!r}" for name, value in macros.items()]).model_copy(update=changes)


def _examples(batch: dict) -> list[tuple[list[int], list[int]]]:
    """Unpacked, as inputs and labels for Transformers."""
    found = []
    for row in (dict(zip(batch, arrays, strict=True)) for arrays in zip(*batch.values(), strict=True)):
        if "picks" in row:
            labels = dict(zip(row["picks"].tolist(), row["labels"].tolist(), strict=True))
            found.append((row["tokens"].tolist(), [labels.get(n, -100) for n in range(len(row["tokens"]))]))
            continue
        sides = [
            (row[f"{x}_tokens"], row.get(f"{x[:7]}_segment_ids", row[f"{x}_tokens"] > 0))
            for x in ("encoder_input", "decoder_target")
        ]
        found += [tuple(ids[numbers == n].tolist() for ids, numbers in sides) for n in range(1, sides[0][1].max() + 1)]
    return found


def ours(options: Namespace, folder: Path) -> Measurement:
    from nguni_jax import gpu_memory

    gpu_memory.claim(is_shared=False)

    from nguni_jax.training.fitting import fit_trainer
    from nguni_jax.training.job import plan_job

    settings = _settings(options, folder)
    job = plan_job(settings, folder)
    curriculum, steps = job.curriculum, range(options.steps)
    batches = list(map(curriculum.batches.training_batch, steps))
    sample = {name: x[:1] for name, x in batches[0].items()}
    (folder / "steps.json").write_text(json.dumps([settings.optimizer, *map(_examples, [sample, *batches])]))
    fitting, trainer = timed(
        fit_trainer, job.network, curriculum.objective, settings, curriculum.batches.largest_batch()
    )
    state = trainer.state_from(job.initial.read_weights())
    # Random weights give nearly the same loss whatever is computed, so it takes float32 to tell.
    exact = dataclasses.replace(trainer, compute=dataclasses.replace(trainer.compute, dtype="float32"))
    loss = exact.validation_loss(state.weights, sample, 1)

    def train(steps: Any) -> None:
        nonlocal state
        for step in steps:
            state, metrics = trainer.step(state, trainer.put(curriculum.batches.training_batch(step), 0, step), 1e-5)
        float(metrics.loss)

    one_of_each_shape = {tuple(x.shape for x in batch.values()): step for step, batch in enumerate(batches)}.values()
    warming = timed(train, one_of_each_shape)[0]
    seconds = timed(train, steps)[0] / len(steps)
    flops = sum(curriculum.objective.work(curriculum.config, batch).flops for batch in batches) / len(steps)
    return Measurement(seconds, peak_gb(), fitting + max(0, warming - seconds * len(one_of_each_shape)), loss, flops)


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    """As its Trainer drives it, with dynamic padding and SDPA. It accumulates gradients if a step does not fit."""
    import torch
    import transformers

    device, (optimizer, sample, *steps) = torch_device(), json.loads((folder / "steps.json").read_text())
    kind = transformers.AutoModelForMaskedLM if options.workload == "mlm" else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(options.model, use_cache=False, attn_implementation="sdpa").to(device)
    update = torch_update(optimizer, model)[1]

    def losses(network: Any, examples: list, rows: int) -> Any:
        total = sum(label >= 0 for _, labels in examples for label in labels)
        for start in range(0, len(examples), rows):
            ids, labels = (
                torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, side)), True, -100)
                for side in zip(*examples[start : start + rows], strict=True)
            )
            features = {"input_ids": ids.clamp(min=0), "labels": labels}
            features |= {"attention_mask": ids >= 0} if ids.min() < 0 else {}
            with torch.autocast(device, torch.bfloat16, enabled=model.training and options.dtype == "bfloat16"):
                loss = network(**{name: x.to(device) for name, x in features.items()}).loss
            yield loss * int((labels >= 0).sum()) / total

    def train(network: Any, steps: list, rows: int) -> None:
        for examples in steps:
            for loss in losses(network, examples, rows):
                loss.backward()
            update()
        loss.item()

    def rows_that_fit() -> int:
        rows = len(steps[0])
        if options.is_cpu:  # It raises no error when it runs out, and gains nothing from more tokens at once.
            return max(1, min(rows, 3072 // max(len(ids) for examples in steps for ids, _ in examples)))
        while rows:
            with contextlib.suppress(torch.OutOfMemoryError):
                train(model, [steps[0], *steps], rows)  # The optimizer's state is there only from the second.
                torch.cuda.reset_peak_memory_stats()
                return rows
            model.zero_grad()
            rows //= 2
        raise RuntimeError("Transformers does not fit on this device.")

    with torch.no_grad():
        first_loss = float(sum(losses(model, sample, len(sample))))
    model.train()
    rows, network = rows_that_fit(), torch.compile(model) if compiled else model
    # A second shape makes it compile again, for all shapes.
    warm_up = steps if compiled and options.workload in PAIRS else steps[:1]
    warming = timed(train, network, warm_up, rows)[0]
    seconds = timed(train, network, steps, rows)[0] / len(steps)
    return Measurement(seconds, peak_gb(), warming - seconds * len(warm_up) if compiled else None, first_loss)
