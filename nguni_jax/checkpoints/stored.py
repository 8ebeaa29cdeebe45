"""What is known of a stored model, whatever its format."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pydantic
import xxhash

from nguni_jax.checkpoints.generation_config import Generation, rules_of
from nguni_jax.checkpoints.history import RunRecord, TaskRecord
from nguni_jax.config.settings import MAX_LENGTH
from nguni_jax.data.corpus.noise import NoiseScheme
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.interfaces import ModelConfig
from nguni_jax.models.lazy import LoadedArrays, NamedArrays
from nguni_jax.models.network import Lora
from nguni_jax.ngrams.ngram_model import NgramModel
from nguni_jax.platform.storage import fingerprint

_DEFAULT_INPUT_LENGTH = 1024
_DEFAULT_MAX_LENGTH = 512
_DEFAULT_NEW_TOKENS = 256

MOMENTS = ("v_row", "v_col", "v")
AdafactorState = Mapping[str, Mapping[str, np.ndarray]]
"""By moment, and then by the name of the weight."""


def weights_digest(weights: Iterable[tuple[str, np.ndarray]]) -> str:
    """Digests weights, with the same result for a model in any format."""
    return fingerprint({name: xxhash.xxh3_64_hexdigest(np.ascontiguousarray(x).data) for name, x in weights})


class LoraRecord(pydantic.BaseModel, frozen=True):
    """Names the model that a LoRA checkpoint adds to."""

    lora: Lora
    base: str
    """A hub id or a whole path."""
    base_revision: str | None
    base_digest: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredLora:
    record: LoraRecord
    open_base: Callable[[], "StoredModel"]
    """Opens the base, and refuses it unless it has the recorded digest."""
    open_trained: Callable[[], NamedArrays]
    """Yields the additions, and any head for labels."""
    open_unmerged: Callable[[], NamedArrays]
    """Yields those and the base's frozen weights."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredModel:
    name: str
    """Fit to publish: a hub id, or a folder's name without its path."""
    location: str = ""
    """The hub id or whole path that opens these very weights again."""
    revision: str | None = None
    config: ModelConfig
    vocabulary: Vocabulary
    generation: Generation = dataclasses.field(default_factory=dict)
    noise: NoiseScheme | None = None
    step: int = 0
    history: tuple[RunRecord, ...] = ()
    """The runs of ours that made it, oldest first."""
    open_weights: Callable[[], NamedArrays]
    """Yields float32 weights under our names. Slicing one reads only that part, where the format allows."""
    read_adafactor: Callable[[], AdafactorState] | None = None
    """If it was saved with the state of T5X's Adafactor."""

    lora: StoredLora | None = None
    """If it was trained by LoRA. `open_weights` gives the merged model."""
    ngrams: NgramModel | None = None
    """If a model of n-grams answers together with the network."""

    def whole_digest(self, weights: Iterable[tuple[str, np.ndarray]]) -> str:
        """Digests its network's weights together with any n-grams. Its results carry this digest."""
        network = weights_digest(weights)
        return fingerprint(network, weights_digest(self.ngrams.arrays().items())) if self.ngrams else network

    def read_weights(self) -> LoadedArrays:
        """Reads each weight whole, one at a time so that a caller need not hold two copies."""
        return ((name, np.asarray(weight)) for name, weight in self.open_weights())

    @property
    def task(self) -> TaskRecord | None:
        """What it was last fine-tuned on, unless it has been adapted since."""
        return self.history[-1].task if self.history else None

    @property
    def text_lengths(self) -> dict[str, int]:
        """Gives the most `inputs` and `targets` tokens: as in its fine-tuning, or else as its own settings say."""
        if self.task:
            return self.history[-1].recipe["TASK_FEATURE_LENGTHS"]
        if self.config.head == "causal_lm":  # Its `max_length` would count the prompt.
            targets = self.generation.get("max_new_tokens", _DEFAULT_NEW_TOKENS)
            return {"inputs": min(self.config.usable_length, MAX_LENGTH), "targets": targets}
        # Transformers' `max_length` counts the start token.
        targets = self.generation.get("max_new_tokens") or self.generation.get("max_length", _DEFAULT_MAX_LENGTH) - 1
        return {"inputs": _DEFAULT_INPUT_LENGTH, "targets": targets}

    def identity(self, weights: str) -> str:
        """Given its `whole_digest`, makes a digest of all that decides what it computes.

        What a model leaves unset plays no part, so that a new field changes no stored result's identity.
        """
        config = {name: value for name, value in dataclasses.asdict(self.config).items() if value is not None}
        rules = rules_of(self.generation)
        return fingerprint(weights, config, self.vocabulary.fingerprint, *([rules] if rules else []))
