"""The kinds of span corruption that T5's published models were trained with."""

from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.vocabularies import ByteVocabulary, Vocabulary
from nguni_jax.platform.errors import UserError

_NAMES = ("byt5", "t5", "afribyt5")


def noise_scheme(vocabulary: Vocabulary, name: str | None = None) -> NoiseScheme:
    """Gives a named scheme, or the one that Google's checkpoints with this vocabulary were trained on."""
    has_bytes = isinstance(vocabulary, ByteVocabulary)
    name = name or ("byt5" if has_bytes else "t5")
    if name not in _NAMES:
        raise UserError(f"NOISE_SCHEME cannot take {name!r}. It may be {', '.join(map(repr, _NAMES))}.")
    if has_bytes == (name == "t5"):
        raise UserError(f"The {name} noise scheme does not suit a {'byte' if has_bytes else 'SentencePiece'} model.")
    mean_span, sentinels = {
        # Google's ByT5 counts down through the last 100 bytes. It never saw Transformers' <extra_id_n>.
        "byt5": (20.0, range(258, 158, -1)),
        "t5": (3.0, vocabulary.extra_ids),
        # The mean run when each byte is masked on its own.
        "afribyt5": (1 / (1 - 0.15), vocabulary.extra_ids),
    }[name]
    return NoiseScheme(
        name=name,
        density=0.15,
        mean_span=mean_span,
        first_sentinel=sentinels.start,
        sentinel_step=sentinels.step,
        sentinel_count=len(sentinels),
        start_id=vocabulary.special.start,
        end_id=vocabulary.special.end,
    )
