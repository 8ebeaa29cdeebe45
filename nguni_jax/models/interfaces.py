"""Says what the rest of the package may ask of any model's configuration and network."""

import abc
import dataclasses
import sys
from collections.abc import Collection, Sequence
from typing import ClassVar, Literal, Protocol, Self

from jaxtyping import Array, Bool, Float, Int
from pydantic import PositiveInt

from nguni_jax.data import packing
from nguni_jax.data.vocabularies import Vocabulary
from nguni_jax.models.layers.beam_cache import Cache, Memory
from nguni_jax.models.layers.compute import Compute
from nguni_jax.models.layers.dropout import Dropout

Head = Literal["none", "masked_lm", "tagging", "classification", "generation", "causal_lm"]
Hidden = Float[Array, "batch length width"]
Tokens = Int[Array, "batch length"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(abc.ABC):
    """A model's shape and head. Checkpoints store its fields, so a new one needs a default that changes nothing."""

    vocab_size: PositiveInt
    emb_dim: PositiveInt
    dropout_rate: float = 0.1
    head_dropout_rate: float | None = None
    """Applies in a tagger's or classifier's head."""
    head: Head
    labels: tuple[str, ...] = ()
    input_length: PositiveInt | None = None
    """Where it cuts a text to classify, and windows a sentence to tag."""
    averages_pieces: Literal[True] | None = None
    """Whether it tags a word by the mean of all its pieces' logits, and not by one piece's."""

    @property
    @abc.abstractmethod
    def possible_heads(self) -> Collection[Head]:
        """The heads that it can be trained with."""

    @property
    def usable_length(self) -> int:
        """The most tokens that it can read at once."""
        return sys.maxsize

    @property
    def writes_text(self) -> bool:
        return self.head in ("generation", "causal_lm")

    def with_head(self, head: Head, labels: Sequence[str] = (), input_length: int | None = None) -> Self:
        return dataclasses.replace(
            self, head=head, labels=tuple(labels), input_length=input_length, averages_pieces=None
        )

    def dropout_of_part(self, dropout: Dropout, parts_rate: float | None) -> Dropout:
        """Gives a part its own rate. A run's rate that is not the model's, such as 0, applies to all parts."""
        if dropout.keys is None or parts_rate is None or dropout.rate != self.dropout_rate:
            return dropout
        return dataclasses.replace(dropout, rate=parts_rate)


class EncoderConfig(ModelConfig):
    """The configuration of a model that can be built as an `Encoder`."""

    reading: ClassVar[packing.Reading]

    def encode(self, inputs: Sequence[Sequence[str]], vocabulary: Vocabulary, length: int) -> list[packing.Encoded]:
        """Encodes the words to tag, or one text to classify, of each input."""
        return packing.encode(
            inputs,
            vocabulary,
            length,
            tagging=self.head == "tagging",
            reading=self.reading,
            averages=bool(self.averages_pieces),
        )

    @property
    @abc.abstractmethod
    def encoder_layers(self) -> int: ...

    @abc.abstractmethod
    def with_encoder_layers(self, count: int) -> Self:
        """Gives the configuration of its first `count` layers."""

    @abc.abstractmethod
    def encoder_flops(self, tokens: int, length: int, picks: int) -> int:
        """Counts the arithmetic in the matrix products for `tokens` in rows of `length`, forward and backward."""


class WriterConfig(ModelConfig):
    """The configuration of a model that a search can run: a `Generator`, or with `causal_lm` a `LanguageModel`."""

    needs_languages: ClassVar[bool] = False
    """Whether each input and each output begins with the token of its language."""

    @property
    @abc.abstractmethod
    def cache_width(self) -> int:
        """How many numbers a search keeps for each token, over all layers."""


class GeneratorConfig(WriterConfig):
    """The configuration of a model that can be built as a `Generator`."""

    @abc.abstractmethod
    def generator_flops(self, inputs: int, targets: int) -> int:
        """Counts the arithmetic in the matrix products of one row, forward and backward."""


class Encoder(Protocol):
    """A network that answers at chosen positions: the masked ones, one in each word, or one in each text."""

    def __call__(
        self,
        tokens: Tokens,
        positions: Tokens,
        segments: Tokens | None,
        picks: Int[Array, "batch picks"],
        *,
        dropout: Dropout = ...,
        compute: Compute = ...,
    ) -> Float[Array, "batch picks classes"]:
        """Gives the logits at `picks`. Segments number a row's examples from 1, and positions their tokens from 0."""


class Stepper(Protocol):
    """Runs a generator a token at a time, for several beams of each example."""

    def prefill(self, inputs: Tokens) -> Memory:
        """Reads inputs that are padded with `NO_TOKEN`."""

    def step(
        self,
        tokens: Int[Array, "batch beams"],
        position: Array,
        ancestors: Int[Array, "batch beams length"],
        cache: Cache,
        memory: Memory,
    ) -> tuple[Float[Array, "batch beams vocabulary"], Cache]:
        """Gives the logits that follow `tokens`. `ancestors` says which beam held each one's past."""


class Generator(Protocol):
    """A network that writes text, from inputs that its encoder reads."""

    def __call__(
        self,
        inputs: Tokens,
        decoder_inputs: Tokens,
        input_segments: Tokens | None = None,
        decoder_segments: Tokens | None = None,
        *,
        dropout: Dropout = ...,
        compute: Compute = ...,
    ) -> Float[Array, "batch targets vocabulary"]:
        """Gives the logits at each decoder position. Give both kinds of segments or neither."""

    def stepper(self, compute: Compute) -> Stepper: ...


class LanguageModel(Protocol):
    """A network that predicts each token from those before it, and so continues a text."""

    def hidden(
        self,
        tokens: Tokens,
        positions: Tokens,
        segments: Tokens | None,
        *,
        dropout: Dropout = ...,
        compute: Compute = ...,
    ) -> Hidden:
        """Gives the states that `output_kernel` turns into logits."""

    def hidden_after(
        self,
        past: Memory,
        tokens: Tokens,
        positions: Tokens,
        visible: Bool[Array, "batch length length"],
        compute: Compute,
    ) -> Hidden:
        """Gives the states of tokens that see all of a prefilled past, and those of each other that are `visible`."""

    def output_kernel(self) -> Float[Array, "width vocabulary"]: ...

    def stepper(self, compute: Compute) -> Stepper: ...
