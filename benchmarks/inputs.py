"""Models at full size with random weights, and generated data, so that no benchmark needs a network."""

import json
import string
from pathlib import Path
from typing import Any

import numpy as np

SAMPLE = Path(__file__).parents[1] / "nguni_jax/catalogue/model_written_sample/zu.txt"

_SYLLABLES = [x + y for x in "bdfghklmnpstwyz" for y in "aeiou"]
_TINY_BYT5 = {
    "emb_dim": 32,
    "mlp_dim": 48,
    "num_heads": 2,
    "head_dim": 8,
    "num_encoder_layers": 1,
    "num_decoder_layers": 1,
}
_XLMR_SIZES = {"tiny": (32, 2, 1), "base": (768, 12, 12), "large": (1024, 16, 24)}
_XLMR_VOCABULARY = 250_002
# SmolLM2-135M, and Qwen3 at 0.6B, 4B and 8B.
_DECODER_FIELDS = (
    "family",
    "vocab_size",
    "emb_dim",
    "mlp_dim",
    "num_layers",
    "num_heads",
    "num_key_heads",
    "head_dim",
    "is_tied",
)
_DECODER_SIZES = {
    "tiny": ("llama", 512, 32, 48, 1, 2, 1, 8, True),
    "small": ("llama", 49_152, 576, 1536, 30, 9, 3, 64, True),
    "large": ("qwen3", 151_936, 1024, 3072, 28, 16, 8, 128, True),
    "4b": ("qwen3", 151_936, 2560, 9728, 36, 32, 8, 128, True),
    "8b": ("qwen3", 151_936, 4096, 12_288, 36, 32, 8, 128, False),
}
TOPICS = ("science/technology", "travel", "politics", "sports", "health", "entertainment", "geography")


def _decoder(size: str) -> tuple:
    """Its pieces are bytes, syllables and the words of TOPICS, as many for a word as SmolLM2 has, and then filler."""
    import tokenizers

    from nguni_jax.models.llama.config import LlamaConfig
    from nguni_jax.models.llama.hugging_face import LlamaFormat
    from nguni_jax.models.llama.rotary import Rope

    shape = dict(zip(_DECODER_FIELDS, _DECODER_SIZES[size], strict=True))
    config, byte_level = (
        LlamaConfig(**shape, max_positions=8192, rope=Rope(rope_theta=1e5)),
        tokenizers.pre_tokenizers.ByteLevel,
    )
    words = ["technology", *(f"Ġ{topic.partition('/')[0]}" for topic in TOPICS)]
    pieces = ["</s>", *sorted(byte_level.alphabet()), *_SYLLABLES, *words]
    pieces += [f"#{n}" for n in range(config.vocab_size - len(pieces))]
    ids = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, list(map(tuple, _SYLLABLES)), ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    return config, LlamaFormat.tokenizer.vocabulary(tokenizer.to_str(), size)


