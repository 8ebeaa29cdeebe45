"""Times what the host does: start-up, preparing a corpus, and making batches.

python -m benchmarks.host [--gigabytes 2]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import T5X, measure
from nguni_jax.catalogue import SPAN_CORRUPTION
from nguni_jax.data.noise import noise_scheme
from nguni_jax.data.unlabelled import UnlabelledExamples
from nguni_jax.data.vocabularies import ByteVocabulary

PREPARE = """
import sys
from nguni_jax.catalogue import SPAN_CORRUPTION
from nguni_jax.data.vocabularies import ByteVocabulary
SPAN_CORRUPTION.with_files({"xh": sys.argv[1]}).prepare(ByteVocabulary())
"""


def write_corpus(path: Path, gigabytes: float) -> None:
    """Random lines of about 100 bytes."""
    alphabet = np.frombuffer(b"\n" + b" " * 11 + b"abcdefghiklmnopstuwxyz" * 4, np.uint8)
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(round(gigabytes * 1000)):
            file.write(random.choice(alphabet, 10**6).data)


def rows_per_second(path: Path, batch_size: int) -> float:
    vocabulary = ByteVocabulary()
    examples = UnlabelledExamples(
        SPAN_CORRUPTION.with_files({"xh": str(path)}),
        vocabulary,
        noise_scheme(vocabulary),
        lengths={"inputs": 1024, "targets": 189},
        batch_size=batch_size,
        seed=0,
        validation_examples=1,
    )
    start, steps = time.perf_counter(), 50_000 // batch_size
    for step in range(steps):
        examples.training_batch(step)
    return steps * batch_size / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gigabytes", type=float, default=2.0, help="of the larger corpus; it needs twice that on disk"
    )
    largest = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGUNI_CACHE_DIR"] = folder
        print(f"t5x --help: {measure([*T5X, '--help'])[0]:.2f} s")
        for cache in "empty", "warm":
            command = [*T5X, "train", "--gin_file=demo.gin", f"--gin.MODEL_DIR={folder}/{cache}"]
            print(f"demo.gin to its first step, {cache} cache: {measure(command, until='step 1/')[0]:.1f} s")
        corpus = Path(folder, "corpus.txt")
        for gigabytes in largest / 10, largest:
            write_corpus(corpus, gigabytes)
            seconds, peak = measure([sys.executable, "-c", PREPARE, str(corpus)])
            print(f"preparing {gigabytes:g} GB: {seconds:.1f} s, {peak:.2f} GB of memory")
        for batch_size in 16, 1024:
            print(f"corrupted rows a second, in batches of {batch_size}: {rows_per_second(corpus, batch_size):,.0f}")


if __name__ == "__main__":
    main()
