"""Applies a model's own generation settings to a search, as Transformers' logits processors do."""

from typing import Annotated, Any, Literal, Self

import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Bool, Float, Int
from pydantic import NonNegativeInt, PositiveFloat

from nguni_jax.checkpoints.generation_config import NEUTRAL, stop_ids
from nguni_jax.checkpoints.stored import StoredModel
from nguni_jax.data.batches import NO_TOKEN
from nguni_jax.platform.errors import UserError

Ids = Annotated[tuple[NonNegativeInt, ...], pydantic.BeforeValidator(lambda x: [x] if isinstance(x, int) else x)]
Scores = Float[Array, "beams vocabulary"]

_CHOSEN_BY_THE_CALLER = {"max_length", "max_new_tokens", "num_beams", "length_penalty", "do_sample"}


class Rules(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """What a search may write. The fields after the first three have Transformers' names and meanings."""

    start_id: int
    stop_ids: Ids
    line_ends: Ids = ()
    """Further ids that end a greedy search."""
    early_stopping: bool | Literal["never"] = False
    min_length: NonNegativeInt = 0
    min_new_tokens: NonNegativeInt = 0
    repetition_penalty: PositiveFloat = 1.0
    no_repeat_ngram_size: NonNegativeInt = 0
    forced_bos_token_id: Ids = ()
    forced_eos_token_id: Ids = ()
    suppress_tokens: Ids = ()
    begin_suppress_tokens: Ids = ()
    bad_words_ids: tuple[Annotated[Ids, pydantic.Field(min_length=1)], ...] = ()

    @classmethod
    def of(cls, model: StoredModel) -> Self:
        """Takes the model's settings, and refuses any that would make Transformers write something else."""
        if unknown := sorted(
            model.generation.keys() & NEUTRAL.keys() - cls.model_fields.keys() - _CHOSEN_BY_THE_CALLER
        ):
            raise UserError(
                f"{model.name} generates with {', '.join(unknown)}, which is not supported. To do without, export "
                "the model and remove that from its generation_config.json."
            )
        ids = {"start_id": model.vocabulary.special.start, "stop_ids": stop_ids(model.vocabulary, model.generation)}
        try:
            return cls.model_validate({**model.generation, **ids, "line_ends": ()})
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"The {fault['loc'][0]} of {model.name} cannot be used. {fault['msg']}.") from error

    def stated(self) -> dict[str, Any]:
        """Lists the settings that a reader of the scores could not take for granted."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"start_id", "stop_ids", "line_ends"})

    def apply(
        self,
        scores: Scores,
        context: Int[Array, " before"],
        outputs: Int[Array, "beams room"],
        count: Array,
        max_tokens: Array,
    ) -> Scores:
        """Adjusts the scores of the token that follows `context` and the first `count` of each beam's outputs.

        The context is a decoder's prompt, padded on the left, or else the start token.
        """
        ids = jnp.arange(scores.shape[-1])
        written = jnp.concatenate([jnp.tile(context, (len(outputs), 1)), outputs], axis=1)
        places, end = jnp.arange(written.shape[1]), len(context) + count
        start = jnp.sum(context == NO_TOKEN)

        def among(chosen: tuple[int, ...]) -> Bool[Array, " vocabulary"]:
            return jnp.isin(ids, jnp.array(chosen))

        def marked(where: Bool[Array, "#beams before+room"]) -> Bool[Array, "beams vocabulary"]:
            """Marks the tokens that each beam has written at those places."""
            where = jnp.broadcast_to(where & (places >= start) & (places < end), written.shape)
            return jnp.zeros(scores.shape, bool).at[jnp.arange(len(scores))[:, None], written].max(where)

        def latest(back: int) -> Int[Array, "beams 1"]:
            """Gives the token `back` places before the one being chosen, or no token before the start."""
            return jnp.where(back <= end, written[:, end - back], NO_TOKEN)[:, None]

        banned = []
        if self.repetition_penalty != 1:
            lowered = jnp.where(scores < 0, scores * self.repetition_penalty, scores / self.repetition_penalty)
            scores = jnp.where(marked(jnp.array(True)), lowered, scores)
        if self.no_repeat_ngram_size:
            repeats = places >= start + self.no_repeat_ngram_size - 1
            for back in range(1, self.no_repeat_ngram_size):
                repeats &= jnp.roll(written, back, axis=1) == latest(back)
            banned.append(marked(repeats))
        for *earlier, last in self.bad_words_ids:
            if earlier or last not in self.stop_ids:
                is_next = (ids == last) & (len(earlier) < end - start)
                for back, token in enumerate(reversed(earlier), 1):
                    is_next &= latest(back) == token
                banned.append(is_next)
        if self.min_new_tokens or self.min_length:
            is_short = count < self.min_new_tokens if self.min_new_tokens else end - start < self.min_length
            banned.append(among(self.stop_ids) & is_short)
        for is_banned in banned:
            scores = jnp.where(is_banned, -jnp.inf, scores)
        for forced, is_due in (
            (self.forced_bos_token_id, end - start == 1),
            (self.forced_eos_token_id, count == max_tokens - 1),
        ):
            if forced:
                scores = jnp.where(is_due, jnp.where(among(forced), 0, -jnp.inf), scores)
        if self.suppress_tokens:
            scores = jnp.where(among(self.suppress_tokens), -jnp.inf, scores)
        if self.begin_suppress_tokens:
            first_free = (start == len(context) - 1) * bool(self.forced_bos_token_id)
            scores = jnp.where(among(self.begin_suppress_tokens) & (count == first_free), -jnp.inf, scores)
        return scores
