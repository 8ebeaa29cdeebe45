"""Flax's weights load without PyTorch, and a hub model is refused before its weights are downloaded."""

import hashlib
import http.server
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from flax import serialization, traverse_util

from nguni_jax.checkpoints.loading import open_model
from nguni_jax.platform.errors import UserError
from tests import support
from tests.test_lazy_weights import assert_parts_match

TRANSFORMERS_4 = Path(sys.prefix) / "transformers-4"
COMMIT = "a" * 40
FLAX, PICKLE = "flax_model.msgpack", "pytorch_model.bin"

WRITE_IN_VERSION_4 = """
import sys, flax.serialization, jax.numpy as jnp, transformers
clip = jnp.clip  # Its T5 uses a keyword that JAX has since renamed.
jnp.clip = lambda x, min=None, max=None, a_max=None: clip(x, min, max if a_max is None else a_max)
for source in sys.argv[1:]:
    kind = transformers.FlaxAutoModelForMaskedLM if "xlmr" in source else transformers.FlaxAutoModelForSeq2SeqLM
    model = kind.from_pretrained(source, from_pt=True)
    flax.serialization.MAX_CHUNK_SIZE = 2**30
    model.save_pretrained(f"{source}-whole")
    flax.serialization.MAX_CHUNK_SIZE = 5000
    model.save_pretrained(f"{source}-pieces", max_shard_size="200KB")
"""


def as_pickle(folder):
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / PICKLE)
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.skipif(not TRANSFORMERS_4.exists(), reason="`make test` installs Transformers 4")
@pytest.mark.system
def test_flax_files_that_transformers_4_wrote_hold_the_same_model(random_byt5, random_xlmr, tmp_path):
    sources = [
        as_pickle(shutil.copytree(random_byt5, tmp_path / "untied")),
        as_pickle(support.write_random_t5(tmp_path / "tied", tied=True, feed_forward_proj="relu")),
        as_pickle(shutil.copytree(random_xlmr, tmp_path / "xlmr")),
    ]
    env = os.environ | {"PYTHONPATH": str(TRANSFORMERS_4), "HF_HUB_OFFLINE": "1"}
    names = [source.name for source in sources]
    subprocess.run([sys.executable, "-c", WRITE_IN_VERSION_4, *names], env=env, cwd=tmp_path, check=True)
    for source in sources:
        assert Path(f"{source}-pieces/{FLAX}.index.json").exists()
        for folder in Path(f"{source}-whole"), Path(f"{source}-pieces"):
            for tokenizer in source.glob("tokenizer*"):
                shutil.copy(tokenizer, folder)
            assert open_model(str(folder)).config == open_model(str(source)).config
            support.assert_same_weights(folder, source)
            assert_parts_match(folder)


def flax_bytes(folder, dtype=np.float32):
    tree = {}
    for name, array in safetensors.numpy.load_file(folder / "model.safetensors").items():
        is_embedding = "shared" in name or "relative_attention_bias" in name
        leaf = "embedding" if is_embedding else "kernel" if array.ndim == 2 else "weight"
        tree[*name.split(".")[:-1], leaf] = (array.T if leaf == "kernel" else array).astype(dtype)
    return serialization.to_bytes(traverse_util.unflatten_dict(tree))


def test_a_flax_file_in_bfloat16(random_byt5, tmp_path):
    shutil.copy(random_byt5 / "config.json", tmp_path)
    (tmp_path / FLAX).write_bytes(flax_bytes(random_byt5, ml_dtypes.bfloat16))
    found = support.weights_of(tmp_path)
    for name, array in support.weights_of(random_byt5).items():
        np.testing.assert_array_equal(found[name], array.astype(ml_dtypes.bfloat16).astype(np.float32), strict=True)


