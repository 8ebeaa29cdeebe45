"""Importing Transformers folders, and `t5x export`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from nguni_jax.checkpoints import export
from tests import support

pytestmark = pytest.mark.system

TRANSFORMERS_4 = Path(sys.prefix) / "transformers-4"


def tensors_in(folder):
    return safetensors.torch.load_file(Path(folder) / "model.safetensors")


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[name], expected[name].float()) for name in expected)


@pytest.mark.parametrize("tied", [False, True])
def test_import_then_export_is_bit_exact(tied, t5x, tmp_path):
    support.write_random_t5(tmp_path / "base", tied=tied)
    t5x("export base out")
    assert_same_tensors(tensors_in("out"), tensors_in("base"))
    assert json.loads(Path("out/config.json").read_text())["tie_word_embeddings"] is tied


@pytest.mark.parametrize("form", ["bin", "sharded bin", "bfloat16", "saved by version 5", "sharded"])
def test_other_ways_to_store_the_weights(form, t5x, random_byt5):
    tensors = tensors_in(random_byt5)
    Path("base").mkdir()
    shutil.copy(random_byt5 / "config.json", "base")
    if form == "bin":
        torch.save(tensors, "base/pytorch_model.bin")
    elif form == "sharded bin":
        huggingface_hub.save_torch_state_dict(tensors, "base", safe_serialization=False, max_shard_size="100KB")
    elif form == "bfloat16":
        tensors = {name: x.bfloat16() for name, x in tensors.items()}
        safetensors.torch.save_file(tensors, "base/model.safetensors")
    else:
        support.torch_model(random_byt5).save_pretrained("base", max_shard_size="100KB" if form == "sharded" else "1GB")
    t5x("export base out")
    assert_same_tensors(tensors_in("out"), tensors)


def test_a_pickle_that_pytorch_no_longer_reads_safely_is_named_as_such(t5x, random_byt5):
    Path("base").mkdir()
    shutil.copy(random_byt5 / "config.json", "base")
    torch.save(tensors_in(random_byt5), "base/pytorch_model.bin", _use_new_zipfile_serialization=False)
    assert "before PyTorch 1.6" in t5x("export base out", fails=True)


def test_code_in_a_pickle_is_not_run(t5x, random_byt5):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("base").mkdir()
    shutil.copy(random_byt5 / "config.json", "base")
    torch.save({"shared.weight": Payload()}, "base/pytorch_model.bin")
    assert "holds more than weights" in t5x("export base out", fails=True)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "vit"}, "of type vit"),
        ({"d_ff": 57}, "but config.json implies"),
        ({"num_layers": 9}, "has no weight"),
        (None, "is damaged"),
    ],
)
def test_a_bad_model_folder_gets_one_message(changes, message, t5x, random_byt5):
    config = shutil.copytree(random_byt5, Path("base")) / "config.json"
    if changes:
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    else:
        os.truncate("base/model.safetensors", 9999)
    assert message in t5x("export base out", fails=True)
    assert not Path("out").exists()


def test_a_tokenizer_stored_only_as_spiece_model(t5x):
    name = support.hub_model("google-t5/t5-small")
    Path("base").mkdir()
    for file in "config.json", "model.safetensors", "spiece.model":
        Path("base", file).symlink_to(huggingface_hub.hf_hub_download(name, file))
    t5x("export base out")
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(x)("Molo <extra_id_1> é") for x in ("out", name))
    assert ours == theirs


CHECK_IN_VERSION_4 = """
import sys, numpy, torch, transformers
assert transformers.__version__.startswith("4.57")
for folder in sys.argv[1:]:
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("Molo<extra_id_0> é", return_tensors="pt").input_ids
    logits = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)(inputs, labels=inputs).logits
    numpy.savez(f"{folder}.npz", inputs=inputs, logits=logits.detach())
