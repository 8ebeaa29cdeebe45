"""Stored weights can be read in parts, and each of several hosts reads only its share."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.torch
import tensorstore
import torch

from nguni_jax.checkpoints.history import RunRecord
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.saving import CheckpointWriter
from nguni_jax.compat.t5x import t5x_checkpoints
from nguni_jax.models.network import Network
from nguni_jax.platform import sharding
from nguni_jax.platform.errors import UserError
from tests import support


def save_as_checkpoint(source, run):
    model, steps = open_model(str(source)), dict.fromkeys(["first_step", "step", "last_step"], 0)
    record = RunRecord(base_model=None, recipe={"OPTIMIZER": "none"}, dtypes=["float32"], software="", **steps)
    writer = CheckpointWriter(run, model.config, model.vocabulary, model.generation, keep=1, keep_period=None)
    shapes = sharding.shard_state(sharding.make_mesh(fsdp=jax.device_count()), Network(model.config).shapes, {})
    writer.save(
        jax.device_put(dict(model.read_weights()), sharding.shardings_of(shapes)),
        {"none": jax.numpy.zeros(1)},
        [record],
    )
    writer.wait()
    return run / "checkpoint_0"


def stored_as(form, source, folder):
    if form == "ours":
        return save_as_checkpoint(source, folder)
    if form == "t5x":
        return t5x_checkpoints.export(open_model(str(source)), folder)
    weights = shutil.copytree(source, folder) / "model.safetensors"
    tensors = safetensors.torch.load(weights.read_bytes())
    if form == "bfloat16":
        safetensors.torch.save_file({name: x.bfloat16() for name, x in tensors.items()}, weights)
    elif form == "bin":
        weights.unlink()
        torch.save(tensors, folder / "pytorch_model.bin")
    return folder


def assert_parts_match(folder):
    model, random = open_model(str(folder)), np.random.default_rng(0)
    wholes = dict(model.read_weights())
    for name, weight in model.open_weights():
        assert weight.shape == wholes[name].shape
        inner = tuple(slice(*sorted(random.choice(size + 1, 2, replace=False))) for size in weight.shape)
        for part in inner, (), (slice(-1, None),), (slice(1, 1),), (slice(None, None, -2),) * len(weight.shape):
            np.testing.assert_array_equal(weight[part], wholes[name][part], strict=True)
        weight[()].fill(7)
        np.testing.assert_array_equal(np.asarray(weight), wholes[name], strict=True)
        assert wholes[name].dtype == np.float32 and not (wholes[name] == 7).any()


@pytest.mark.parametrize("form", ["safetensors", "bfloat16", "bin", "ours", "t5x"])
def test_a_part_equals_that_slice_of_the_whole(form, random_byt5, tmp_path):
    folder = stored_as(form, random_byt5, tmp_path / "model")
    assert_parts_match(folder)
    if form != "bfloat16":
        support.assert_same_weights(folder, random_byt5)


@support.needs_oracle
@pytest.mark.parametrize("form", ["legacy", "orbax"])
def test_parts_of_what_t5x_itself_wrote(form):
    assert_parts_match(support.ORACLE / form)


def test_parts_of_an_xlmr_and_of_format_1(random_xlmr):
    assert_parts_match(random_xlmr)
    assert_parts_match(Path(__file__).with_name("stored") / "format_1")


def bytes_read_by_tensorstore():
    (metric,) = tensorstore.experimental_collect_matching_metrics("/tensorstore/kvstore/file/bytes_read", True)
    return metric["values"][0]["value"]


SAVE_ON_EVERY_DEVICE = """
import pathlib, sys
from tests.test_lazy_weights import save_as_checkpoint
save_as_checkpoint(*map(pathlib.Path, sys.argv[1:]))
"""


def test_a_share_of_a_sharded_checkpoint_takes_only_its_bytes_from_the_disk(tmp_path):
    source = support.write_random_t5(tmp_path / "model", d_model=128, d_ff=4096)
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(
        [sys.executable, "-c", SAVE_ON_EVERY_DEVICE, source, tmp_path], env=env, cwd=support.ROOT, check=True
    )
    weight = dict(open_model(str(tmp_path)).open_weights())["encoder/layers/mlp/linear/kernel"]
    before = bytes_read_by_tensorstore()
    share = weight[:, :, 1024:2048]
    assert share.nbytes <= bytes_read_by_tensorstore() - before < 1.1 * share.nbytes


def change_in_place(checkpoint):
    values = support.weights_of(checkpoint)["embedding"][-1].tobytes()
    for path in (checkpoint / "weights").rglob("d/*"):
        path.write_bytes(path.read_bytes().replace(values, bytes(len(values))))


def test_a_whole_read_checks_the_checksum(random_byt5, tmp_path):
    change_in_place(path := save_as_checkpoint(random_byt5, tmp_path))
    with pytest.raises(UserError, match="is damaged"):
        np.asarray(dict(open_model(str(path)).open_weights())["embedding"])
    with pytest.raises(UserError, match="is damaged"):
        next(open_model(str(path)).read_weights())


ON_EACH_HOST = """
import dataclasses, json, sys
import jax, numpy as np
from jax.sharding import Mesh
from nguni_jax.platform import hosts, sharding
from nguni_jax.checkpoints.shares import put_weight
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.platform.errors import UserError
from nguni_jax.models.network import Network