def test_a_damaged_flax_file_gets_a_message(random_byt5, tmp_path):
    shutil.copy(random_byt5 / "config.json", tmp_path)
    whole = flax_bytes(random_byt5)
    cut = [whole[:size] for size in (*range(120), len(whole) // 2, len(whole) - 1)]
    for contents in *cut, b"version https://git-lfs", whole.replace(b"float32", b"float16", 1):
        (tmp_path / FLAX).write_bytes(contents)
        with pytest.raises(UserError, match="is damaged"):
            open_model(str(tmp_path))


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the repository me/model from `server.folder`, and notes each download in `server.sent`."""

    def do_GET(self):
        path, folder = urlsplit(self.path).path, self.server.folder
        name = path.rpartition("/")[2]
        if "/resolve/" in path:
            body = (folder / name).read_bytes()
            if self.command == "GET":
                self.server.sent.append(name)
        elif "/tree/" in path:
            files = [{"type": "file", "path": x.name, "size": x.stat().st_size, "oid": "1"} for x in folder.iterdir()]
            body = json.dumps(files).encode()
        else:
            siblings = [{"rfilename": x.name} for x in folder.iterdir()]
            body = json.dumps({"id": "me/model", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(random_byt5, tmp_path, monkeypatch):
    """Stands in for the hub, with a model published as ByT5 is: a pickle and a Flax file, but no safetensors."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.sent = as_pickle(shutil.copytree(random_byt5, tmp_path / "published")), []
        (server.folder / FLAX).write_bytes(flax_bytes(random_byt5))
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setattr(huggingface_hub.constants, name.replace("HF_ENDPOINT", "ENDPOINT"), value)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.shutdown()


def weights_sent(hub):
    return [name for name in hub.sent if not name.endswith((".json", ".model"))]


def set_pytorch(monkeypatch, version):
    def find(name):
        if name != "torch":
            return importlib.metadata.distribution(name).version
        if version is None:
            raise importlib.metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(importlib.metadata, "version", find)


@pytest.mark.system
def test_training_from_the_hub_needs_no_pytorch(hub, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from nguni_jax.cli.main import main; main(sys.argv[1:])"
    flags = "--gin.INITIAL_CHECKPOINT_PATH=me/model", "--gin.TRAIN_STEPS=1", f"--gin.MODEL_DIR={tmp_path}/run"
    subprocess.run([sys.executable, "-c", program, "train", "--gin_file=demo.gin", *flags], check=True)
    assert weights_sent(hub) == [FLAX]


@pytest.mark.parametrize(("version", "file"), [(None, FLAX), ("2.10.0", FLAX), ("2.11.0+cpu", PICKLE)])
def test_one_set_of_weights_is_fetched_and_then_serves_offline(version, file, hub, random_byt5, monkeypatch):
    set_pytorch(monkeypatch, version)
    support.assert_same_weights("me/model", random_byt5)
    set_pytorch(monkeypatch, "2.13.0")
    assert open_model("me/model").revision == COMMIT
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    support.assert_same_weights("me/model", random_byt5)
    assert weights_sent(hub) == [file]


def test_a_cached_pickle_without_pytorch(hub, monkeypatch):
    open_model("me/model")
    set_pytorch(monkeypatch, None)
    with monkeypatch.context() as offline, pytest.raises(UserError, match="needs PyTorch"):
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        open_model("me/model")
    open_model("me/model")
    assert weights_sent(hub) == [PICKLE, FLAX]


def test_shards_are_fetched_only_if_all_are_published(hub, random_byt5):
    tensors = safetensors.torch.load_file(random_byt5 / "model.safetensors")
    huggingface_hub.save_torch_state_dict(tensors, hub.folder, max_shard_size="100KB")
    shards = sorted(path.name for path in hub.folder.glob("*.safetensors"))
    support.assert_same_weights("me/model", random_byt5)
    assert sorted(weights_sent(hub)) == shards
    hub.sent.clear(), shutil.rmtree(os.environ["HF_HUB_CACHE"]), (hub.folder / shards[-1]).unlink()
    open_model("me/model")
    assert weights_sent(hub) == [PICKLE]


def assert_refused_early(hub, message):
    with pytest.raises(UserError, match=message):
        open_model("me/model")
    assert not weights_sent(hub)


@pytest.mark.parametrize(("version", "message"), [(None, "not installed"), ("2.9.1", "2.9.1 is installed")])
def test_a_pickle_is_not_fetched_without_a_recent_pytorch(version, message, hub, monkeypatch):
    (hub.folder / FLAX).unlink()
    set_pytorch(monkeypatch, version)
    assert_refused_early(hub, f"PyTorch 2.11 or later.*{message}")


BYTE_PAIRS = json.dumps({"model": {"type": "BPE", "vocab": {"a": 0}}, "added_tokens": []})


@pytest.mark.parametrize(
    ("changes", "files", "message"),
    [
        ({"model_type": "vit"}, {}, "of type vit"),
        ({"feed_forward_proj": "gated-tanh"}, {}, "activation"),
        ({"feed_forward_proj": 3}, {}, "wrong type"),
        ({"d_model": -1}, {}, "emb_dim"),
        ({"quantization_config": {"load_in_8bit": True}}, {}, "quantised"),
        ({"vocab_size": 100}, {}, "only 100 embeddings"),
        ({"tokenizer_class": None, "vocab_size": 500}, {}, "has no tokenizer"),
        ({"tokenizer_class": None}, {"tokenizer.json": BYTE_PAIRS}, "has no </s>"),
        ({"tokenizer_class": None}, {"spiece.model": "not a model"}, "tokenizer of me/model"),
        ({}, {"config.json": None}, "no config.json"),
        ({}, {FLAX: None, PICKLE: None}, "no complete set of weights"),
    ],
)
def test_an_unusable_t5_is_refused_before_its_weights_are_fetched(changes, files, message, hub):
    config = hub.folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    (hub.folder / "generation_config.json").write_text("{}")
    for name, text in files.items():
        if text is None:
            (hub.folder / name).unlink()
        else:
            (hub.folder / name).write_text(text)
    assert_refused_early(hub, message)


@pytest.mark.parametrize(
    ("changes", "message"), [({"hidden_act": "relu"}, "hidden_act"), ({"tie_word_embeddings": False}, "not tied")]
)
def test_an_unusable_xlmr_is_refused_before_its_weights_are_fetched(changes, message, hub, random_xlmr, tmp_path):
    hub.folder = shutil.copytree(random_xlmr, tmp_path / "xlmr")
    config = hub.folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert_refused_early(hub, message)
