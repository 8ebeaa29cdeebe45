"""Times nguni-jax beside its peers on the device present, and prints Markdown. Nothing is downloaded.

    python -m benchmarks [WORKLOAD...]

A CPU gets ByT5-small and XLM-R-base, and an accelerator the large models. Each side runs alone, in its own process.
All of it takes hours on two cores, and 17 GB of memory. docs/speed.md describes the workloads.
"""

import argparse
import importlib.util
import os
import tempfile
import traceback
from pathlib import Path
from typing import Any

from benchmarks import host, inputs, job, search, steps
from benchmarks.measuring import Machine, Measurement, alone, describe_machine

# With the speed-up aimed at, on a CPU and on an H100.
_RACES = {
    "denoising": (steps, "byt5", 2, 2),
    "mlm": (steps, "xlmr", 3, 2),
    "job": (job, "xlmr", 3, 4),
    **dict.fromkeys(steps.PAIRS, (steps, "byt5", 2, 3)),
    "search": (search, "byt5", 3, 5),
}
_COMPILED_TARGETS_ON_H100 = {"denoising": "1.3x", "mlm": "1.5x"}
_ACCURACY_MARGIN = 10  # The seeds differ.
_COLUMNS = "Workload", "Side", "Seconds", "Our speed-up", "Target", "Of ceiling", "Peak GB", "Compiling, s", "Check"


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _optional(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _check(workload: str, ours: Any, theirs: Any, dtype: str) -> str:
    """What shows that a side did the same work as ours. Without that, its time means nothing."""
    if workload == "search":
        same = sum(map(list.__eq__, ours, theirs))
        # Random weights leave many near ties, which rounding to bfloat16 decides.
        agrees, words = dtype != "float32" or same >= 0.75 * len(ours), f"{same} of {len(ours)} outputs as ours"
    elif workload == "job":
        agrees, words = ours > theirs - _ACCURACY_MARGIN, f"accuracy {theirs:.1f}"
    else:
        agrees, words = abs(theirs / ours - 1) < 1e-4, f"loss {theirs:.4f}"
    if not agrees:
        raise RuntimeError(f"This side does not agree with ours: {words}.")
    return words


def _race(workload: str, options: argparse.Namespace, machine: Machine, models: Path, folder: Path) -> None:
    module, family, *targets = _RACES[workload]
    model = models / f"{family}-{('small' if family == 'byt5' else 'base') if machine.is_cpu else 'large'}"
    if not model.exists():
        alone(inputs.write_model, model.name, model)
    settings = {"workload": workload, "model": str(model), "dtype": machine.dtype, "is_cpu": machine.is_cpu}
    settings["steps"] = options.steps or (3 if machine.is_cpu else 20)
    settings["epochs"] = options.epochs or (1 if machine.is_cpu else 20)
    options = argparse.Namespace(**vars(options) | settings)
    ours = alone(module.ours, options, folder)

    def show(side: str, found: Measurement, target: str = "") -> None:
        share = ours.flops and ours.flops / found.seconds / machine.ceiling
        figures = _optional(share, ".0%"), _optional(found.peak_gb, ".1f"), _optional(found.compiling, ".0f")
        check = _check(workload, ours.result, found.result, machine.dtype)
        _print_row(
            workload, side, f"{found.seconds:.4g}", f"{found.seconds / ours.seconds:.2f}x", target, *figures, check
        )

    show("nguni-jax", ours)
    if "eager" in options.peers:
        target = "1x" if machine.is_cpu and machine.dtype == "bfloat16" else f"{targets[not machine.is_cpu]}x"
        show("Transformers", alone(module.peer, options, folder, False), target)
    if "compiled" in options.peers:
        target = "" if machine.is_cpu else _COMPILED_TARGETS_ON_H100.get(workload, "")
        show("Transformers, compiled", alone(module.peer, options, folder, True), target)
    if workload == "search" and "ctranslate2" in options.peers:
        if importlib.util.find_spec("ctranslate2"):
            show("CTranslate2" + ", float32" * machine.is_cpu, alone(search.ctranslate2, options, folder), "1x")
        else:
            _print_row(workload, "CTranslate2", "not installed")


def _run(workload: str, options: argparse.Namespace, machine: Machine, models: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Both sides compile from cold.
        os.environ |= {"NGUNI_CACHE_DIR": folder, "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        if workload in _RACES:
            _race(workload, options, machine, models, Path(folder))
        else:
            for what, seconds, peak in host.WORKLOADS[workload](Path(folder)):
                _print_row(what, f"{seconds:.3g}", _optional(peak, ".2f"))


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known, peers = [*_RACES, *host.WORKLOADS], ["eager", "compiled", "ctranslate2"]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="after the workloads; alone, none")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="default: the trainer's")
    parser.add_argument("--steps", type=_count, help="that are timed; default: 3 on a CPU, else 20")
    parser.add_argument("--seeds", type=_count, default=5, help="of the job")
    parser.add_argument("--epochs", type=_count, help="of the job; default: 1 on a CPU, else the paper's 20")
    parser.add_argument("--models", metavar="DIR", help="keeps the random models here, for the next run")
    options = parser.parse_args()
    if unknown := set(options.workloads).difference(known):
        parser.error(f"there is no workload {unknown.pop()}")

    machine, header, failed = alone(describe_machine, options.dtype), None, []
    print(f"On {machine.name} in {machine.dtype}, where XLA's matrix ceiling is {machine.ceiling / 1e9:,.0f} GFLOP/s.")
    with tempfile.TemporaryDirectory() as models:
        for workload in options.workloads or known:
            if header != (header := _COLUMNS if workload in _RACES else ("", "Seconds", "Peak GB")):
                print()
                _print_row(*header), _print_row(*["---"] * len(header))
            try:
                _run(workload, options, machine, Path(options.models or models))
            except Exception:  # The other workloads may be well.
                traceback.print_exc()
                failed.append(workload)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
