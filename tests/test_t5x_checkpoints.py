"""Reading and writing T5X's checkpoints, against those that upstream T5X wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorstore
from flax import serialization, traverse_util

from nguni_jax import api
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.models.network import Network
from tests import support

pytestmark = [pytest.mark.system, support.needs_oracle]

LEGACY = support.ORACLE / "legacy/checkpoint_5"


def index_of(checkpoint):
    tree = serialization.msgpack_restore((Path(checkpoint) / "checkpoint").read_bytes())
    return traverse_util.flatten_dict(tree, is_leaf=lambda _, node: "driver" in node)


def array_at(checkpoint, spec):
    store = {"driver": "file", "path": f"{Path(checkpoint).resolve()}/{spec['kvstore']['path']}"}
    return tensorstore.open(spec | {"kvstore": store}).result().read().result()


def writable_copy(name):
    subprocess.run(["cp", "-r", "--no-preserve=mode", LEGACY, name], check=True)
    return Path(name)


@pytest.mark.parametrize("form", ["legacy/checkpoint_5", "orbax/checkpoint_5", "orbax"])
def test_logits_also_after_export_to_transformers(form, t5x):
    oracle = dict(np.load(support.ORACLE / "oracle.npz"))
    batch = {name.removeprefix("unpacked/"): x for name, x in oracle.items() if name.startswith("unpacked/")}
    batch |= {
        "encoder_segment_ids": batch["encoder_input_tokens"] > 0,
        "decoder_segment_ids": batch["decoder_loss_weights"],
    }
    model, real = open_model(str(support.ORACLE / form)), batch["decoder_loss_weights"] > 0
    t5x("export", support.ORACLE / form, "out")
    ours = support.our_logits(Network(model.config), dict(model.read_weights()), batch)
    for logits in ours, support.torch_forward(support.torch_model("out"), batch).logits.detach().numpy():
        assert support.relative_error(logits[real], oracle["logits_unpacked_5"][real]) < 1e-5
    assert model.step == 5


def test_greedy_outputs_and_scores_with_no_tensorflow():
    oracle = np.load(support.ORACLE / "oracle.npz")
    inputs, targets, greedy = (
        [np.trim_zeros(row, "b").tolist() for row in oracle[name]]
        for name in ("unpacked/encoder_input_tokens", "unpacked/decoder_target_tokens", "greedy_unpacked_5")
    )
    model = api.load_model(LEGACY, "float32", num_beams=1)
    assert model.generate_from_ids(inputs, 40) == greedy
    assert model.score_ids(list(zip(inputs, targets, strict=True))) == pytest.approx(
        oracle["scores_unpacked_5"], rel=1e-5
    )
    program = "import sys, nguni_jax.api as x; x.load_model(sys.argv[1]); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, LEGACY], check=True)


def test_an_export_holds_what_t5x_itself_wrote(t5x):
    t5x("export --format t5x", support.ORACLE / "orbax/checkpoint_5", "out")
    ours, theirs = index_of("out/checkpoint_5"), index_of(LEGACY)
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        found = array_at("out/checkpoint_5", ours[key]) if isinstance(ours[key], dict) else ours[key]
        np.testing.assert_array_equal(
            found, array_at(LEGACY, expected) if isinstance(expected, dict) else expected, strict=True
        )
        assert not isinstance(expected, dict) or ours[key] == expected
    assert "already exists" in t5x("export --format t5x", LEGACY, "out", fails=True)


def test_another_model_is_exported_at_step_0(t5x, finished_run):
    assert "starts at step 0" in t5x("export --format t5x", finished_run, "out")
    support.assert_same_weights("out", finished_run)


def test_specs_as_in_googles_files_and_a_lost_chunk(t5x):
    copy = writable_copy("copy")
    index = index_of(copy)
    for spec in index.values():
        if isinstance(spec, dict):
            spec["path"] = f"models/byt5/checkpoint_5/{spec['kvstore']['path'].rstrip('/')}"
            spec["kvstore"] = {"driver": "gfile"}
    (copy / "checkpoint").write_bytes(serialization.msgpack_serialize(traverse_util.unflatten_dict(index)))
    folder = copy / "target.token_embedder.embedding"
    values, metadata = support.weights_of(LEGACY)["embedding"], json.loads((folder / ".zarray").read_text())
    shutil.rmtree(folder)
    spec = {"driver": "zarr", "kvstore": f"file://{folder.resolve()}/", "metadata": metadata | {"chunks": [96, 32]}}
    tensorstore.open(spec, create=True).result().write(values).result()
    support.assert_same_weights(copy, LEGACY)
    (folder / "2.0").unlink()
    assert "is damaged" in t5x("export copy out", fails=True)


def test_factored_moments_are_inline_as_t5x_needs(t5x, tmp_path):
    model = support.write_random_t5(tmp_path / "model", d_model=128, d_ff=136, num_layers=1, num_decoder_layers=1)
    t5x("export --format t5x", model, "out")
    index = serialization.msgpack_restore((tmp_path / "out/checkpoint_0/checkpoint").read_bytes())["optimizer"]
    state = index["state"]["param_states"]["encoder"]["layers_0"]["mlp"]["wo"]["kernel"]
    assert {state["v_row"].shape, state["v_col"].shape} == {(128,), (136,)}
    support.assert_same_weights("out", model)


def test_a_model_that_t5xs_format_would_change_is_refused(t5x, tmp_path):
    model = support.write_random_t5(tmp_path / "model", feed_forward_proj="gated-silu")
    assert "cannot hold the activation" in t5x("export --format t5x", model, "out", fails=True)


@pytest.mark.parametrize("name", ["mesh", "mesh/model.ckpt-1000000"])
def test_a_mesh_tensorflow_checkpoint_is_named(name, t5x, tmp_path):
    (tmp_path / "mesh").mkdir()
    (tmp_path / "mesh/checkpoint").write_text('model_checkpoint_path: "model.ckpt-1000000"')
    (tmp_path / "mesh/model.ckpt-1000000.index").touch()
    assert "Mesh TensorFlow" in t5x("export", name, "out", fails=True)
