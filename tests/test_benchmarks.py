"""The benchmark command, with tiny models in place of the real shapes."""

import subprocess
import sys

import pytest

from tests import support


@pytest.mark.slow
def test_steps_and_search_run_and_both_sides_agree(tmp_path, random_byt5, random_xlmr, random_llama):
    for name, model in ("byt5-small", random_byt5), ("xlmr-base", random_xlmr), ("lm-small", random_llama):
        (tmp_path / name).symlink_to(model)
    workloads = ["denoising", "mlm", "t2x", "lora", "search", "lm", "generation"]
    command = [sys.executable, "-m", "benchmarks", *workloads, "--peers=eager", "--steps=1", f"--models={tmp_path}"]
    lines = subprocess.check_output(command, cwd=support.ROOT, text=True).splitlines()
    assert [line.split()[1] for line in lines if "| Transformers |" in line or "| PEFT |" in line] == workloads
