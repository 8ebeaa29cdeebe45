"""Real processes on 127.0.0.1 do what one does."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests import support, t5_support, xlmr_support

pytestmark = pytest.mark.system

# With several threads, XLA runs a CPU's collectives side by side, and Gloo then deadlocks now and then.
ENV = {
    "JAX_PLATFORMS": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_multi_thread_eigen=false",
}


@contextlib.contextmanager
def job(count, line, *arguments, devices=1, folders=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = f"--coordinator_address=127.0.0.1:{free.getsockname()[1]}", f"--process_count={count}"
    processes = []
    for index in range(count):
        with Path(f"host-{index}.log").open("w") as log:
            command = support.argv(line, *arguments, *flags, f"--process_index={index}")
            env, cwd = os.environ | ENV | {"JAX_NUM_CPU_DEVICES": str(devices)}, folders and folders[index]
            processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=cwd))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def finish(processes, status=0):
    statuses = [process.wait(300) for process in processes]
    logs = [Path(f"host-{index}.log").read_text() for index in range(len(processes))]
    assert statuses == [status] * len(processes), logs
    assert not any("Traceback" in log for log in logs), logs
    return logs


def run(count, *arguments, **options):
    with job(count, *arguments, **options) as processes:
        return finish(processes)


def wait_for(condition, processes):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert all(process.poll() is None for process in processes), Path("host-0.log").read_text()
        time.sleep(0.003)


@pytest.mark.parametrize(("first", "then"), [(2, 1), pytest.param(4, 2, marks=pytest.mark.slow)])
def test_a_host_dies_in_a_save_and_another_number_of_them_go_on(first, then, finished_run, t5x, own_cache):
    train = support.SHORT_RUN, "--gin.MODEL_DIR=run", "--gin.SHARDING=full", "--gin.TENSOR_PARALLELISM=2"
    with job(first, *train, devices=2) as processes:
        wait_for(Path("run/checkpoint_8.orbax-checkpoint-tmp").exists, processes)
        processes[-1].kill()
        assert all(process.wait(200) for process in processes)
    log = Path("host-0.log").read_text()
    assert "Another host has stopped" in log
    assert (log.count("Preparing"), Path("host-1.log").read_text().count("Preparing")) == (4, 0)
    assert f"on {first} hosts, fully sharded {first} ways, tensor-parallel 2 ways" in log
    assert not Path("run/checkpoint_8").exists()

    log = t5x(*train[:2]) if then == 1 else run(then, *train[:2])[0]
    assert "Resuming from run/checkpoint_4" in log
    np.testing.assert_allclose(support.losses("run"), support.losses(finished_run), rtol=1e-4)
    ours, alone = (support.json_lines(Path(x) / "training_eval/metrics.jsonl") for x in ("run", finished_run))
    assert ours == [record | {"loss": pytest.approx(record["loss"], rel=1e-4)} for record in alone]


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_a_tagger_stops_for_any_hosts_signal_and_scores_as_on_one(count, random_xlmr, t5x):
    xlmr_support.write_tasks()
    train = f"train --gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH={random_xlmr}"
    train += " --gin.MIXTURE_OR_TASK_NAME=ner --gin.BATCH_SIZE=8 --gin.LEARNING_RATE=1e-2 --gin.EPOCHS=6"
    t5x(train, "--gin.MODEL_DIR=alone"), t5x("eval --gin_file=alone/config.gin")
    with job(count, train, "--gin.MODEL_DIR=run", "--gin.SHARDING=full") as processes:
        wait_for(lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size, processes)
        processes[-1].send_signal(signal.SIGTERM)
        assert "Stopped by SIGTERM and saved" in finish(processes, 128 + signal.SIGTERM)[0]
    run(count, train, "--gin.MODEL_DIR=run")
    np.testing.assert_allclose(support.losses("run"), support.losses("alone"), rtol=2e-3)
    assert not any("f1_micro" in log for log in run(count, "eval --gin_file=run/config.gin")[1:])
    for name in "inference_eval/ner-metrics.jsonl", "eval/inference_eval/ner-000027.jsonl":
        assert Path("run", name).read_text() == Path("alone", name).read_text()


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_generation_is_in_order_even_if_a_host_gets_no_input(count, random_byt5, t5x):
    Path("many.txt").write_text("\n".join(t5_support.PHRASES[:7]))
    Path("one.txt").write_text("Molo")
    infer = (
        f"infer --gin.CHECKPOINT_PATH={random_byt5} --gin.INFER_FILE=*.txt",
        "--gin.TASK_FEATURE_LENGTHS={'targets': 9}",
    )
    t5x(*infer, "--gin.INFER_OUTPUT_DIR=alone")
    run(count, *infer, "--gin.INFER_OUTPUT_DIR=shared")
    for name in "many.txt-predict.jsonl", "one.txt-predict.jsonl":
        assert Path("shared", name).read_text() == Path("alone", name).read_text()


def test_a_folder_that_is_not_shared_is_refused_on_every_host(t5x):
    Path("a").mkdir(), Path("b").mkdir()
    with job(2, support.SHORT_RUN, folders=["a", "b"]) as processes:
        assert all(process.wait(200) for process in processes)
    assert "Some hosts cannot see runs/demo" in Path("host-0.log").read_text()


def test_one_host_never_looks_for_a_cluster(finished_run, t5x, monkeypatch):
    import jax

    monkeypatch.setattr(jax.distributed, "initialize", pytest.fail)
    for name in "JOB_ID", "NTASKS", "STEP_NODELIST", "PROCID", "LOCALID":
        monkeypatch.setenv(f"SLURM_{name}", "4")
    shutil.copytree(finished_run, "run")
    assert "already complete" in t5x(support.SHORT_RUN, "--gin.MODEL_DIR=run")
    assert "Give all three" in t5x(support.SHORT_RUN, "--process_count=2", fails=True)
