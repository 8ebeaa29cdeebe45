"""Runs, data, caches and models at gs:// paths. They run in a network namespace that has only a loopback."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests import bucket_server, support, t5_support
from tests.bucket_server import OBJECTS, put

pytestmark = pytest.mark.system

IS_CUT_OFF = [name for _, name in socket.if_nameindex()] == ["lo"] and "NGUNI_TEST_BUCKETS" in os.environ


def test_with_no_route_outside():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    command = ["unshare", "-rn", sys.executable, "-m", "pytest", "-q", "--tb=short", __file__, "-k", "InABucket"]
    result = subprocess.run(command, env=os.environ | {"NGUNI_TEST_BUCKETS": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(("choice", "expected"), [(None, "GCSFileSystem"), ("true", "ExtendedGcsFileSystem")])
def test_users_get_the_client_that_is_tested_unless_they_choose_another(choice, expected, monkeypatch):
    monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
    if choice:
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", choice)
    # No client is made and the path is never opened, so this needs no namespace.
    program = """import fsspec, gcsfs
from nguni_jax.platform.buckets import as_path
as_path("gs://test/run")
print(*(fsspec.get_filesystem_class(protocol).__name__ for protocol in ("gs", "gcs")))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [expected, expected]


def upload(folder, prefix):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())


def names(prefix):
    return {name.removeprefix(prefix).split("/")[0] for name in OBJECTS if name.startswith(prefix)}


@pytest.fixture(scope="module")
def bucket():
    with socket.socket() as any_socket:  # Brings the namespace's loopback up, as `ip link set lo up` would.
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x41))
    os.environ.update(bucket_server.serve())


class TestInABucket:
    __test__ = IS_CUT_OFF
    pytestmark = pytest.mark.usefixtures("bucket")

    def test_adapt_resume_and_export(self, t5x, monkeypatch):
        upload(support.ROOT / "tasks/model_written_sample", "text")
        monkeypatch.setenv("NGUNI_CACHE_DIR", "gs://test/cache")
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("first-host").resolve()))
        train = support.SHORT_RUN, "--gin.CORPUS={'xh': 'gs://test/text/x*.txt'}", "--gin.KEEP_CHECKPOINTS=2"
        assert "Preparing" in t5x(*train, "--gin.MODEL_DIR=gs://test/run")
        assert names("run/") == {
            "run.json",
            "config.gin",
            "metrics.jsonl",
            "train",
            "training_eval",
            "checkpoint_8",
            "checkpoint_12",
        }

        del OBJECTS["run/checkpoint_12/commit_success.txt"]  # As a kill during that save would leave it.
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path("second-host").resolve()))
        output = t5x("train --gin_file=gs://test/run/config.gin")
        assert "Resuming from gs://test/run/checkpoint_8" in output
        assert "Preparing" not in output
        t5x(*train, "--gin.MODEL_DIR=local")
        support.assert_same_weights("gs://test/run", "local")
        Path("metrics.jsonl").write_bytes(OBJECTS["run/metrics.jsonl"][0])
        assert support.losses(".") == support.losses("local")

        t5x("export gs://test/run gs://test/out"), t5x("export --format t5x gs://test/out gs://test/t5x")
        support.assert_same_weights("gs://test/t5x", "local")
        assert "There is no model folder" in t5x("export gs://test/absent out", fails=True)

    def test_a_task_is_read_scored_and_inferred(self, t5x, random_byt5, monkeypatch):
        t5_support.write_tasks()
        put("task/test.jsonl", Path("first-test.jsonl").read_bytes())
        upload(random_byt5, "model")
        flags = "--gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=first --gin.first/Task.test=gs://test/task/test.jsonl"
        flags += " --gin.CHECKPOINT_PATH=gs://test/model --gin.MODEL_DIR=gs://test/scored --gin.NUM_BEAMS=1"
        t5x(f"eval {flags}"), t5x(f"eval {flags}"), t5x(f"infer {flags}")
        assert "Keeping the 12 lines" in t5x(f"infer {flags}")
        assert OBJECTS["scored/eval/inference_eval/first-metrics.jsonl"][0].count(b"\n") == 2
        assert (
            OBJECTS["scored/infer/first-predict.jsonl"][0]
            == OBJECTS["scored/eval/inference_eval/first-000000.jsonl"][0]
        )

    @support.needs_data
    @support.needs_oracle
    def test_the_benchmarks_data_and_t5xs_checkpoints(self, t5x_json, monkeypatch):
        for folder in "francois-meyer/t2x", "sadilar":
            upload(support.DATA / folder, f"data/{folder}")
        monkeypatch.setenv("NGUNI_DATA_DIR", "gs://test/data")
        counts = t5x_json("data list --json t2x_xh autshumato_en_zu")
        assert (counts["t2x_xh"]["test"], counts["autshumato_en_zu"]["test"]) == (378, 500)
        upload(support.ORACLE, "oracle")
        for form in "legacy", "orbax":
            support.assert_same_weights(f"gs://test/oracle/{form}", support.ORACLE / form)
