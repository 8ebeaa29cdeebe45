"""Turn a sweep into the paper's tables and figures, and a page to publish. For a run, draw its curves."""

import argparse
from pathlib import Path

from nguni_jax.platform.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out of `t5x nglueni`, or a run folder")
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="NAME",
        help="what others are tested against; one for understanding and one for generation; default: the first",
    )
    parser.add_argument(
        "--model", action="append", default=[], metavar="NAME", help="show only these, in this order; repeatable"
    )
    parser.add_argument("--examples", type=int, default=3, metavar="N", help="of each test set on the page; default: 3")
    parser.add_argument("--quote_own_tasks", action="store_true", help="put examples of your own tasks on the page too")


def run(arguments: argparse.Namespace) -> int:
    if arguments.examples < 0:
        raise UserError("--examples takes a number from 0.")

    from nguni_jax.platform import console
    from nguni_jax.report import formats, publishing
    from nguni_jax.report.results import Results
    from nguni_jax.report.tables import all_tables

    if (arguments.folder.expanduser() / "run.json").exists():
        if arguments.baseline or arguments.model or arguments.quote_own_tasks:
            raise UserError("--baseline, --model and --quote_own_tasks are for a sweep, and this is one run.")
        console.say(f"Wrote {publishing.write_run_report(arguments.folder.expanduser())}, with a PDF beside it.")
        return 0
    results = Results(arguments.folder.expanduser(), arguments.baseline, arguments.model)
    tables = all_tables(results)
    for table in tables:
        formats.show(table)
    for line in results.troubles():
        console.warn(line)
    page = publishing.write_report(results, tables, arguments.examples, arguments.quote_own_tasks)
    console.say(f"Wrote {page}, with Markdown, LaTeX, CSV and the figures beside it.")
    return 0