address, index, *folders = sys.argv[1:]
hosts.join(address, 2, int(index))


def load(folder, devices):
    model, counts = open_model(folder), []
    shapes = sharding.shard_state(Mesh(devices, ("data", "fsdp", "tensor")), Network(model.config).shapes, {})
    placed = {}
    for name, weight in model.open_weights():
        def counted(part):
            array = weight.read(part)
            counts.append(array.size)
            return array
        placed[name] = put_weight(dataclasses.replace(weight, read=counted), shapes[name].sharding)
    for name, whole in model.read_weights():
        assert all(np.array_equal(x.data, whole[x.index]) for x in placed[name].addressable_shards), name
    return sum(counts)


by_host = np.reshape(jax.devices(), (2, 2))
meshes = by_host.reshape(1, 4, 1), by_host.T.reshape(1, 4, 1), by_host.T.reshape(2, 2, 1)
results = []
for folder in folders:
    try:
        results.append([load(folder, devices) for devices in meshes])
    except UserError as error:
        results.append(str(error))
open(f"host-{index}.json", "w").write(json.dumps(results))
"""


def cut_in_two_and_lose_a_half(checkpoint):
    folder, values = checkpoint / "target.token_embedder.embedding", support.weights_of(checkpoint)["embedding"]
    metadata = json.loads((folder / ".zarray").read_text()) | {"chunks": [192, 40]}
    shutil.rmtree(folder)
    spec = {"driver": "zarr", "kvstore": f"file://{folder}/", "metadata": metadata}
    tensorstore.open(spec, create=True).result().write(values).result()
    (folder / "1.0").unlink()


def test_each_of_two_hosts_reads_half_and_both_hear_of_damage_in_one_share(random_byt5, tmp_path):
    """A host's two devices hold adjoining parts, then parts that lie apart, and then the same part."""
    forms = ["safetensors", "ours", "t5x", "ours", "t5x"]
    folders = [stored_as(form, random_byt5, tmp_path / str(n)) for n, form in enumerate(forms)]
    change_in_place(folders[3])
    cut_in_two_and_lose_a_half(folders[4])
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = [sys.executable, "-c", ON_EACH_HOST, f"127.0.0.1:{free.getsockname()[1]}"]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo", "JAX_NUM_CPU_DEVICES": "2"}
    env["PYTHONPATH"] = str(support.ROOT)
    processes = [subprocess.Popen([*command, index, *folders], env=env, cwd=tmp_path) for index in "01"]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    half = sum(x.size for x in support.weights_of(random_byt5).values()) // 2
    for index in "01":
        results = json.loads((tmp_path / f"host-{index}.json").read_text())
        assert results[:3] == [[half] * 3] * 3
        assert all("is damaged" in message for message in results[3:])
