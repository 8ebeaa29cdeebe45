"""Puts text into Markdown, LaTeX and spreadsheets so that it stays text."""

import re
from collections.abc import Iterable, Sequence

_IN_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*-`"},  # Alone, since LaTeX reads them together with their neighbours.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "†": r"\dag{}",
}
_LATEX_LACKS = re.compile("[^ -~¡-ÿĀ-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž]")


def markdown(value: object) -> str:
    """Escapes whatever Markdown or HTML would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(str(value).split()))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(markdown, header), ["---"] * len(header), *(map(markdown, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(text: str) -> str:
    """Escapes text for LaTeX. A character that pdfLaTeX would stop at is given by its code."""
    text = " ".join(text.split())
    return "".join(_IN_LATEX.get(x) or (f"(U+{ord(x):04X})" if _LATEX_LACKS.match(x) else x) for x in text)


def spreadsheet(value: object) -> object:
    """Puts an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
