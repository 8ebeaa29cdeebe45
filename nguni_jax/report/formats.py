"""Formats a table for the terminal, for Markdown and for LaTeX."""

import textwrap

from nguni_jax.platform import console
from nguni_jax.platform.markup import latex, markdown, markdown_table
from nguni_jax.report.tables import Table

LINE_END = r"\\"
_ROWS_ON_A_PAGE = 60


def show(table: Table) -> None:
    console.report(f"{table.name}: {table.title}", style="bold")
    console.report_table(table.header, table.texts, text_columns=table.text_columns)
    for note in table.notes:
        console.report(f"  {note}", style="dim")
    console.report("")


def as_markdown(table: Table, heading: str = "##") -> str:
    parts = [f"{heading} {table.name}: {table.title}", markdown_table(table.header, table.texts)]
    parts.append("\n".join(f"- {markdown(note)}" for note in table.notes))
    if table.signatures:
        signatures = "\n".join(f"- {markdown(signature)}" for signature in table.signatures)
        parts.append(f"<details><summary>Signatures</summary>\n\n{signatures}\n\n</details>")
    return "\n\n".join(parts)


def _stacked(heading: str) -> str:
    """Sets a long heading on two lines, since headings would otherwise set a column's width."""
    lines = textwrap.wrap(heading, max(12, len(heading) // 2 + 3), break_long_words=False, break_on_hyphens=False)
    return rf"\shortstack[r]{{{LINE_END.join(map(latex, lines))}}}" if len(lines) > 1 else latex(heading)


def as_tabular(table: Table) -> str:
    """Writes a bare LaTeX tabular, for a paper's own table environment. It needs booktabs."""
    header, *rows = (
        f"{' & '.join(row)} {LINE_END}" for row in [map(_stacked, table.header), *(map(latex, x) for x in table.texts)]
    )
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    kind = "longtable" if len(table.rows) > _ROWS_ON_A_PAGE else "tabular"
    lines = [f"% {text}" for text in (*table.notes, *table.signatures)]
    lines += [rf"\begin{{{kind}}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, rf"\end{{{kind}}}%", ""])


def as_latex_page(table: Table) -> str:
    """Writes a LaTeX page with a table and its notes. It shrinks a tabular that is wider than the line."""
    body = rf"{{\footnotesize\input{{{table.slug}}}}}"
    if len(table.rows) <= _ROWS_ON_A_PAGE:
        body = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}" + body
    return "\n".join(
        [
            rf"\section*{{{table.name}: {latex(table.title)}}}",
            body,
            r"{\footnotesize\begin{itemize}\itemsep0pt",
            *(rf"\item {latex(note)}" for note in table.notes),
            r"\end{itemize}}",
            r"\clearpage",
        ]
    )
