"""What a released version stored still opens, whole."""

import shutil
from pathlib import Path

import pytest

from tests import support

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("run", [path.stem for path in sorted(STORED.glob("format_*.gin"))])
def test_a_stored_run_resumes_to_its_recorded_losses(run, t5x):
    """Its log runs on past its checkpoint, so this checks the weights, the optimizer, the batches and the dropout."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    t5x("export", run, "out")
    support.assert_same_logits(run, support.torch_model("out"))
    assert "Resuming from" in t5x(f"train --gin_file={run}.gin")
    assert support.losses(run) == pytest.approx(support.losses(STORED / run), rel=1e-5)
