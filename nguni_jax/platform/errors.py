"""Defines and describes the faults that the user can put right."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A fault that the user can put right. The command prints its message alone, with no traceback."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Gives a sentence that offers the nearest known name, or nothing when none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    completions = [candidate for candidate in by_lower_case if candidate.startswith(name.lower())]
    nearest = difflib.get_close_matches(name.lower(), completions, n=1)
    nearest = nearest or difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """Gives the gist of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def require_format(found: int, newest: int, what: object) -> None:
    """Refuses something that a later release stored."""
    if found > newest:
        raise UserError(f"{what} has format version {found}, and this release reads up to {newest}. Upgrade nguni-jax.")
