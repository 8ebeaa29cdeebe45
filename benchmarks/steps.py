"""Training steps, with dropout, clipping and the optimizer. Both sides get the same weights and examples."""

import contextlib
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import inputs
from benchmarks.measuring import Measurement, peak_gb, timed, torch_device, torch_update

# The task whose recipe is used, the median bytes of its inputs and targets, and their spread.
PAIRS = {
    "t2x": ("t2x_xh", 130, 50, 0.15),
    "headlines": ("masakhanews_headline_xh", 1900, 50, 0.5),
    "lora": ("t2x_xh", 130, 50, 0.15),
    "translation": ("autshumato_en_zu", 150, 140, 0.45),
}
_LORA = {"LORA_RANK": 16, "OPTIMIZER": "adamw", "BATCH_SIZE": 16}

FAMILIES = {"denoising": "byt5", "mlm": "xlmr", "tagging": "xlmr", "lm": "lm", **dict.fromkeys(PAIRS, "byt5")}


def recipe(workload: str, model: str, folder: Path) -> Any:
    """Gives the settings of the workload's preset, on generated data that it writes to `folder`."""
    from nguni_jax.config.gin_files import load_settings
    from nguni_jax.data.own_task import OwnTask

    macros: dict[str, Any] = {"INITIAL_CHECKPOINT_PATH": model, "MODEL_DIR": "unused"}
    files, changes = ["finetune.gin"], {}
    if workload in PAIRS:
        macros["MIXTURE_OR_TASK_NAME"], *lengths = PAIRS[workload]
        inputs.write_pairs(folder / "pairs.jsonl", 2000, *lengths)
        macros |= _LORA if workload == "lora" else {}
        own = {"pairs": OwnTask(kind="text_to_text", train=f"{folder}/pairs.jsonl")}
        changes = {"mixture_or_task_name": "pairs", "own_tasks": own}
    elif workload == "tagging":
        files.append(str(inputs.write_tagging_task(folder)))
        macros["MIXTURE_OR_TASK_NAME"] = "tags"
    else:
        files, macros["CORPUS"] = [f"nguni_{FAMILIES[workload]}.gin"], {"zu": str(inputs.SAMPLE)}
        macros["DROP_TEST_OVERLAP"] = False  # Its test sets would have to be downloaded.
    return load_settings(files, [f"{name} = {value!r}" for name, value in macros.items()]).model_copy(update=changes)


def _job(options: Namespace, folder: Path) -> Any:
    from nguni_jax.platform import gpu_memory

    gpu_memory.claim(is_shared=False)

    from nguni_jax.jobs.job import plan_job

    on_cpu = {
        "denoising": {"batch_size": 2, "optimizer": "adafactor"},
        "mlm": {"batch_size": 4},
        "lm": {"batch_size": 1},
    }
    changes = (on_cpu if options.is_cpu else {"denoising": {"batch_size": 64}, "lm": {"batch_size": 32}}).get(
        options.workload, {}
    )
    settings = recipe(options.workload, options.model, folder).model_copy(update=changes | {"dtype": options.dtype})
    return plan_job(settings, folder)


def _trainers(job: Any) -> tuple[Any, Any]:
    """Fits the job's trainer, and gives it with a float32 copy."""
    from nguni_jax.training.fitting import fit_trainer

    largest = job.curriculum.batches.largest_batch()
    trainer = fit_trainer(job.network, job.curriculum.objective, job.settings, largest, flops=job.flops)
    # Random weights give nearly the same loss whatever is computed, so it takes float32 to compare the sides.
    return trainer, trainer.computing(dtype="float32")


def _one_of_each_shape(batches: list[dict]) -> list[int]:
    return list({tuple(x.shape for x in batch.values()): step for step, batch in enumerate(batches)}.values())


def compile_ahead(options: Namespace, folder: Path) -> float:
    """Fills the compilation cache with the workload's steps, and gives the seconds that took."""
    job = _job(options, folder)

    from nguni_jax.platform import devices

    def compile_all() -> None:
        trainer, batches = _trainers(job)[0], list(map(job.curriculum.batches.training_batch, range(options.steps)))
        for step in _one_of_each_shape(batches):
            trainer.lower(batches[step]).compile()

    devices.keep_compiled_programs()
    return timed(compile_all)[0]


def _examples(batch: dict) -> list[tuple[list[int], list[int]]]:
    """Unpacked, as inputs and labels for Transformers."""
    found = []
    for row in (dict(zip(batch, arrays, strict=True)) for arrays in zip(*batch.values(), strict=True)):
        if "picks" in row:
            labels = dict(zip(row["picks"].tolist(), row["labels"].tolist(), strict=True))
            found.append((row["tokens"].tolist(), [labels.get(n, -100) for n in range(len(row["tokens"]))]))
            continue
        if "tokens" in row:
            found.append((row["tokens"].tolist(), np.where(row["weights"], row["labels"], -100).tolist()))
            continue
        sides = [
            (row[f"{x}_tokens"], row.get(f"{x[:7]}_segment_ids", row[f"{x}_tokens"] > 0))
            for x in ("encoder_input", "decoder_target")
        ]
        found += [tuple(ids[numbers == n].tolist() for ids, numbers in sides) for n in range(1, sides[0][1].max() + 1)]
    return found


