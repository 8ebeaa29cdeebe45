"""A model's own tokenizer, special ids and generation settings hold from import to export."""

import json
import shutil
import string
from pathlib import Path

import pytest
import safetensors.numpy
import torch
import transformers

from nguni_jax import api
from nguni_jax.checkpoints.export import export
from nguni_jax.checkpoints.loading import open_model
from nguni_jax.checkpoints.tokenizer_files import read_vocabulary
from nguni_jax.checkpoints.transformers_folder import hub_vocabulary
from nguni_jax.models import architectures
from tests import support, t5_support, xlmr_support
from tests.t5_support import PHRASES, torch_generate

ADDED = ["ḓ", "ṱ", "\n"]


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def copy_of(model, folder, **config):
    edit(shutil.copytree(model, folder) / "config.json", **config)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "google/flan-t5-small",
        "google-t5/t5-small",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-multilingual-cased",
    ],
)
@pytest.mark.system
def test_tokens_equal_transformers_on_real_lines(name, real_data, tmp_path):
    folder = real_data / "masakhane-io/lafand-mt/data/text_files/en-zul"
    lines = [line for side in ("en", "zul") for line in (folder / f"train.{side}").read_text().split("\n")[:1000]]
    theirs = transformers.AutoTokenizer.from_pretrained(support.hub_model(name))
    assert hub_vocabulary(name).encode_starts(lines, 1000) == theirs(lines, add_special_tokens=False).input_ids

    theirs.add_special_tokens({"additional_special_tokens": ["<ve>"]}, False)
    theirs.add_tokens(ADDED)
    theirs.save_pretrained(tmp_path)
    lines = [line.replace("d", "ḓ").replace("th", "ṱh").replace(", ", ",\n") for line in lines]
    layout = architectures.for_model_type(transformers.AutoConfig.from_pretrained(name).model_type, name)
    ours = read_vocabulary(tmp_path, {}, layout.transformers.tokenizer, name)
    assert ours.encode_starts(lines, 1000) == theirs(lines, add_special_tokens=False).input_ids
    assert not set(ours.encode("<ve> </s> <pad> [SEP]")) & set(theirs.all_special_ids) - {theirs.unk_token_id}


def test_the_start_of_a_long_text_is_that_of_the_whole(random_xlmr):
    vocabulary = open_model(str(random_xlmr)).vocabulary
    for text in "Molo" + " " * 5000 + "unjani " * 50, "unjani " * 5000:
        assert vocabulary.encode_starts([text], 20)[0][:20] == vocabulary.encode(text)[:20].tolist()


def test_tokens_that_only_the_settings_list_are_added(random_xlmr, tmp_path):
    folder = copy_of(random_xlmr, tmp_path / "model")
    size = open_model(str(folder)).vocabulary.size
    edit(folder / "tokenizer_config.json", added_tokens_decoder={size: {"content": "ḓ", "special": False}})
    assert read_vocabulary(folder, {}, architectures.named("xlmr").transformers.tokenizer, "").encode("ḓ")[-1] == size


def test_unusable_models_are_refused(t5x, random_byt5, random_xlmr, tmp_path):
    added = support.write_random_t5(tmp_path / "added", vocab_size=386)
    tokenizer = transformers.ByT5Tokenizer()
    tokenizer.save_pretrained(added)
    t5x("export added fine")
    tokenizer.add_tokens(ADDED[:2])
    tokenizer.save_pretrained(added)
    copy_of(random_byt5, tmp_path / "int8", quantization_config={"load_in_8bit": True})
    tokenizer = transformers.AutoTokenizer.from_pretrained(random_xlmr)
    tokenizer.add_tokens(ADDED)
    tokenizer.save_pretrained(copy_of(random_xlmr, tmp_path / "large"))
    for model, cause in ("added", "tokens added"), ("int8", "quantised"), ("large", "has only"):
        assert cause in t5x(f"export {model} out", fails=True)
        assert cause in t5x(f"predict {model}", fails=True)


