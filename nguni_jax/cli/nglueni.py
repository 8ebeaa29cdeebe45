"""Run the whole benchmark for some models. Running it again, or beside itself, does only what is left."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from nguni_jax.cli import gin_flags
from nguni_jax.platform import gpu_memory
from nguni_jax.platform.errors import UserError

if TYPE_CHECKING:
    from nguni_jax.config.gin_files import Configuration
    from nguni_jax.sweep.experiments import Experiment
    from nguni_jax.sweep.records import Entrant


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a run folder, a checkpoint, a Hugging Face folder or id, or ngrams; RUN@all or RUN@1000,2000 for several "
        "checkpoints; NAME=MODEL names it",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="several workers may share it")
    parser.add_argument(
        "--tasks",
        default="",
        metavar="PATTERNS",
        help="comma-separated, as in 'nlapost_xh,masakha*'; default: the paper's and your own",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="default: 5 for labels and tags, and 1 for text")
    parser.add_argument("--shots", type=int, metavar="N", help="prompt decoders with N examples, and train nothing")
    parser.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="LIST",
        help='values to choose among on validation, as in "LEARNING_RATE=[2e-5, 5e-5]"; repeatable',
    )
    parser.add_argument(
        "--grid", action="store_true", help="the paper's search for the headline model's rate and batch"
    )
    parser.add_argument(
        "--joint", action="store_true", help="also train one model on each dataset's languages together"
    )
    parser.add_argument("--keep_weights", action="store_true", help="keep each cell's fine-tuned model")
    parser.add_argument("--dry_run", action="store_true", help="print the plan, and change nothing")
    gin_flags.add_arguments(parser)


def _experiments(
    arguments: argparse.Namespace, configuration: "Configuration", patterns: list[str], models: list["Entrant"]
) -> list["Experiment"]:
    from nguni_jax.sweep.experiments import find_experiments, find_prompted

    if (shots := configuration.macros.get("SHOTS")) is None:
        for name in configuration.macros:
            if name.rpartition("/")[2] in ("PROMPT", "USE_CHAT_TEMPLATE"):
                raise UserError(f"{name} would have no effect here. It is used only with --shots.")
        if all(model.is_ngrams for model in models) and (arguments.search or arguments.keep_weights):
            raise UserError("ngrams has no settings to search, and no weights to keep.")
        kinds = {kind for model in models for kind in model.kinds}
        return find_experiments(patterns, configuration.own_tasks, kinds, joint=arguments.joint)
    if type(shots) is not int or shots < 0:
        raise UserError("--shots takes a number from 0.")
    if flag := next((x for x in ("search", "grid", "joint", "keep_weights") if getattr(arguments, x)), None):
        raise UserError(f"--{flag} is for fine-tuning, and --shots trains nothing.")
    if not any(model.can_be_prompted for model in models):
        raise UserError("--shots is for decoders that continue text, and none of these models is one.")
    if tuned := next((model for model in models if model.is_fine_tuned), None):
        raise UserError(f"{tuned.name} has been fine-tuned, so its scores would not be those of prompting alone.")
    return find_prompted(patterns, configuration.own_tasks, shots)


def _points(arguments: argparse.Namespace, experiments: list["Experiment"]) -> dict[str, list[dict]]:
    """Gives the points to search, by the name of the experiment."""
    from nguni_jax.catalogue import paper
    from nguni_jax.sweep.trials import search_points

    names = [experiment.name for experiment in experiments]
    if not arguments.grid:
        return dict.fromkeys(names, search_points(arguments.search))
    if arguments.search:
        raise UserError("--grid is one particular search. Give it or --search, and not both.")
    if paper.GRIDS.keys().isdisjoint(names):
        raise UserError(f"--grid applies only to {', '.join(paper.GRIDS)}, which this sweep does not train on.")
    return paper.GRIDS


def run(arguments: argparse.Namespace) -> int:
    if arguments.seeds is not None and not 1 <= arguments.seeds <= 1000:
        raise UserError("--seeds takes a number from 1 to 1,000.")
    shots = [] if arguments.shots is None else [f"SHOTS = {arguments.shots}"]
    configuration = gin_flags.configuration(arguments, bindings=shots)
    if configuration.macros.get("SHOTS") is None:
        configuration = gin_flags.configuration(arguments, ["finetune.gin"])
    gpu_memory.claim(is_shared=bool(configuration.macros.get("DEVICE_MEMORY_GB")))

    from nguni_jax import catalogue
    from nguni_jax.config import registry
    from nguni_jax.platform import console, gpu_check
    from nguni_jax.platform.buckets import is_bucket
    from nguni_jax.sweep import planning, trials, worker
    from nguni_jax.sweep.cells import Stopped
    from nguni_jax.sweep.entrants import find_entrants

    if is_bucket(arguments.out):
        raise UserError("A sweep's workers need file locks, which a bucket lacks. Give --out a folder on a disk.")
    planning.refuse_own_macros(configuration)
    patterns = arguments.tasks.replace(",", " ").split() or [
        *(task.name for task in catalogue.BENCHMARK),
        *configuration.own_tasks,
    ]
    registry.find_tasks(patterns, configuration.own_tasks)  # A slip shows before gigabytes are read.
    if not arguments.dry_run:
        gpu_check.require_no_idle_gpu()
    models, folder = find_entrants(arguments.models), Path(arguments.out).expanduser()
    experiments = _experiments(arguments, configuration, patterns, models)
    worker.show_missing(experiments)
    if not (experiments := [experiment for experiment in experiments if experiment.can_run]):
        raise UserError("There is nothing to run until some of that data is here.")
    cells = planning.plan_cells(
        folder,
        models,
        trials.by_size(experiments, configuration),
        configuration,
        seeds=arguments.seeds,
        points=_points(arguments, experiments),
        dry_run=arguments.dry_run,
    )
    worker.show_plan(cells)
    for idle in (model for model in models if all(cell.entrant is not model for cell in cells)):
        console.warn(f"None of these tasks suits {idle.name}.")
    if arguments.keep_weights and any(cell.is_tested() and not cell.has_weights() for cell in cells):
        console.warn("Some cells finished without --keep_weights. To have a cell's weights, delete its folder first.")
    if arguments.dry_run:
        return 0

    runner = worker.Worker(arguments.keep_weights)
    try:
        # A second look finds the cells of a worker that has died meanwhile.
        held = runner.work_through(runner.work_through(cells))
    except Stopped as stop:
        return 128 + stop.by
    others = f" Other workers hold {len(held):,}." if held else ""
    console.say(f"\n{sum(cell.is_finished() for cell in cells):,} of {len(cells):,} cells are finished.{others}")
    console.say(f"For the tables: t5x report {shlex.quote(str(folder))}")
    if runner.failures:
        raise UserError("\n  ".join(["These cells failed. The same command tries them again.", *runner.failures]))
    return 0
