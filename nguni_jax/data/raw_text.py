"""Splits running text into words as the taggers' datasets do, and joins tagged words into entities."""

import re
import statistics
from collections.abc import Sequence
from typing import TypedDict

from nguni_jax.data.label_sets import SPAN_TAG

_MARKS = r""".,;:!?"'()\[\]{}\u00ab\u00bb\u2013\u2014\u2018\u2019\u201c\u201d\u2026"""
WORD = re.compile(rf"""[^\s{_MARKS}]+(?:(?:[.'\u2019]|[,:](?=\d))[^\s{_MARKS}]+)*|\S""")
"""A mark of punctuation is a word of its own, unless it is inside one, as in `e-Afrika`, `nam'hlanje` or `3,5`."""


class Entity(TypedDict):
    text: str
    start: int
    end: int
    """With `start`, it counts characters, so that `text` is `input[start:end]`."""
    label: str
    score: float
    """The mean probability of its words' tags."""


def entities_in(text: str, tags: Sequence[str], probabilities: Sequence[float]) -> list[Entity]:
    """Groups a text's words as the scores do, where a stray I- tag opens an entity. Other tags mark one word each."""
    words, groups = list(WORD.finditer(text)), list[tuple[str, list[int]]]()
    is_open = False
    for number, tag in enumerate(tags):
        position, label = (tag[0].upper(), tag[2:]) if SPAN_TAG.fullmatch(tag) else ("S", tag)
        if is_open and position in "IMEL" and label == groups[-1][0]:
            groups[-1][1].append(number)
        elif position != "O":
            groups.append((label, [number]))
        is_open = position in "BIM"

    def entity(label: str, members: list[int]) -> Entity:
        start, end = words[members[0]].start(), words[members[-1]].end()
        score = statistics.fmean(probabilities[number] for number in members)
        return Entity(text=text[start:end], start=start, end=end, label=label, score=score)

    return [entity(*group) for group in groups]