@pytest.fixture(scope="module")
def madlad(tmp_path_factory):
    """A T5 with MADLAD-400's ids: the decoder starts at 0, which is also unknown, 1 pads, and 2 ends."""
    import tokenizers

    pieces = ["<unk>", "<s>", "</s>", "▁", *string.ascii_letters.replace("w", "")]
    folder = tmp_path_factory.mktemp("models") / "madlad"
    support.write_random_t5(folder, vocab_size=len(pieces), eos_token_id=2, pad_token_id=1)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -3.0) for x in pieces], unk_id=0))
    tokenizer.pre_tokenizer, tokenizer.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    tokenizer.add_special_tokens(pieces[:3])
    names = {"unk_token": "<unk>", "pad_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names).save_pretrained(folder)
    edit(folder / "config.json", tokenizer_class=None)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["lm_head.weight"][:3] *= [[2], [2], [-2]]  # So that it writes all three.
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.system
def test_a_t5_with_other_special_ids(t5x, madlad):
    expected = torch_generate(madlad, PHRASES[:16], num_beams=2, max_length=30)[0]
    assert any(ids[-1] == 2 for ids in expected) and any(0 in ids or 1 in ids for ids in expected)
    assert api.load_model(madlad, "float32", num_beams=2, max_length=30).generate(PHRASES[:16]) == expected

    t5_support.write_tasks()
    flags = "--gin.MIXTURE_OR_TASK_NAME=last --gin.TRAIN_STEPS=1 --gin.BATCH_SIZE=32 --gin.DROPOUT_RATE=0"
    t5x(
        f"train --gin_file=finetune.gin --gin_file=tasks.gin {flags} --gin.DTYPE=float32 --gin.MODEL_DIR=run",
        f"--gin.INITIAL_CHECKPOINT_PATH={madlad}",
    )
    inputs = transformers.AutoTokenizer.from_pretrained(madlad)(
        [f"Last: {x}" for x in PHRASES[:32]], text_target=[x.split()[-1] for x in PHRASES[:32]], padding=True
    )
    inputs = {name: torch.tensor(ids) for name, ids in inputs.items()}
    assert (inputs["labels"] == 0).any()
    inputs["labels"][inputs["labels"] == 1] = -100
    assert support.losses("run")[0] == pytest.approx(support.torch_model(madlad)(**inputs).loss.item(), rel=1e-4)

    t5x("export run out")
    model, tokenizer = support.torch_model("out"), transformers.AutoTokenizer.from_pretrained("out")
    for described in model.config, model.generation_config, tokenizer:
        assert (described.eos_token_id, described.pad_token_id) == (2, 1)
    assert "special ids" in t5x("export run t5x --format t5x", fails=True)


def test_a_model_that_could_not_learn_to_stop_is_refused(t5x, random_byt5, tmp_path):
    copy_of(random_byt5, tmp_path / "model", eos_token_id=2)
    arguments = "--gin.INITIAL_CHECKPOINT_PATH=model --gin.MODEL_DIR=run"
    assert "never learn to stop" in t5x(f"{support.SHORT_RUN} {arguments}", fails=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 1, "repetition_penalty": 1.7, "min_length": 6, "forced_eos_token_id": 1},
        {"num_beams": 3, "repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "length_penalty": 2.0},
        {"num_beams": 2, "early_stopping": True, "forced_bos_token_id": 70, "min_new_tokens": 3},
        {"num_beams": 2, "early_stopping": "never", "no_repeat_ngram_size": 1},
        {"num_beams": 2, "suppress_tokens": "first", "begin_suppress_tokens": [1], "bad_words_ids": "pairs"},
    ],
)
@pytest.mark.system
def test_generation_settings_are_honoured_and_exported(settings, rambler, tmp_path):
    plain = torch_generate(rambler, PHRASES[:12], num_beams=settings["num_beams"], max_length=24)[0]
    if "bad_words_ids" in settings:
        longest = max(plain, key=len)
        settings = settings | {"suppress_tokens": longest[:1], "bad_words_ids": [x[1:3] for x in plain if x[3:]]}
    folder = copy_of(rambler, tmp_path / "model")
    ids = {"decoder_start_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
    edit(folder / "generation_config.json", max_length=24, **ids, **settings)
    expected = torch_generate(folder, PHRASES[:12])[0]
    assert expected != plain
    assert api.load_model(folder, "float32").generate(PHRASES[:12]) == expected
    export(open_model(str(folder)), tmp_path / "out")
    assert torch_generate(tmp_path / "out", PHRASES[:12])[0] == expected


def test_generation_settings_outlast_training_or_are_refused(t5x, random_byt5, tmp_path):
    copy_of(random_byt5, tmp_path / "model", no_repeat_ngram_size=3, encoder_no_repeat_ngram_size=2, max_length=20)
    t5x(f"{support.SHORT_RUN} --gin.TRAIN_STEPS=0 --gin.INITIAL_CHECKPOINT_PATH=model --gin.MODEL_DIR=run")
    t5x("export run out")
    kept = {"no_repeat_ngram_size": 3, "encoder_no_repeat_ngram_size": 2, "max_length": 512}
    assert json.loads(Path("out/generation_config.json").read_text()).items() >= kept.items()
    assert "encoder_no_repeat_ngram_size" in t5x("predict run", fails=True)
    copy_of(random_byt5, tmp_path / "sampler", do_sample=True)
    assert "--num_beams" in t5x("predict sampler", fails=True)


def test_classifier_dropout_is_honoured_and_exported(t5x, random_xlmr, tmp_path):
    xlmr_support.write_tasks()
    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    for name, rate in ("none", None), ("half", 0.5):
        copy_of(random_xlmr, tmp_path / name, classifier_dropout=rate, **still)
        flags = f"--gin.MIXTURE_OR_TASK_NAME=ner --gin.TRAIN_STEPS=1 --gin.INITIAL_CHECKPOINT_PATH={name}"
        t5x(f"train --gin_file=finetune.gin --gin_file=tasks.gin {flags} --gin.MODEL_DIR=run-{name}")
    assert support.losses("run-none") != support.losses("run-half")
    t5x("export run-half out")
    assert xlmr_support.torch_model("out", "tagging").dropout.p == 0.5


def test_gamma_and_beta_are_a_norms_weights(random_xlmr, tmp_path):
    folder = copy_of(random_xlmr, tmp_path / "model")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    renamed = {x.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): y for x, y in tensors.items()}
    assert renamed.keys() != tensors.keys()
    safetensors.numpy.save_file(renamed, folder / "model.safetensors")
    support.assert_same_weights(folder, random_xlmr)