"""


@pytest.mark.skipif(not TRANSFORMERS_4.exists(), reason="`make test` installs Transformers 4")
@pytest.mark.parametrize("hub_models", [[], ["google/flan-t5-small", "google-t5/t5-small"]])
def test_exports_load_alike_in_transformers_4_and_5(hub_models, t5x, finished_run, random_byt5):
    support.torch_model(random_byt5).save_pretrained("resaved")
    sources = {
        f"out{n}": x
        for n, x in enumerate(map(support.hub_model, hub_models) if hub_models else [finished_run, "resaved"])
    }
    for out, source in sources.items():
        t5x("export", source, out)
    env = os.environ | {"PYTHONPATH": str(TRANSFORMERS_4), "USE_TF": "0", "USE_FLAX": "0"}
    subprocess.run([sys.executable, "-c", CHECK_IN_VERSION_4, *sources], env=env, check=True)
    for out, source in sources.items():
        model, old = support.torch_model(out), np.load(f"{out}.npz")
        support.assert_same_logits(source, model)
        inputs = transformers.AutoTokenizer.from_pretrained(out)("Molo<extra_id_0> é", return_tensors="pt").input_ids
        assert old["inputs"].tolist() == inputs.tolist()
        assert support.relative_error(old["logits"], model(inputs, labels=inputs).logits.detach().numpy()) < 1e-5
        assert model.generation_config.max_length == 512


def test_a_large_model_is_written_in_shards(t5x, random_byt5, monkeypatch):
    monkeypatch.setattr(export, "_MAX_SHARD_BYTES", 100_000)
    t5x("export", random_byt5, "out")
    assert len(list(Path("out").glob("*.safetensors"))) > 2
    support.assert_same_logits(random_byt5, support.torch_model("out"))


def test_only_an_untouched_export_is_replaced(t5x, finished_run, random_byt5):
    before = support.snapshot(finished_run)
    t5x("export", finished_run / "checkpoint_4", "out")
    t5x("export", finished_run, "out")
    support.assert_same_weights("out", finished_run / "checkpoint_12")
    assert support.snapshot(finished_run) == before

    for name in "README.md", "notes.txt":
        copy = shutil.copytree("out", Path(f"with-{name}"))
        (copy / name).write_text("mine")
        assert f"{name} was added or changed" in t5x("export", finished_run, copy, fails=True)
        assert (copy / name).read_text() == "mine"
    assert "did not write" in t5x("export", finished_run, random_byt5, fails=True)
    assert not list(Path().glob(".*"))


def test_the_card_reports_the_run_with_text_as_text_and_no_private_path(t5x, random_byt5, tmp_path):
    (tmp_path / "a|<b>.txt").write_text("\n".join(f"umugca {n}" for n in range(200)))
    t5x(
        "train --gin_file=demo.gin --gin.TRAIN_STEPS=2 --gin.CORPUS_LICENCE='<script>CC BY'",
        f"--gin.INITIAL_CHECKPOINT_PATH={random_byt5}",
        f"--gin.CORPUS={{'ve': '{tmp_path}/a|<b>.txt'}}",
    )
    t5x("export runs/demo out")
    card = huggingface_hub.ModelCard.load("out/README.md")
    assert card.data.language == ["ve"]
    for part in (
        "from byt5",
        r"| ve | a\|\<b\>.txt | \<script\>CC BY |",
        "sentinels 258, 257",
        r"| LEARNING\_RATE | 0.003 |",
    ):
        assert part in card.text
    assert not [path for path in Path("out").iterdir() if str(tmp_path.parent).encode() in path.read_bytes()]


@pytest.mark.parametrize("destination", ["run --format t5x", "run/checkpoint_99", "run/checkpoint_12/out"])
def test_nothing_is_exported_where_a_run_would_delete_it(destination, t5x, finished_run):
    before = support.snapshot(shutil.copytree(finished_run, "run"))
    assert "deletes old ones" in t5x(f"export run {destination}", fails=True)
    assert support.snapshot("run") == before


def test_the_next_export_clears_up_after_a_killed_one_but_not_a_live_one(t5x, random_byt5):
    for name in ".out.1.partial", ".out.2.partial", ".out.v2.3.partial":
        Path(name, "new").mkdir(parents=True)
    with filelock.FileLock(".out.2.partial/lock"):
        t5x("export", random_byt5, "out")
    assert sorted(path.name for path in Path().iterdir()) == [".out.2.partial", ".out.v2.3.partial", "out"]
