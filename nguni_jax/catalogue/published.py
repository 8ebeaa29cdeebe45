"""Defines the shape of a paper's tables and figures, as plain data."""

import csv
import dataclasses
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """One score: of a model fine-tuned on `training`, and tested on `task`."""

    group: str
    """What it is averaged with, in a leaderboard or a figure."""
    dataset: str
    language: str
    training: str
    task: str
    metric: str
    note: str = ""
    is_zero_shot: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperTable:
    name: str
    title: str
    rows: list[Row]
    notes: list[str] = dataclasses.field(default_factory=list)
    """Where our protocol may differ from the paper's."""
    decimals: int = 2

    @property
    def ranked_rows(self) -> list[Row]:
        """The row of each task's first metric."""
        return list({row.task: row for row in reversed(self.rows)}.values())[::-1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperFigure:
    """The proportional gain of one model over another, averaged over the rows that share a group or a language."""

    name: str
    title: str
    table: PaperTable
    by: str
    pairs: list[tuple[str, str]]
    """The paper's own: an adapted model, and what it is compared with."""


class Published(NamedTuple):
    """A score and its deviation, as the paper prints them."""

    value: str
    deviation: str


def read_published(path: Path) -> dict[tuple[str, str, str], dict[str, Published]]:
    """Reads the paper's scores, keyed by training set, task and metric, and then by model."""
    figures: dict[tuple[str, str, str], dict[str, Published]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for x in csv.DictReader(file):
            by_model = figures.setdefault((x["training"], x["task"], x["metric"]), {})
            by_model[x["model"]] = Published(x["value"], x["deviation"])
    return figures