def test_a_checkpoints_tag_decides_its_architecture(t5x, random_xlmr):
    xlmr_support.write_tasks()
    flags = f"--gin.MIXTURE_OR_TASK_NAME=topic --gin.TRAIN_STEPS=0 --gin.INITIAL_CHECKPOINT_PATH={random_xlmr}"
    t5x(f"train --gin_file=finetune.gin --gin_file=tasks.gin {flags} --gin.MODEL_DIR=run")
    t5x("export run out")
    edit(Path("run/checkpoint_0/model/metadata"), architecture="t5")
    assert "damaged" in t5x("export run out", fails=True)


def test_text_that_the_tokenizer_loses_is_reported_and_much_of_it_refused(random_xlmr, t5x):
    xlmr_support.write_tasks()
    Path("foreign.jsonl").write_text("".join(json.dumps({"text": "ሰላም ለዓለም", "label": x}) + "\n" for x in "ab" * 5))
    train = f"train --gin_file=finetune.gin --gin_file=tasks.gin --gin.INITIAL_CHECKPOINT_PATH={random_xlmr}"
    train += " --gin.MIXTURE_OR_TASK_NAME=topic --gin.topic/Task.train=foreign.jsonl --gin.MODEL_DIR=run --gin.EPOCHS=1"
    assert "33% of the tokens of the training inputs are unknown" in t5x(train, fails=True)
    assert "33% of the tokens of the training inputs are unknown" in t5x(train, "--gin.MAX_UNKNOWN_SHARE=0.5")
    Path("one.txt").write_text("ሰላም ለዓለም\n")
    Path("many.txt").write_text("ሰላም ለዓለም\n" * 5)
    assert "33% of the tokens of the inputs are unknown" in t5x("predict run one.txt")
    assert "--max_unknown_share" in t5x("predict run many.txt", fails=True)
    assert t5x("predict run many.txt --max_unknown_share 1").count('"prediction"') == 5
