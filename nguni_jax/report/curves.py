"""Draws scores against the step of a checkpoint or the size of the training set, and a run's own losses."""

import collections
import dataclasses
import math
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from nguni_jax.catalogue.published import Row
from nguni_jax.platform.errors import UserError
from nguni_jax.report.figures import COLOURS, Picture
from nguni_jax.report.notes import caveats
from nguni_jax.report.results import Results, Training
from nguni_jax.report.tables import METRICS
from nguni_jax.sweep.saved_predictions import read_records

_PANELS_ACROSS = 3
_MOST_MARKED_POINTS = 30


class Point(NamedTuple):
    x: int
    y: float
    spread: float = math.nan
    """It is unknown for one seed, which then gets no band."""


Panel = dict[str, list[Point]]
"""The points of each line, by its name."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curves(Picture):
    x_label: str
    panels: dict[tuple[str, str], Panel]
    """The panels, by their titles and by what they measure."""
    notes: list[str]
    is_logarithmic: bool = False

    @property
    def caption(self) -> str:
        return " ".join([f"{self.title}.", *self.notes])

    def _draw_panel(self, axes: Axes, panel: Panel, names: list[str]) -> None:
        for name, points in panel.items():
            (x, y, spread), colour = np.array(sorted(points)).T, COLOURS[names.index(name) % len(COLOURS)]
            axes.plot(
                x, y, color=colour, marker="o" if len(x) <= _MOST_MARKED_POINTS else "", markersize=3.5, label=name
            )
            axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.2, linewidth=0)
        if self.is_logarithmic:
            axes.set_xscale("log")
            axes.set_xticks(sorted({point.x for points in panel.values() for point in points}))
            axes.minorticks_off()
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.set_xlabel(self.x_label)
        axes.spines[["top", "right"]].set_visible(False)

    def _draw(self) -> Figure:
        names = list(dict.fromkeys(name for panel in self.panels.values() for name in panel))
        across = min(_PANELS_ACROSS, len(self.panels))
        down = math.ceil(len(self.panels) / across)
        figure = Figure(figsize=(max(4.8, 2.7 * across), 2.5 * down + 0.3 + 0.2 * len(names)), layout="constrained")
        lines: dict[str, object] = {}
        for number, ((title, measure), panel) in enumerate(self.panels.items(), 1):
            axes = figure.add_subplot(down, across, number, title=textwrap.fill(title, 32), ylabel=measure)
            self._draw_panel(axes, panel, names)
            lines |= dict(zip(panel, axes.lines, strict=True))
        labels = [textwrap.fill(name, 60) for name in lines]
        figure.legend(list(lines.values()), labels, loc="outside lower center", frameon=False)  # type: ignore[call-overload]
        return figure


def _score_curves(
    results: Results, name: str, x_label: str, place: Callable[[str, Training], tuple[str, int] | None]
) -> Iterator[Curves]:
    """Draws the columns for which `place` gives a line and an x, on each test set where a line has several."""
    panels, rows, columns = {}, list[Row](), dict[str, None]()
    for row in (row for table in results.tables for row in table.ranked_rows):
        panel: Panel = collections.defaultdict(list)
        for (column, _), training in results.trainings_for([row], results.names([row])).items():
            if (where := place(column, training)) and (summary := results.summary(column, row)):
                spread = math.nan if summary.deviation is None else summary.deviation
                panel[where[0]].append(Point(where[1], summary.mean, spread))
                columns[column] = None
        if any(len(points) > 1 for points in panel.values()):
            panels[results.title_of(row), METRICS[row.metric]] = panel
            rows.append(row)
    if panels:
        notes = ["A line is the mean over the seeds, and its band one standard deviation either way."]
        yield Curves(
            name=name,
            title=f"Test score against {x_label.lower()}",
            x_label=x_label,
            panels=panels,
            notes=notes + caveats(results, rows, list(columns)),
            is_logarithmic=name == "Sizes",
        )


def sweep_curves(results: Results) -> list[Curves]:
    def by_step(column: str, training: Training) -> tuple[str, int] | None:
        model, mark = results.columns[column]
        return (model.run + mark, model.step) if model.run and model.step is not None else None

    def by_size(column: str, training: Training) -> tuple[str, int] | None:
        variant, size = training.plan.variant, training.plan.settings.get("MAX_TRAIN_EXAMPLES")
        return (column.removesuffix(f" ({variant})"), size) if size and variant else None

    return [
        *_score_curves(results, "Steps", "Training step", by_step),
        *_score_curves(results, "Sizes", "Training examples", by_size),
    ]


def run_curves(folder: Path) -> Curves:
    """Reads a run's logs, and gives its training loss and each metric of its validations."""
    logs = [folder / name for name in ("metrics.jsonl", "training_eval/metrics.jsonl")]
    steps, validations = (read_records(path) if path.exists() and path.stat().st_size else [] for path in logs)
    if not steps:
        raise UserError(f"The run in {folder} has logged no step yet.")
    panels: dict[tuple[str, str], Panel] = collections.defaultdict(lambda: collections.defaultdict(list))
    panels["Training", "loss"]["training"] = [Point(x["step"], x.get("loss_per_token", x["loss"])) for x in steps]
    for record in validations:
        step, task = record.pop("step"), record.pop("task")
        for metric, value in record.items():
            panels["Validation", METRICS.get(metric, metric)][task].append(Point(step, value))
    return Curves(name="Curves", title="Loss and validation against step", x_label="Step", panels=panels, notes=[])
