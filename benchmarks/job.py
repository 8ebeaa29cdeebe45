"""A whole tagging job over several seeds: start-up, compilation, training, validation, saving and the test."""

import csv
import json
import statistics
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import T5X, Measurement, measure, torch_device, torch_update


def ours(options: Namespace, folder: Path) -> Measurement:
    flags = [f"--gin_file={inputs.write_tagging_task(folder)}", "--tasks=tags", f"--seeds={options.seeds}"]
    flags += [f"--gin.EPOCHS={options.epochs}", f"--gin.DTYPE={options.dtype}"]
    seconds, peak = measure([*T5X, "nglueni", options.model, "--out", folder / "sweep", *flags])
    measure([*T5X, "report", folder / "sweep"])
    runs = csv.DictReader((folder / "sweep/report/runs.csv").read_text().splitlines())
    scores = [float(run["score"]) for run in runs if run["metric"] == "accuracy"]
    if len(scores) > options.seeds:
        raise RuntimeError("A run collapsed and was repeated, which the peer would not do.")
    return _measurement(options, seconds, peak, statistics.mean(scores))


def peer(options: Namespace, folder: Path, compiled: bool) -> Measurement:
    seconds, peak = measure([sys.executable, "-m", "benchmarks.job", json.dumps(vars(options)), folder, compiled])
    return _measurement(options, seconds, peak, float((folder / "accuracy").read_text()))


def _measurement(options: Namespace, seconds: float, host_peak: float, accuracy: float) -> Measurement:
    return Measurement(seconds, host_peak if options.is_cpu else None, None, accuracy)


def _one_seed(options: Namespace, folder: Path, compiled: bool, seed: int) -> float:
    """Set up as its Trainer would be, with dynamic padding, SDPA and fused AdamW."""
    import torch
    import transformers

    from nguni_jax.api import load_examples

    splits = {x: load_examples("tags", x, gin_file=f"{folder}/tags.gin") for x in ("train", "validation", "test")}
    labels, device = sorted({tag for example in splits["train"] for tag in example.targets}), torch_device()
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    kind = transformers.AutoModelForTokenClassification
    model = kind.from_pretrained(options.model, num_labels=len(labels), attn_implementation="sdpa").to(device)
    network = torch.compile(model) if compiled else model

    def features(example):
        encoded = tokenizer(list(example.inputs), is_split_into_words=True, truncation=True)
        words = encoded.word_ids()
        firsts = (word if word != before else None for before, word in zip([None, *words], words, strict=False))
        return {**encoded, "labels": [-100 if x is None else labels.index(example.targets[x]) for x in firsts]}

    collate = transformers.DataCollatorForTokenClassification(tokenizer)
    loaders = {
        split: torch.utils.data.DataLoader(list(map(features, examples)), 32, split == "train", collate_fn=collate)
        for split, examples in splits.items()
    }

    def forward(batch):
        with torch.autocast(device, torch.bfloat16, enabled=options.dtype == "bfloat16"):
            return network(**batch.to(device))

    @torch.no_grad()
    def accuracy(split: str) -> float:
        model.eval()
        right = [(forward(x).logits.argmax(-1) == x["labels"])[x["labels"] >= 0] for x in loaders[split]]
        return 100 * torch.cat(right).float().mean().item()

    optimizer, update = torch_update("adamw", model, rate=5e-5)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, options.epochs * len(loaders["train"]))
    for _ in range(options.epochs):
        model.train()
        for batch in loaders["train"]:
            forward(batch).loss.backward()
            update()
            schedule.step()
        accuracy("validation")
    model.save_pretrained(folder / "peer")
    return accuracy("test")


if __name__ == "__main__":
    given, place = Namespace(**json.loads(sys.argv[1])), Path(sys.argv[2])
    scores = [_one_seed(given, place, sys.argv[3] == "True", seed) for seed in range(given.seeds)]
    (place / "accuracy").write_text(str(statistics.mean(scores)))
