"""Decides when two spellings are one label, and refuses label sets that are more likely a slip than meant."""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping

from nguni_jax.platform.errors import UserError

MAX_LABELS = 10_000

SPAN_TAG = re.compile(r"O|[BIESLUMW]([-_].+)?", re.IGNORECASE)

_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+)(?:(?:\.|,(?!\d{3}$))(\d*?)0*)?")  # 1,000 may be a thousand.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))


@functools.lru_cache(maxsize=MAX_LABELS)
def label_key(name: str) -> str:
    """Gives what is left of a label without letter case, Unicode form, odd spaces and a number's padding."""
    key = " ".join(unicodedata.normalize("NFC", name.translate(_INVISIBLE).lower()).split())
    if number := _NUMBER.fullmatch(key):
        sign, whole, fraction = number.groups("")
        return f"{sign}{whole}.{fraction}".removesuffix(".")
    return key


def is_number(label: str) -> bool:
    return _NUMBER.fullmatch(label_key(label)) is not None


def check_found_labels(places: Mapping[str, str], task: str, *, tagging: bool) -> None:
    """Checks the labels that a task's files hold, given with the first place of each."""
    advice = f"Correct it, or list the labels in {task}/Task.labels."
    spellings: dict[str, str] = {}
    for label, place in places.items():
        if (other := spellings.setdefault(label_key(label), label)) != label:
            difference = "case" if label.lower() == other.lower() else "spelling"
            raise UserError(f"{place}: the label {label!a} differs only in {difference} from {other!a}. {advice}")
    if tagging and all(is_number(label) or label == "_" for label in places):
        raise UserError(f"The tags of {task} have no names. Check target_column, or list them in {task}/Task.labels.")


def check_span_tags(places: Mapping[str, str], task: str) -> None:
    """Refuses tags that mark spans only in part, since they could be scored by span or by word."""
    strays = [label for label in places if not SPAN_TAG.fullmatch(label)]
    if strays and _marks_spans(places):
        raise UserError(
            f"{places[strays[0]]}: {strays[0]!r} is not a span tag such as O, B-LOC or I-LOC, though the tags mark "
            f"spans. Correct it, or score each word's tag with {task}/Task.per_word = True."
        )


def _marks_spans(labels: Collection[str]) -> bool:
    names = {re.sub("[_:]", "-", label.upper()) for label in labels}
    return any(name.startswith("B-") or (name.endswith("-B") and f"{name[:-1]}I" in names) for name in names)
