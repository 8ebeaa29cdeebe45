"""Writes DIR/report. Other files there, such as a compiled PDF or a Git checkout, are left alone."""

from collections.abc import Sequence
from pathlib import Path

from nguni_jax.platform.markup import latex, markdown
from nguni_jax.platform.storage import replace_bytes, writing
from nguni_jax.report import formats
from nguni_jax.report.curves import run_curves, sweep_curves
from nguni_jax.report.figures import Picture, charts
from nguni_jax.report.page import render_page
from nguni_jax.report.results import Results
from nguni_jax.report.spreadsheets import spreadsheets
from nguni_jax.report.tables import Table

_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
\usepackage{longtable}
\parindent0pt
\begin{document}
"""


def _latex_document(tables: Sequence[Table], figures: Sequence[Picture]) -> str:
    parts = list(map(formats.as_latex_page, tables))
    for x in figures:
        parts += [rf"\section*{{{x.name}}}", rf"\includegraphics[width=.8\linewidth]{{{x.slug}}}\par", latex(x.caption)]
    return _PREAMBLE + "\n".join([*parts, r"\end{document}", ""])


def _markdown_document(tables: Sequence[Table], figures: Sequence[Picture]) -> str:
    pictures = (f"## {x.name}\n\n![{markdown(x.title)}]({x.slug}.png)\n\n{markdown(x.caption)}" for x in figures)
    return "\n\n".join(["# NGLUEni results", *map(formats.as_markdown, tables), *pictures]) + "\n"


def _images(figures: Sequence[Picture]) -> dict[str, bytes]:
    return {f"{figure.slug}.{kind}": figure.render(kind) for figure in figures for kind in ("pdf", "png")}


def _write(folder: Path, files: dict[str, bytes]) -> None:
    with writing(folder):
        folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        replace_bytes(folder / name, contents)


def write_run_report(run: Path) -> Path:
    """Draws a run's own curves, and returns the path of the picture."""
    folder = run / "report"
    _write(folder, _images([run_curves(run)]))
    return folder / "curves.png"


def write_report(results: Results, tables: Sequence[Table], examples: int, quote_own_tasks: bool) -> Path:
    """Writes every file of the report, and returns the path of the page."""
    folder, figures = results.folder / "report", [*charts(results), *sweep_curves(results)]
    texts = {
        "index.html": render_page(results, tables, figures, examples, quote_own_tasks),
        "report.md": _markdown_document(tables, figures),
        "report.tex": _latex_document(tables, figures),
        **{f"{table.slug}.tex": formats.as_tabular(table) for table in tables},
        **spreadsheets(results),
    }
    files = {name: text.encode() for name, text in texts.items()}
    files |= _images(figures)
    with writing(folder):
        # A paper must not go on including a table whose results have left the report.
        pictures = (f"{name}.p[dn][fg]" for name in ("figure-[1ab]", "figure-2[ab]", "steps", "sizes"))
        for pattern in "table-[2-6a-f].tex", "repeated-runs.tex", *pictures:
            for path in folder.glob(pattern):
                path.unlink()
    _write(folder, files)
    return folder / "index.html"
