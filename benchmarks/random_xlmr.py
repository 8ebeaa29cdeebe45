"""XLM-R at full size with random weights, for machines with no network."""

import json
import string
from pathlib import Path

import numpy as np

SYLLABLES = [x + y for x in "bdfghklmnpstwyz" for y in "aeiou"]

_SIZES = {"base": (768, 12, 12), "large": (1024, 16, 24)}
_VOCABULARY = 250_002


def write_random_xlmr(size: str, folder: Path) -> None:
    """Its pieces are letters and syllables, and then filler."""
    import tokenizers

    from nguni_jax.checkpoints.export import export
    from nguni_jax.checkpoints.stored import StoredModel
    from nguni_jax.data.vocabularies import PieceVocabulary
    from nguni_jax.models.network import Network
    from nguni_jax.models.xlmr import XlmrConfig

    control = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*control, "▁", *string.printable[:94], *SYLLABLES, *(f"▁{x}" for x in SYLLABLES)]
    pieces += [*(f"#{n}" for n in range(_VOCABULARY - len(pieces) - 1)), "<mask>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -5.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens([*control, "<mask>"])

    width, heads, layers = _SIZES[size]
    config = XlmrConfig(vocab_size=_VOCABULARY, emb_dim=width, mlp_dim=4 * width, num_heads=heads, num_layers=layers)
    random = np.random.default_rng(0)
    weights = {
        name: 0.02 * random.standard_normal(x.shape, np.float32) + name.endswith("scale")
        for name, x in Network(config).shapes.items()
    }
    vocabulary = PieceVocabulary(json.dumps(json.loads(tokenizer.to_str())))
    export(StoredModel(name="random", config=config, vocabulary=vocabulary, read_weights=weights.items), folder)
