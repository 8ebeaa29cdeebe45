"""Times a whole tagging job beside Transformers: start-up, compilation, training, validation, saving and the test.

    python -m benchmarks.finetuning [--epochs 1] [--synthetic]

Ours is `t5x train` and `t5x eval` with an empty cache. The peer is set up as its Trainer would be, with dynamic
padding, SDPA and fused AdamW. Both follow the paper's recipe.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import T5X, alone, measure
from benchmarks.random_xlmr import SYLLABLES, write_random_xlmr

_SPLITS = {"train": 752, "validation": 150, "test": 601}  # As in MasakhaPOS.


def write_synthetic_task(folder: Path) -> Path:
    """Sentences about as long, and as uneven, as MasakhaPOS's. A word's tag follows from its first syllable."""
    random, lines = np.random.default_rng(0), ["synthetic/Task.kind = 'tagging'"]
    for split, count in _SPLITS.items():
        with (folder / f"{split}.conll").open("w") as file:
            for length in random.gamma(5, 3.5, count).clip(2, 50).astype(int):
                words = [random.integers(len(SYLLABLES), size=random.integers(1, 5)) for _ in range(length)]
                file.writelines([*(f"{''.join(SYLLABLES[i] for i in x)} T{x[0] % 17}\n" for x in words), "\n"])
        lines.append(f"synthetic/Task.{split} = '{folder}/{split}.conll'")
    (folder / "task.gin").write_text("\n".join(lines))
    return folder / "task.gin"


def peer(options: argparse.Namespace, folder: Path) -> None:
    import torch
    import transformers

    from nguni_jax.api import load_examples

    splits = {split: load_examples(options.task, split, gin_file=options.gin_file) for split in _SPLITS}
    labels = sorted({tag for examples in splits.values() for example in examples for tag in example.targets})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        options.model, num_labels=len(labels), attn_implementation="sdpa"
    ).to(device)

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
            return model(**batch.to(device))

    @torch.no_grad()
    def accuracy(split: str) -> float:
        model.eval()
        right = [(forward(x).logits.argmax(-1) == x["labels"])[x["labels"] >= 0] for x in loaders[split]]
        return 100 * torch.cat(right).float().mean().item()

    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, options.epochs * len(loaders["train"]))
    for _ in range(options.epochs):
        model.train()
        for batch in loaders["train"]:
            forward(batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(), schedule.step(), optimizer.zero_grad()
        accuracy("validation")
    model.save_pretrained(folder / "peer")
    (folder / "peer.json").write_text(json.dumps({"accuracy": accuracy("test")}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=["base", "large"], default="base")
    parser.add_argument("--task", default="masakhapos_xh", help="a tagging task with all three splits")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--synthetic", action="store_true", help="random weights and a generated task: no network")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return peer(argparse.Namespace(**json.loads(Path(options.peer).read_text())), Path(options.peer).parent)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["NGUNI_CACHE_DIR"] = name
        options.model, options.gin_file = f"FacebookAI/xlm-roberta-{options.size}", None
        if options.synthetic:
            alone(write_random_xlmr, options.size, folder / "model")
            options.model, options.task, options.gin_file = (
                f"{name}/model",
                "synthetic",
                str(write_synthetic_task(folder)),
            )
        macros = {
            "MIXTURE_OR_TASK_NAME": options.task,
            "INITIAL_CHECKPOINT_PATH": options.model,
            "EPOCHS": options.epochs,
        }
        macros |= {"DTYPE": options.dtype, "MODEL_DIR": folder / "run"}
        flags = [f"--gin_file={x}" for x in ("finetune.gin", options.gin_file) if x]
        flags += [f"--gin.{macro}={value}" for macro, value in macros.items()]
        seconds, peaks = zip(*(measure([*T5X, command, *flags]) for command in ("train", "eval")), strict=True)
        (folder / "options.json").write_text(json.dumps(vars(options)))
        results = {
            "nguni-jax": (sum(seconds), max(peaks), folder / f"run/eval/inference_eval/{options.task}-metrics.jsonl"),
            "Transformers": (
                *measure([sys.executable, "-m", "benchmarks.finetuning", f"--peer={folder}/options.json"]),
                folder / "peer.json",
            ),
        }
        print(f"XLM-R-{options.size} on {options.task}, {options.epochs} epochs, {options.dtype}\n")
        print("| | Seconds | Our speed-up | Peak host GB | Test accuracy |\n|---|---|---|---|---|")
        for side, (total, peak, scores) in results.items():
            accuracy = json.loads(scores.read_text())["accuracy"]
            print(f"| {side} | {total:.0f} | {total / sum(seconds):.2f}x | {peak:.1f} | {accuracy:.1f} |")


if __name__ == "__main__":
    main()