def _xlmr(size: str) -> tuple:
    """Its pieces are letters and syllables, and then filler."""
    import tokenizers

    from nguni_jax.models.bert.config import XlmrConfig
    from nguni_jax.models.bert.variants import XLMR

    control = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*control, "▁", *string.printable[:94], *_SYLLABLES, *(f"▁{x}" for x in _SYLLABLES)]
    pieces += [*(f"#{n}" for n in range((500 if size == "tiny" else _XLMR_VOCABULARY) - len(pieces) - 1)), "<mask>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -5.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens([*control, "<mask>"])
    width, heads, layers = _XLMR_SIZES[size]
    config = XlmrConfig(vocab_size=len(pieces), emb_dim=width, mlp_dim=4 * width, num_heads=heads, num_layers=layers)
    return config, XLMR.tokenizer.vocabulary(tokenizer.to_str(), size)


def random_model(name: str) -> Any:
    """Gives `byt5-small`, `lm-4b` and so on as a StoredModel, whose weights are drawn only when they are read."""
    import jax

    from nguni_jax.checkpoints.stored import StoredModel
    from nguni_jax.config.gin_files import read_gin
    from nguni_jax.data.vocabularies import ByteVocabulary
    from nguni_jax.models.network import Network
    from nguni_jax.models.t5.config import T5Config

    family, size = name.split("-")
    if family != "byt5":
        config, vocabulary = {"xlmr": _xlmr, "lm": _decoder}[family](size)
    else:
        shape = _TINY_BYT5 if size == "tiny" else read_gin([f"byt5/{size}.gin"]).architecture
        config, vocabulary = T5Config(**shape), ByteVocabulary()

    def draw() -> Any:
        return jax.device_get(jax.jit(Network(config).random_weights)(0)).items()

    return StoredModel(name="random", config=config, vocabulary=vocabulary, open_weights=draw)


def write_model(name: str, folder: Path) -> None:
    from nguni_jax.checkpoints.export import export

    export(random_model(name), folder)


def texts(lengths: np.ndarray) -> list[str]:
    """Of exactly these numbers of bytes."""
    text = "_".join(SAMPLE.read_text().split()).encode("ascii", "ignore").decode() * 4
    return [text[n % 1000 :][: int(length)] for n, length in enumerate(lengths)]


def write_pairs(path: Path, count: int, inputs: float, targets: float, spread: float) -> None:
    """With these median lengths, spread log-normally."""
    scale = np.random.default_rng(0).lognormal(0, spread, count)
    pairs = zip(texts(inputs * scale + 1), texts(targets * scale + 1), strict=True)
    path.write_text("\n".join(json.dumps({"source": x, "target": y}) for x, y in pairs))


def write_tagging_task(folder: Path) -> Path:
    """With MasakhaPOS's number and lengths of sentences. A word's tag follows from its first syllable."""
    random, lines = np.random.default_rng(0), ["tags/Task.kind = 'tagging'"]
    for split, count in {"train": 752, "validation": 150, "test": 601}.items():
        with (folder / f"{split}.conll").open("w") as file:
            for length in random.gamma(5, 3.5, count).clip(2, 50).astype(int):
                words = [random.integers(len(_SYLLABLES), size=random.integers(1, 5)) for _ in range(length)]
                file.writelines([*(f"{''.join(_SYLLABLES[i] for i in x)} T{x[0] % 17}\n" for x in words), "\n"])
        lines.append(f"tags/Task.{split} = '{folder}/{split}.conll'")
    (folder / "tags.gin").write_text("\n".join(lines))
    return folder / "tags.gin"


def write_corpus(path: Path, gigabytes: float) -> None:
    """Random lines of about 100 bytes."""
    alphabet = np.frombuffer(b"\n" + b" " * 11 + b"abcdefghiklmnopstuwxyz" * 4, np.uint8)
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(round(gigabytes * 1000)):
            file.write(random.choice(alphabet, 10**6).data)


def write_large_task(folder: Path, kind: str, scale: int) -> list[str]:
    """At `scale` times the largest dataset of its kind, with a fifth as the test split. Gives the task's flags."""
    random = np.random.default_rng(0)
    words = np.array(["".join(random.choice(list("abeiklmnou"), 8)) for _ in range(50_000)])
    suffix, count, length = {"tagging": (".conll", 11_000, 18), "classification": (".csv", 4400, 500)}.get(
        kind, (".csv", 5000, 15)
    )
    for split, share in ("train", 0.8), ("test", 0.2):
        with (folder / f"{split}{suffix}").open("w") as file:
            file.write("" if kind == "tagging" else "text,prediction\n")
            for number in range(round(count * scale * share)):
                first, *rest = random.choice(words, length)
                if kind == "tagging":
                    file.write(f"{first} B-PER\n" + "".join(f"{word} O\n" for word in rest) + "\n")
                else:
                    file.write(
                        f"{' '.join(rest)},{' '.join(rest) if kind == 'text_to_text' else f'class{number % 3}'}\n"
                    )
    fields = {"kind": kind, "train": folder / f"train{suffix}", "test": folder / f"test{suffix}"}
    fields |= {} if kind == "tagging" else {"input_column": "text", "target_column": "prediction"}
    return [f"--gin.big/Task.{name}={value}" for name, value in fields.items()]
