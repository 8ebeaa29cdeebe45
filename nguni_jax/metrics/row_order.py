"""Refuses a table of predictions whose other columns show that its rows are not in the examples' order."""

import bisect
import collections
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nguni_jax.data.files.labelled import field_texts, field_words
from nguni_jax.data.label_sets import label_key
from nguni_jax.data.task import Example, Task, text_key
from nguni_jax.platform.errors import UserError

_GOLD_COLUMN = re.compile(r"labels?|tags|targets?|references?|actual|expected|(.+[_ ])?(gold|true)([_ ].+)?")
_NUMBER_COLUMN = re.compile(r"|id|idx|index|row|unnamed: 0")
_ADVICE = "Put the rows in the order that `t5x data export` prints."


def field_text(task: Task, value: object) -> str | None:
    """Gives a field as one text, or None if it is not a text or a list of words."""
    if isinstance(value, str) or (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        with contextlib.suppress(UserError):
            return " ".join((field_words if task.kind == "tagging" else field_texts)(value, "", ""))
    return None


def _flattened(record: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in value.items())
        else:
            yield name, value


class _Inputs:
    """The examples' inputs. A column may hold only their starts or their ends, since an input may join several."""

    def __init__(self, task: Task, examples: Sequence[Example]) -> None:
        self._prefix = text_key(task.prefix).lower()
        self._keys = [example.key.lower() for example in examples]
        self._forwards, self._backwards = sorted(self._keys), sorted(key[::-1] for key in self._keys)
        self.distinct = len(set(self._keys))

    def part(self, text: str) -> str:
        return text_key(text).lower().removeprefix(self._prefix).lstrip()

    def any_has(self, part: str) -> bool:
        def starts_one(start: str, keys: list[str]) -> bool:
            index = bisect.bisect_left(keys, start)
            return index < len(keys) and keys[index].startswith(start)

        return bool(part) and (starts_one(part, self._forwards) or starts_one(part[::-1], self._backwards))

    def has(self, index: int, part: str) -> bool:
        return self._keys[index].startswith(part) or self._keys[index].endswith(part)


def check_row_order(
    task: Task, examples: Sequence[Example], records: Sequence[tuple[str, Mapping[str, Any]]], predictions: str
) -> None:
    """Checks every column that holds the task's inputs, under any name, and any that is named as its answers."""
    columns: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for index, (_, record) in enumerate(records):
        for name, value in _flattened(record):
            if name.strip().lower() != predictions.lower():
                columns[name][index] = str(value) if isinstance(value, int | float) else field_text(task, value) or ""
    inputs, places = _Inputs(task, examples), [place for place, _ in records]
    gold = [label_key(" ".join(example.targets)) for example in examples]
    is_confirmed = False
    for name, texts in columns.items():
        answers = list(map(label_key, texts.values()))
        is_confirmed |= answers == gold
        if answers != gold:
            is_confirmed |= _check_inputs(name, texts, inputs, examples, places)
            if _GOLD_COLUMN.fullmatch(name.strip().lower()) and sorted(answers) == sorted(gold):
                index = next(i for i, (given, answer) in enumerate(zip(answers, gold, strict=True)) if given != answer)
                raise UserError(f"{places[index]}: column {name!r} holds the answer of another example. {_ADVICE}")
    for name, texts in columns.items():
        if not is_confirmed and _NUMBER_COLUMN.fullmatch(name.strip().lower()):
            _check_numbers(name, list(texts.values()), places)


def _check_numbers(name: str, texts: Sequence[str], places: Sequence[str]) -> None:
    """Refuses a column that numbers the examples from 0 or from 1, in another order than theirs."""
    for first in 0, 1:
        in_order = [str(first + index) for index in range(len(texts))]
        if texts != in_order and set(texts) == set(in_order):
            index = next(index for index, text in enumerate(texts) if text != in_order[index])
            raise UserError(
                f"{places[index]}: column {name!r} has {texts[index]}, where {in_order[index]} is due. {_ADVICE} If "
                "they already are, remove that column."
            )


def _check_inputs(
    name: str, texts: Mapping[int, str], inputs: _Inputs, examples: Sequence[Example], places: Sequence[str]
) -> bool:
    """Refuses a column of inputs in another order, and says whether this column holds the inputs."""
    parts = {index: part for index, text in texts.items() if inputs.any_has(part := inputs.part(text))}
    # Row numbers and short codes start or end some inputs by chance, but not most of them.
    if len({part for part in parts.values() if not part.isdigit()}) <= inputs.distinct / 2:
        return False
    for index, part in parts.items():
        if not inputs.has(index, part):
            raise UserError(
                f"{places[index]}: column {name!r} has {texts[index][:60]!r}, but example {index + 1:,} is "
                f"{examples[index].key[:60]!r}. {_ADVICE}"
            )
    return True
