"""Times nguni-jax beside its peers on the device present, and prints Markdown. Nothing is downloaded.

    python -m benchmarks [WORKLOAD...]

A CPU gets ByT5-small, XLM-R-base and SmolLM2-135M, and an accelerator larger models. Each side runs in its own process.
All of it takes hours on two cores, and 17 GB of memory. docs/speed.md describes the workloads.
"""

import argparse
import importlib.util
import os
import tempfile
import traceback
from pathlib import Path
from typing import Any

from benchmarks import generation, host, inputs, job, prompting, search, steps
from benchmarks.measuring import (
    Machine,
    Measurement,
    alone,
    describe_machine,
    print_header,
    print_row,
    together,
    torch_ceiling,
)

# With the speed-up aimed at, on a CPU and on an H100.
_RACES = {
    "denoising": (steps, "byt5", 2, 2),
    "mlm": (steps, "xlmr", 3, 2),
    "job": (job, "xlmr", 3, 4),
    **dict.fromkeys(steps.PAIRS, (steps, "byt5", 2, 3)),
    "lora": (steps, "byt5", 2, 2),
    "search": (search, "byt5", 3, 5),
    "lm": (steps, "lm", 2, 2),
    "generation": (generation, "lm", 3, 3),
    "prompting": (prompting, "lm", 5, 5),
}
_COMPILED_TARGETS_ON_H100 = {"denoising": "1.3x", "mlm": "1.5x"}
_ACCURACY_MARGIN = 10  # The seeds differ.
_COLUMNS = "Workload", "Side", "Seconds", "Our speed-up", "Target", "Of ceiling", "Peak GB", "Compiling, s", "Check"


