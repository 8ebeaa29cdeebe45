"""Times reading, auditing and scoring at the size of the largest datasets, and at ten times that.

python -m benchmarks.datasets
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.host import write_corpus
from benchmarks.measuring import T5X, measure

# SADiLaR NER zu has the most sentences, and NCHLT Genre xh, at about 20 MB, the most text.
SENTENCES, WORDS_IN_A_SENTENCE = 11_000, 18
TEXTS, WORDS_IN_A_TEXT = 4_400, 500


def write_task(folder: Path, kind: str, scale: int) -> list[str]:
    """Random words, with a fifth of the examples as the test split. Gives the task's flags."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("abeiklmnou"), 8)) for _ in range(50_000)])
    suffix, count = (".conll", SENTENCES) if kind == "tagging" else (".csv", TEXTS)
    for split, share in ("train", 0.8), ("test", 0.2):
        with (folder / f"{split}{suffix}").open("w") as file:
            file.write("" if kind == "tagging" else "text,prediction\n")
            for number in range(round(count * scale * share)):
                if kind == "tagging":
                    first, *rest = random.choice(words, WORDS_IN_A_SENTENCE)
                    file.write(f"{first} B-PER\n" + "".join(f"{word} O\n" for word in rest) + "\n")
                else:
                    file.write(f"{' '.join(random.choice(words, WORDS_IN_A_TEXT))},class{number % 3}\n")
    fields = {"kind": kind, "train": folder / f"train{suffix}", "test": folder / f"test{suffix}"}
    fields |= {} if kind == "tagging" else {"target_column": "prediction"}
    return [f"--gin.big/Task.{name}={value}" for name, value in fields.items()]


def main() -> None:
    def report(what: str, *arguments: object) -> None:
        seconds, peak = measure([*T5X, *map(str, arguments)])
        print(f"{what}: {seconds:.1f} s, {peak:.2f} GB", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in "tagging", "classification":
            for scale in 1, 10:
                flags = write_task(folder, kind, scale)
                report(f"{kind} x {scale}, list", "data", "list", "big", *flags)
                report(f"{kind} x {scale}, audit", "data", "audit", "big", *flags)
                report(f"{kind} x {scale}, score", "score", "big", flags[2].partition("=")[2], *flags)
        for gigabytes in 0.02, 0.2:
            write_corpus(folder / "corpus.txt", gigabytes)
            report(f"corpus of {gigabytes} GB, audit", "data", "audit", f"--gin.CORPUS={{'xh': '{folder}/corpus.txt'}}")


if __name__ == "__main__":
    main()
