"""The launch scripts, with stand-ins for the commands that they call."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests import support

pytestmark = pytest.mark.system

# Stands in for gcloud, with a slice that is ready at once and one worker, whose home is the test's folder.
GCLOUD = """case "$*" in
    *describe*) echo ACTIVE;;
    *scp*) for file; do if [[ $file == /* ]]; then cp -r "$file" .; fi; done;;
    *"t5x train"*) for flag; do if [[ $flag == --command=* ]]; then ./ssh "${flag#--command=}" || exit; fi; done;;
esac"""
TPU_COMMANDS = {"gcloud": GCLOUD, "ssh": "", "python3": 'touch "$7/a.whl"', "sleep": "", "ssh-add": "exit 2"}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(script, *arguments, **commands):
        (tmp_path / "calls").touch()
        for name, body in commands.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f'#!/bin/bash\necho "{name} $*" >> ~/calls\n{body}\n')
            (tmp_path / name).chmod(0o755)
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "ZONE": "here"}
        status = subprocess.run([support.ROOT / "launch" / script, *arguments], cwd=tmp_path, env=env, timeout=20)
        return status.returncode, Path(tmp_path, "calls").read_text()

    return run


@pytest.mark.parametrize("status", [0, 1, 138])
def test_slurm_requeues_only_after_its_own_signal(status, launch):
    found, calls = launch("slurm.sbatch", "--gin_file=a.gin", srun=f"exit {status}", scontrol="")
    assert (found, "scontrol requeue 7" in calls) == (status, status == 138)


def test_slurm_gives_each_task_its_cores_and_asks_for_memory(launch, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert "srun --cpus-per-task=6 t5x train" in launch("slurm.sbatch", srun="")[1]
    assert re.search(r"^#SBATCH --mem=\d+G$", (support.ROOT / "launch/slurm.sbatch").read_text(), re.MULTILINE)


@pytest.mark.parametrize(("after_failure", "status", "slices"), [("SUSPENDED", 0, 2), ("ACTIVE", 1, 1)])
def test_a_tpu_is_made_again_after_a_preemption_and_never_left_running(after_failure, status, slices, launch):
    gcloud = f"""case "$*" in
        *create*) echo ACTIVE > state;;
        *describe*) cat state;;
        *"t5x train"*) [ -e failed ] || {{ touch failed; echo {after_failure} > state; exit 1; }};;
    esac"""
    found, calls = launch("tpu.sh", "--gin.A={'b': 'c d'}", **TPU_COMMANDS | {"gcloud": gcloud})
    assert (found, calls.count("resources create"), calls.count("resources delete")) == (status, slices, slices)
    assert r"--gin.A=\{\'b\':\ \'c\ d\'\}" in calls


@pytest.mark.parametrize(
    ("agent", "key", "refusal"),
    [
        ("echo 3072 SHA256:gcloud", "locked", None),
        ("echo 3072 SHA256:other", "open", "does not hold gcloud's key"),
        ("echo 3072 SHA256:other", None, "no usable ssh key"),
        ("exit 1", "open", None),  # The agent is empty.
        ("exit 2", None, None),  # There is no agent, and gcloud makes a key with no passphrase.
        ("exit 2", "locked", "needs a passphrase"),
    ],
)
def test_a_key_that_gcloud_cannot_use_is_refused_before_the_queue(agent, key, refusal, launch, tmp_path, capfd):
    if key:
        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh/google_compute_engine").write_text(key)
    keygen = """case $1 in
        -lf) [ -e "$2" ] && echo 3072 SHA256:gcloud me@here;;
        -y) grep -q open "$5";;
    esac"""
    status, calls = launch("tpu.sh", **TPU_COMMANDS | {"ssh-add": agent, "ssh-keygen": keygen})
    assert (status, "resources create" in calls) == ((1, False) if refusal else (0, True))
    assert (refusal or "") in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="the workers' script needs Linux's commands")
@pytest.mark.parametrize("trainer_status", [0, 3])
def test_a_dropped_connection_neither_stops_the_trainer_nor_starts_another(trainer_status, launch, capfd):
    trainer = f"""touch ~/training
        for _ in $(seq 200); do [ -e ~/reconnected ] || /bin/sleep 0.05; done
        /bin/sleep 0.5; echo "Finished $3"; exit {trainer_status}"""
    # The first connection is hung up during training. The third comes when the trainer has ended.
    ssh = """setsid bash -c "$1" &
        for _ in $(seq 200); do [ -e training ] || /bin/sleep 0.05; done
        kill -HUP -- -$!; touch reconnected
        bash -c "$1"; echo "second connection: $?" >> calls
        bash -c "$1" > /dev/null"""
    status, calls = launch("tpu.sh", "--gin.A='b c'", **TPU_COMMANDS | {"ssh": ssh, "env/bin/t5x": trainer})
    assert len(re.findall("^env/bin/t5x train", calls, re.MULTILINE)) == 1
    assert f"second connection: {trainer_status}" in calls
    assert "Finished --gin.A='b c'" in capfd.readouterr().out
    assert bool(status) == bool(trainer_status)


@pytest.mark.parametrize(("cuda", "extra"), [("12.8", "jax[cuda12]"), ("13.0", "jax[cuda13]")])
def test_the_notebook_installs_jax_for_the_runtimes_cuda(cuda, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", mock.Mock(**{"version.cuda": cuda}))
    cells = json.loads((support.ROOT / "launch/notebook.ipynb").read_text())["cells"]
    *python, install = next(cell["source"] for cell in cells if cell["cell_type"] == "code")
    exec("".join(python), variables := {})
    assert extra in install.format_map(variables)