def _optional(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _check(workload: str, ours: Any, theirs: Any, dtype: str) -> str:
    """What shows that a side did the same work as ours. Without that, its time means nothing."""
    if workload in ("search", "generation"):
        same = sum(map(list.__eq__, ours, theirs))
        # Random weights leave many near ties, which rounding to bfloat16 decides.
        agrees, words = dtype != "float32" or same >= 0.75 * len(ours), f"{same} of {len(ours)} outputs as ours"
    elif workload == "job":
        agrees, words = ours > theirs - _ACCURACY_MARGIN, f"accuracy {theirs:.1f}"
    elif workload == "prompting":
        agrees, words = abs(theirs / ours - 1) < (1e-4 if dtype == "float32" else 1e-2), f"log-likelihood {theirs:.1f}"
    else:
        agrees, words = abs(theirs / ours - 1) < 1e-4, f"loss {theirs:.4f}"
    if not agrees:
        raise RuntimeError(f"This side does not agree with ours: {words}.")
    return words


def _model(workload: str, options: argparse.Namespace, machine: Machine, kept: Path) -> Path:
    family = _RACES[workload][1]
    usual = {"byt5": "small", "xlmr": "base", "lm": "small"}[family] if machine.is_cpu else "large"
    return kept / f"{family}-{'tiny' if options.rehearse else usual}"


def _options_for(workload: str, options: argparse.Namespace, machine: Machine, kept: Path) -> argparse.Namespace:
    is_long = machine.is_cpu or workload not in steps.PAIRS
    settings = {
        "workload": workload,
        "model": str(_model(workload, options, machine, kept)),
        "dtype": machine.dtype,
        "is_cpu": machine.is_cpu,
        "steps": options.steps or (3 if is_long else 20),
        "epochs": options.epochs or (1 if machine.is_cpu else 20),
    }
    return argparse.Namespace(**vars(options) | settings)


def _prepare(races: list[str], options: argparse.Namespace, machine: Machine, kept: Path) -> dict[str, float]:
    """Writes the models. On an accelerator it also compiles all our steps at once, and gives the seconds for each."""
    models = {_model(workload, options, machine, kept) for workload in races}
    together([(inputs.write_model, model.name, model) for model in models if not model.exists()])
    ahead = [workload for workload in races if _RACES[workload][0] is steps and not machine.is_cpu]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NGUNI_CACHE_DIR"] = str(kept / "cache")
        calls = [
            (steps.compile_ahead, _options_for(x, options, machine, kept), Path(tempfile.mkdtemp(dir=folder)))
            for x in ahead
        ]
        return dict(zip(ahead, together(calls), strict=True))


def _race(options: argparse.Namespace, machine: Machine, folder: Path, compiling: float | None) -> None:
    workload = options.workload
    module, _, *targets = _RACES[workload]
    ours = alone(module.ours, options, folder)
    ours = ours._replace(compiling=compiling or ours.compiling)

    def show(side: str, found: Measurement, target: str = "") -> None:
        share = ours.flops and ours.flops / found.seconds / machine.ceiling
        figures = _optional(share, ".0%"), _optional(found.peak_gb, ".1f"), _optional(found.compiling, ".0f")
        check = _check(workload, ours.result, found.result, machine.dtype)
        print_row(
            workload, side, f"{found.seconds:.4g}", f"{found.seconds / ours.seconds:.2f}x", target, *figures, check
        )

    show("nguni-jax", ours)
    peer = {"lora": "PEFT", "prompting": "lm-evaluation-harness"}.get(workload, "Transformers")
    if workload == "prompting" and not importlib.util.find_spec("lm_eval"):
        return print_row(workload, peer, "not installed")
    if "eager" in options.peers:
        target = "1x" if machine.is_cpu and machine.dtype == "bfloat16" else f"{targets[not machine.is_cpu]}x"
        show(peer, alone(module.peer, options, folder, False), target)
    if "compiled" in options.peers and workload != "prompting":
        target = "" if machine.is_cpu else _COMPILED_TARGETS_ON_H100.get(workload, "")
        show(f"{peer}, compiled", alone(module.peer, options, folder, True), target)
    if workload == "search" and "ctranslate2" in options.peers:
        if importlib.util.find_spec("ctranslate2"):
            show("CTranslate2" + ", float32" * machine.is_cpu, alone(search.ctranslate2, options, folder), "1x")
        else:
            print_row(workload, "CTranslate2", "not installed")


def _run(workload: str, options: argparse.Namespace, machine: Machine, kept: Path, compiling: float | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Both sides compile from cold, unless ours has already been timed doing so.
        cache = str(kept / "cache") if compiling else folder
        os.environ |= {"NGUNI_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        if workload in _RACES:
            _race(_options_for(workload, options, machine, kept), machine, Path(folder), compiling)
        else:
            for what, seconds, peak in host.WORKLOADS[workload](Path(folder)):
                print_row(what, f"{seconds:.3g}", _optional(peak, ".2f"))


def _describe(machine: Machine, with_peers: bool) -> str:
    speeds = f"{machine.ceiling / 1e9:,.0f} GFLOP/s in XLA"
    if with_peers:
        speeds += f" and {alone(torch_ceiling, machine.dtype) / 1e9:,.0f} in PyTorch"
    return f"On {machine.name} in {machine.dtype}, where a large matrix product runs at {speeds}."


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
    parser.add_argument("--steps", type=_count, help="that are timed; default: 3, or 20 of fine-tuning on a GPU")
    parser.add_argument("--seeds", type=_count, default=5, help="of the job")
    parser.add_argument("--epochs", type=_count, help="of the job; default: 1 on a CPU, else the paper's 20")
    parser.add_argument("--models", metavar="DIR", help="keeps the random models and a GPU's compiled steps here")
    parser.add_argument(
        "--rehearse", action="store_true", help="take an accelerator's path on any device, with tiny models"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads).difference(known):
        parser.error(f"there is no workload {unknown.pop()}")

    workloads, header, failed = options.workloads or known, None, []
    machine = alone(describe_machine, options.dtype)
    machine = machine._replace(is_cpu=machine.is_cpu and not options.rehearse)
    print(_describe(machine, with_peers=bool(options.peers)), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(options.models or scratch)
        compiling = _prepare([workload for workload in workloads if workload in _RACES], options, machine, kept)
        for workload in workloads:
            if header != (header := _COLUMNS if workload in _RACES else ("", "Seconds", "Peak GB")):
                print_header(*header)
            try:
                _run(workload, options, machine, kept, compiling.get(workload))
            except Exception:  # The other workloads may be well.
                traceback.print_exc()
                failed.append(workload)
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
