"""The shapes of BERT, RoBERTa and XLM-R, which differ only in their positions and their classifiers."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import ClassVar, Literal, Self

from pydantic import PositiveInt

from nguni_jax.models.interfaces import EncoderConfig, Head


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig(EncoderConfig):
    mlp_dim: PositiveInt
    num_heads: PositiveInt
    num_layers: PositiveInt
    max_positions: PositiveInt = 512
    type_vocab_size: PositiveInt = 2
    norm_epsilon: float = 1e-12
    attention_dropout_rate: float = 0.1
    head: Head = "masked_lm"
    has_pooler: Literal[True] | None = None
    """Whether it holds BERT's tanh layer, which is pretrained and which only a classifier reads."""

    reading = "enclosed"
    first_position: ClassVar[int] = 0
    classifies_through_pooler: ClassVar[bool] = True

    @property
    def possible_heads(self) -> Collection[Head]:
        return "masked_lm", "tagging", "classification"

    @property
    def usable_length(self) -> int:
        return self.max_positions - self.first_position

    def with_head(self, head: Head, labels: Sequence[str] = (), input_length: int | None = None) -> Self:
        config = super().with_head(head, labels, input_length or self.usable_length)
        needs_pooler = head == "classification" and self.classifies_through_pooler
        return dataclasses.replace(config, has_pooler=True if needs_pooler else None)

    @property
    def encoder_layers(self) -> int:
        return self.num_layers

    def with_encoder_layers(self, count: int) -> Self:
        return dataclasses.replace(self, num_layers=count)

    def encoder_flops(self, tokens: int, length: int, picks: int) -> int:
        layer = 4 * self.emb_dim**2 + 2 * self.emb_dim * (self.mlp_dim + length)
        head = self.emb_dim * (self.emb_dim + self.vocab_size if self.head == "masked_lm" else len(self.labels))
        return 6 * (tokens * self.num_layers * layer + picks * head)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig(BertConfig):
    max_positions: PositiveInt = 514
    type_vocab_size: PositiveInt = 1
    norm_epsilon: float = 1e-5

    first_position = 2  # Rows 0 and 1 of its position table are kept for padding.
    classifies_through_pooler = False


class XlmrConfig(RobertaConfig):
    """RoBERTa's network, with another tokenizer."""
