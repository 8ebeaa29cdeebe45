"""Estimates every training workload's best speed on a GPU that is not at hand, and prints Markdown.

    python -m benchmarks.estimates [WORKLOAD...] [--target 8xH100]

Each preset's largest step is compiled for the large model, as `t5x plan` does it. That needs JAX's CUDA plugin, and
no GPU, weights or network. Nothing runs, so a real step is slower.
"""

import argparse
import tempfile
from pathlib import Path

import jax

from benchmarks import inputs, steps
from benchmarks.measuring import print_header, print_row
from nguni_jax.plan.targets import find_target
from nguni_jax.platform.errors import UserError

_COLUMNS = (
    "Workload",
    "Target",
    "Microbatches x rows",
    "Attention",
    "GB",
    "Collectives, GB",
    "Best ms a step",
    "Best examples/s",
)
# Larger decoders at 1,024 tokens: the size, the changes to nguni_lm.gin, and the machine that each is meant for.
_LARGE = {"lm-lora-4b": ("4b", {"lora_rank": 16}, "24GB"), "lm-8b": ("8b", {}, "8xH100")}
_WORKLOADS = [*steps.FAMILIES, *_LARGE]


def _estimate(workload: str, named_target: str | None, folder: Path) -> None:
    from nguni_jax.jobs.job import plan_job
    from nguni_jax.plan import costs

    size, changes, usual_target = _LARGE.get(workload, ("large", {}, "H100"))
    kind, target = workload.partition("-")[0], find_target(named_target or usual_target)
    costs.require_real_compiler(target)
    model = inputs.random_model(f"{steps.FAMILIES[kind]}-{size}")
    job = plan_job(steps.recipe(kind, model.name, folder).model_copy(update=changes), folder, model)
    step = costs.compile_step(job, target)
    trainer, kernel = step.trainer, step.trainer.compute.attention_kernel
    print_row(
        workload,
        f"{target.count} x {target.name}",
        f"{trainer.microbatches} x {trainer.rows_per_device(step.rows)}",
        kernel.name if kernel else "plain",
        f"{step.device_bytes / 1e9:.1f}",
        f"{step.best.collective_bytes / 1e9:.1f}",
        f"{1e3 * step.best.seconds:,.1f}",
        f"{job.settings.batch_size / step.best.seconds:,.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.estimates", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(_WORKLOADS)}")
    parser.add_argument("--target", help="NVIDIA GPUs, named as for `t5x plan`; default: the workload's own")
    options = parser.parse_args()
    if unknown := set(options.workloads).difference(_WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    jax.config.update("jax_platforms", "cpu")
    try:
        print("These are estimates, from the compiled steps.")
        print_header(*_COLUMNS)
        for workload in options.workloads or _WORKLOADS:
            with tempfile.TemporaryDirectory() as folder:
                _estimate(workload, options.target, Path(folder))
    except UserError as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
