"""M2M100 and NLLB, whose languages are tokens."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers

from nguni_jax import api
from nguni_jax.checkpoints.loading import open_model
from tests import support, t5_support
from tests.t5_support import PHRASES
from tests.xlmr_support import SENTENCES

TRAIN = (
    "train --gin_file=finetune.gin --gin_file=tasks.gin --gin.MIXTURE_OR_TASK_NAME=last --gin.MODEL_DIR=run "
    "--gin.last/Task.source_language=isiXhosa --gin.last/Task.target_language=nr --gin.TRAIN_STEPS=4"
)


def torch_translate(folder, texts, source, target, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source)
    forced = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids(target)} if target else {}
    outputs = support.torch_model(folder).generate(
        **tokenizer(texts, padding=True, return_tensors="pt"), **forced, **options
    )
    return [ids[: ids.index(2) + 1 if 2 in ids else None] for ids in outputs[:, 1:].tolist()]


@pytest.mark.parametrize("beams", [1, 3])
def test_a_search_equals_that_of_transformers(beams, tiny_model):
    options = {"num_beams": beams, "max_length": 12}
    model = api.load_model(tiny_model("m2m100"), "float32", source_language="en", target_language="zul_Latn", **options)
    assert model.generate(PHRASES[:8]) == torch_translate(
        tiny_model("m2m100"), PHRASES[:8], "eng_Latn", "zul_Latn", **options
    )


def test_a_language_is_never_guessed(tiny_model, t5x):
    Path("in.txt").write_text("Molo\n")
    assert "--source_language" in t5x("predict", tiny_model("m2m100"), "in.txt", fails=True)
    assert "no tokens for languages" in t5x("predict --source_language=xh", tiny_model("t5"), "in.txt", fails=True)
    t5_support.write_tasks()
    assert "NEW_LANGUAGES" in t5x(TRAIN, f"--gin.INITIAL_CHECKPOINT_PATH={tiny_model('m2m100')}", fails=True)


def test_a_new_language_starts_from_a_relative_and_reaches_the_export(tiny_model, t5x, one_shape):
    t5_support.write_tasks()
    flags = f"--gin.INITIAL_CHECKPOINT_PATH={tiny_model('m2m100')}", "--gin.NEW_LANGUAGES={'nbl_Latn': 'zu'}"
    flags += ("--gin.TASK_FEATURE_LENGTHS={'inputs': 64, 'targets': 12}",)
    t5x(TRAIN, *flags)
    assert "already complete" in t5x(TRAIN, *flags)
    t5x("export run out")
    ids, embedding = open_model("out").vocabulary.special_tokens, support.weights_of("out")["embedding"]
    assert np.allclose(embedding[ids["nbl_Latn"]], embedding[ids["zul_Latn"]], atol=2e-3)
    ours = api.load_model("run").generate(PHRASES[:4])
    assert ours == torch_translate("out", PHRASES[:4], "xho_Latn", None) and ours[0][0] == ids["nbl_Latn"]


def test_m2m100s_sentencepiece_files_give_the_ids_of_transformers(tiny_model, t5x):
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_prefix="pieces", model_type="bpe", vocab_size=150, minloglevel=2
    )
    pieces = [line.split("\t")[0] for line in Path("pieces.vocab").read_text().splitlines()[3:]]
    Path("vocab.json").write_text(json.dumps({x: n for n, x in enumerate(["<s>", "<pad>", "</s>", "<unk>", *pieces])}))
    tokenizer = transformers.M2M100Tokenizer("vocab.json", "pieces.model", src_lang="xh")
    config = transformers.AutoConfig.from_pretrained(tiny_model("m2m100"), vocab_size=300)
    transformers.M2M100ForConditionalGeneration(config).save_pretrained("m2m"), tokenizer.save_pretrained("m2m")
    t5x("export m2m out")
    texts, exported = (
        [*SENTENCES, " Two  spaces \u00e9\u4e2d "],
        transformers.AutoTokenizer.from_pretrained("out", src_lang="__xh__"),
    )
    model = api.load_model("m2m", source_language="xh", target_language="zu")
    ours = [ids.tolist() for ids in model.frame(None).encode_inputs(texts, model.vocabulary, 512).each()]
    assert ours == tokenizer(texts).input_ids
    assert ours[:-1] == exported(SENTENCES).input_ids

    lacking = json.loads(Path("m2m/vocab.json").read_text())
    lacking["unused"] = lacking.pop(piece := max(pieces, key=len))
    Path("m2m/vocab.json").write_text(json.dumps(lacking))
    vocabulary = open_model("m2m").vocabulary
    assert vocabulary.decode(vocabulary.encode(word := piece.lstrip("▁"))) == word
