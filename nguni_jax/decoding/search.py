"""Beam search, with the scoring and the stopping rule of Transformers. With one beam it is greedy search."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nguni_jax.data.batches import NO_TOKEN
from nguni_jax.decoding.rules import Rules
from nguni_jax.models.interfaces import Stepper
from nguni_jax.models.layers.beam_cache import Cache, Memory


class Search(NamedTuple):
    """Every array's first axis is the example, so a search can be split among devices or cut down to some rows."""

    context: Int[Array, "batch before"]
    """What comes before the first token: a decoder's prompt, padded on the left, or else the start token."""
    tokens: Int[Array, "batch beams length"]
    ancestors: Int[Array, "batch beams length"]
    scores: Float[Array, "batch beams"]
    """The log-probabilities of the live beams, best first."""
    cache: Cache
    finished_scores: Float[Array, "batch beams"]
    """After the length penalty, best first."""
    best: Int[Array, "batch length"]
    best_length: Int[Array, " batch"]
    done: Bool[Array, " batch"]


def start(context: Int[Array, "batch before"], cache: Cache, beams: int) -> Search:
    """Begins a search with room for no tokens. A row whose context is only padding is done from the start."""
    batch = len(context)
    empty, impossible = jnp.zeros((batch, beams, 0), jnp.int32), jnp.full((batch, beams), -jnp.inf, jnp.float32)
    return Search(
        context=context,
        tokens=empty,
        ancestors=empty,
        scores=impossible.at[:, 0].set(0),
        cache=cache,
        finished_scores=impossible,
        best=empty[:, 0],
        best_length=jnp.zeros(batch, jnp.int32),
        done=context[:, -1] == NO_TOKEN,
    )


def _with_room(search: Search, extra: int) -> Search:
    def lengthen(x: Array, axis: int, extra: int = extra) -> Array:
        return jnp.pad(x, [(0, extra * (n == axis)) for n in range(x.ndim)])

    return search._replace(
        tokens=lengthen(search.tokens, 2),
        ancestors=lengthen(search.ancestors, 2),
        cache=jax.tree.map(lambda x: lengthen(x, 2, extra * search.scores.shape[1]), search.cache),
        best=lengthen(search.best, 1),
    )


def _pick(x: Array, beams: Int[Array, "batch chosen"]) -> Array:
    return jax.vmap(lambda row, chosen: row[chosen])(x, beams)


def advance(
    decoder: Stepper,
    memory: Memory,
    search: Search,
    rules: Rules,
    room: int,
    max_tokens: Array,
    length_penalty: Array,
) -> Search:
    """Goes on until every example is done or has `room` tokens. Those not done must have filled their earlier room."""
    batch, beams, first_position = search.tokens.shape

    def add_token(state: tuple[Array, Search]) -> tuple[Array, Search]:
        position, search = state
        length = position + 1
        latest = jnp.where(position > 0, search.tokens[:, :, position - 1], search.context[:, -1:])
        ancestors = search.ancestors.at[:, :, position].set(jnp.arange(beams))
        logits, cache = decoder.step(latest, position, ancestors, search.cache, memory)

        # Transformers' rules act on the logits in a greedy search, and on the log-probabilities in a beam search.
        apply = jax.vmap(rules.apply, in_axes=(0, 0, 0, None, None))
        so_far = search.context, search.tokens, position, max_tokens
        if beams == 1:
            next_scores = jax.nn.log_softmax(apply(logits, *so_far))
        else:
            next_scores = apply(jax.nn.log_softmax(logits), *so_far)

        # However many of these end here, enough are left to go on with.
        totals = search.scores[:, :, None] + next_scores
        scores, choices = jax.lax.top_k(totals.reshape(batch, -1), (1 + len(rules.stop_ids)) * beams)
        parents, tokens = jnp.divmod(choices, logits.shape[-1])
        candidates = _pick(search.tokens, parents).at[:, :, position].set(tokens)
        ends = jnp.isin(tokens, jnp.array(rules.stop_ids + rules.line_ends)) | (length == max_tokens)
        live_scores, live = jax.lax.top_k(jnp.where(ends, -jnp.inf, scores), beams)

        # A candidate may finish only if it would have been among the beams.
        penalty = length**length_penalty
        finishing = jnp.where(ends & ~search.done[:, None], scores / penalty, -jnp.inf)[:, :beams]
        is_best = finishing.max(axis=1) > search.finished_scores[:, 0]
        finished_scores = jax.lax.top_k(jnp.concatenate([search.finished_scores, finishing], axis=1), beams)[0]
        best_hope = live_scores[:, 0] / penalty
        if beams > 1 and rules.early_stopping == "never":
            best_hope = live_scores[:, 0] / jnp.maximum(penalty, max_tokens**length_penalty)
        elif rules.early_stopping is True:
            best_hope = jnp.where(finished_scores[:, -1] > -jnp.inf, -jnp.inf, best_hope)
        return length, Search(
            context=search.context,
            tokens=_pick(candidates, live),
            ancestors=_pick(ancestors, _pick(parents, live)),
            scores=live_scores,
            cache=cache,
            finished_scores=finished_scores,
            best=jnp.where(is_best[:, None], _pick(candidates, finishing.argmax(axis=1)), search.best),
            best_length=jnp.where(is_best, length, search.best_length),
            done=search.done | ~(best_hope > finished_scores[:, -1]),
        )

    def goes_on(state: tuple[Array, Search]) -> Array:
        return (state[0] < room) & ~state[1].done.all()

    initial = jnp.int32(first_position), _with_room(search, room - first_position)
    return jax.lax.while_loop(goes_on, add_token, initial)[1]
