"""Draws the paper's bar charts of proportional gain, for the user's models beside its own."""

import abc
import dataclasses
import functools
import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from nguni_jax.catalogue import paper
from nguni_jax.catalogue.published import PaperFigure, Row
from nguni_jax.report.notes import caveats
from nguni_jax.report.results import OWN_TABLES, Results
from nguni_jax.report.tables import mean_over, scores_of

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]  # Okabe and Ito's, for all colour vision.
_GREYS = ["#e2e2e2", "#a9a9a9"]
_STYLE = {"text.parse_math": False, "svg.hashsalt": "nguni-jax", "pdf.fonttype": 42, "font.size": 9}
_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Series:
    label: str
    gains: list[float | None]
    """The gain of each group, in per cent."""
    is_published: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Picture(abc.ABC):
    name: str
    title: str

    @property
    def slug(self) -> str:
        return "-".join(self.name.lower().split())

    @property
    @abc.abstractmethod
    def caption(self) -> str: ...

    @abc.abstractmethod
    def _draw(self) -> Figure: ...

    def render(self, file_format: str) -> bytes:
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            self._draw().savefig(image := io.BytesIO(), format=file_format, dpi=160, metadata=_UNDATED[file_format])
        return image.getvalue()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chart(Picture):
    groups: list[str]
    series: list[Series]
    caveats: list[str]

    @property
    def caption(self) -> str:
        hatched = "Hatched bars are worked out from the paper's tables, on the same test sets."
        has_published = any(series.is_published for series in self.series)
        return " ".join([f"{self.title}.", *([hatched] if has_published else []), *self.caveats])

    def _draw(self) -> Figure:
        figure = Figure(figsize=(6.4, 2.9 + 0.2 * len(self.series)), layout="constrained")
        axes, width, handles = figure.subplots(), 0.8 / len(self.series), []
        for n, series in enumerate(self.series):
            look: dict[str, Any] = (
                {"color": _GREYS[(len(self.series) - n) % 2], "hatch": "///"}
                if series.is_published
                else {"color": COLOURS[n % len(COLOURS)]}
            )
            places = np.arange(len(self.groups)) - 0.4 + (n + 0.5) * width
            handles.append(axes.bar(places, [x or 0 for x in series.gains], width, edgecolor="white", **look))
            axes.bar_label(
                handles[-1], ["n/a" if x is None else f"{x:+.1f}" for x in series.gains], padding=2, fontsize=7
            )
        axes.axhline(0, color="#444444", linewidth=0.8)
        axes.set_xticks(range(len(self.groups)), self.groups)
        axes.set_ylabel("Gain over the baseline (%)")
        axes.use_sticky_edges = False
        axes.margins(x=0.05 if len(self.groups) > 1 else 0.6, y=0.12)
        axes.spines[["top", "right"]].set_visible(False)
        labels = [textwrap.fill(series.label, 90) for series in self.series]
        figure.legend(handles, labels, loc="outside lower center", frameon=False)  # type: ignore[call-overload]
        return figure


def _gain(ours: Callable[[Row], float | None], theirs: Callable[[Row], float | None], row: Row) -> float | None:
    score, baseline = ours(row), theirs(row)
    return 100 * (score / baseline - 1) if score is not None and baseline else None


def _over_languages(rows: Sequence[Row], gain: Callable[[Row], float | None]) -> float | None:
    """Averages a gain over languages. Each counts once, however many datasets it has."""
    one_each = list({row.language: row for row in rows}.values())
    return mean_over(one_each, lambda one: mean_over([row for row in rows if row.language == one.language], gain))


def _chart(results: Results, figure: PaperFigure, rows: Sequence[Row]) -> Chart:
    groups = {
        key: [x for x in rows if getattr(x, figure.by) == key] for key in (getattr(row, figure.by) for row in rows)
    }

    def series(model: tuple[str, bool], baseline: tuple[str, bool]) -> Series:
        gain = functools.partial(_gain, scores_of(results, *model), scores_of(results, *baseline))
        label = f"{model[0]} over {baseline[0]}"
        label = f"Paper: {label}" if model[1] else f"{label} as published" if baseline[1] else label
        return Series(label=label, gains=[_over_languages(x, gain) for x in groups.values()], is_published=model[1])

    baseline = results.baseline_for(rows)
    ours = [series((name, False), (baseline, False)) for name in results.names(rows) if name != baseline]
    # A model on its own has only the paper's baseline to be compared with.
    ours = ours or [series((baseline, False), (figure.pairs[0][1], True))]
    theirs = [series((model, True), (base, True)) for model, base in figure.pairs]
    return Chart(
        name=figure.name,
        title=figure.title,
        groups=list(groups),
        series=ours + theirs,
        caveats=caveats(results, rows, results.names(rows)),
    )


def _own_figures(results: Results) -> Iterator[PaperFigure]:
    """Gives a figure for each table of the user's tasks that has a model to compare with its baseline."""
    for table in results.tables:
        if table.name in OWN_TABLES.values() and set(results.names(table.rows)) - {results.baseline_for(table.rows)}:
            title = f"Gain on {table.title.lower()}, averaged over languages"
            yield PaperFigure(
                name=table.name.replace("Table", "Figure"), title=title, table=table, by="group", pairs=[]
            )


def charts(results: Results) -> list[Chart]:
    rows = {table.name: table.ranked_rows for table in results.tables}
    figures = [*paper.FIGURES, *_own_figures(results)]
    return [_chart(results, figure, rows[figure.table.name]) for figure in figures if figure.table.name in rows]