def ours(options: Namespace, folder: Path) -> Measurement:
    job = _job(options, folder)

    from nguni_jax.jobs import summary
    from nguni_jax.platform import devices

    devices.keep_compiled_programs()
    curriculum, steps = job.curriculum, range(options.steps)
    batches = list(map(curriculum.batches.training_batch, steps))
    sample = {name: x[:1] for name, x in batches[0].items()}
    (folder / "steps.json").write_text(json.dumps([job.settings.optimizer, *map(_examples, [sample, *batches])]))
    fitting, (trainer, exact) = timed(_trainers, job)
    summary.show_layout(trainer, len(next(iter(batches[0].values()))))
    # Read apart from the state, in which LoRA rounds the frozen weights to the compute type.
    loss = exact.validation_loss(exact.put_weights(job.initial_weights(job.initial, seed=0)), sample, 1)
    state = trainer.state_from(job.initial_weights(job.initial, seed=0))

    def train(steps: Any) -> None:
        nonlocal state
        for step in steps:
            state, metrics = trainer.step(state, trainer.put(curriculum.batches.training_batch(step), 0, step), 1e-5)
        float(metrics.loss)

    one_of_each_shape = _one_of_each_shape(batches)
    warming = timed(train, one_of_each_shape)[0]
    seconds = timed(train, steps)[0] / len(steps)
    flops = sum(map(job.step_flops, batches)) / len(steps)
    return Measurement(seconds, peak_gb(), fitting + max(0, warming - seconds * len(one_of_each_shape)), loss, flops)


def _compiled(model: Any, is_cpu: bool) -> Any:
    """On a GPU it compiles a layer once for all that are like it, as PyTorch advises for models of this depth."""
    import torch
    from transformers.modeling_layers import GradientCheckpointingLayer

    if is_cpu:
        return torch.compile(model)
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.compile()
    model.lm_head.compile()
    return model


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    """As its Trainer drives it, with dynamic padding and SDPA. It accumulates gradients if a step does not fit."""
    import torch
    import transformers

    device, (optimizer, sample, *steps) = torch_device(), json.loads((folder / "steps.json").read_text())
    kind = getattr(
        transformers, "AutoModelFor" + {"mlm": "MaskedLM", "lm": "CausalLM"}.get(options.workload, "Seq2SeqLM")
    )
    model = kind.from_pretrained(options.model, use_cache=False, attn_implementation="sdpa").to(device)
    if options.workload == "lora":
        import peft

        rank = _LORA["LORA_RANK"]
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
        model.eval()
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
            if (
                options.workload == "lm"
            ):  # Its positions keep the documents apart. Each begins after a token with no label.
                places = torch.arange(ids.shape[1])
                features |= {
                    "shift_labels": labels,
                    "position_ids": places - (places * (labels < 0).roll(1, 1)).cummax(1)[0],
                }
            with torch.autocast(device, torch.bfloat16, enabled=model.training and options.dtype == "bfloat16"):
                loss = network(**{name: x.to(device) for name, x in features.items()}).loss
            yield loss * int((labels >= 0).sum()) / total

    def train(network: Any, steps: list, rows: int) -> None:
        for examples in steps:
            for loss in losses(network, examples, rows):
                loss.backward()
            update()
        loss.item()

    varied = steps if options.workload in PAIRS else steps[:1]

    def rows_that_fit() -> int:
        rows = len(steps[0])
        if options.is_cpu:  # It raises no error when it runs out, and gains nothing from more tokens at once.
            return max(1, min(rows, 3072 // max(len(ids) for examples in steps for ids, _ in examples)))
        while rows:
            with contextlib.suppress(torch.OutOfMemoryError):
                train(model, [steps[0], *varied], rows)  # The optimizer's state is there only from the second.
                if device == "cuda":
                    torch.cuda.reset_peak_memory_stats()
                return rows
            model.zero_grad()
            rows //= 2
        raise RuntimeError("Transformers does not fit on this device.")

    with torch.no_grad():
        first_loss = float(sum(losses(model, sample, len(sample))))
    model.train()
    rows, network = rows_that_fit(), _compiled(model, options.is_cpu) if compiled else model
    # A second shape makes it compile again, for all shapes.
    warm_up = varied if compiled else steps[:1]
    warming = timed(train, network, warm_up, rows)[0]
    seconds = timed(train, network, steps, rows)[0] / len(steps)
    return Measurement(seconds, peak_gb(), warming - seconds * len(warm_up) if compiled else None, first_loss)
