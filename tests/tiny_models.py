"""A tiny pretrained model of each architecture, written by Transformers' own classes."""

import dataclasses
import functools
import re
import string
from pathlib import Path

from tests import support, xlmr_support

_SIZES = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "num_hidden_layers": 2}
AUTO_CLASSES = {
    "masked_lm": "AutoModelForMaskedLM",
    "tagging": "AutoModelForTokenClassification",
    "classification": "AutoModelForSequenceClassification",
    "generation": "AutoModelForSeq2SeqLM",
    "causal_lm": "AutoModelForCausalLM",
}


def _save(model_class, config, tokenizer, folder):
    import torch

    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_bert(folder):
    """It is cased and has a pooler, as mBERT does."""
    import transformers

    letters = string.printable[:94]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    pieces += [f"##{x}{y}" for x in "bdfghklmnpstwyz" for y in "aeiou"]
    tokenizer = transformers.BertTokenizer(vocab={x: n for n, x in enumerate(pieces)}, do_lower_case=False)
    config = transformers.BertConfig(vocab_size=len(tokenizer), max_position_embeddings=96, **_SIZES)
    return _save(transformers.BertForPreTraining, config, tokenizer, folder)


def write_roberta(folder):
    import tokenizers
    import transformers

    merges = [*(("Ġ", x) for x in "uUaAnke"), *((x, y) for x in "bdfghklmnpstwyz" for y in "aeiou")]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *alphabet, *map("".join, merges), "<mask>"]
    tokenizer = transformers.RobertaTokenizer(vocab={x: n for n, x in enumerate(pieces)}, merges=merges)
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=98, **_SIZES)
    return _save(transformers.RobertaForMaskedLM, config, tokenizer, folder)


CHAT_TEMPLATE = (
    "{{ bos_token }}{% for x in messages %}<turn>{{ x.role }}\n{{ x.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
_WINDOWS = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024, "rope_theta": 1e4}
_LLAMA3 = _YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_DECODERS = {
    "llama": ("Llama", {"rope_parameters": _LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True, **_WINDOWS}),
    "qwen3": ("Qwen3", {"rope_parameters": _YARN, "head_dim": 10}),
    "gemma3": (
        "Gemma3Text",
        {
            "head_dim": 10,
            "sliding_window": 5,
            "layer_types": ["sliding_attention", "full_attention"],
            "query_pre_attn_scalar": 7,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
}


def _decoders_tokenizer(family):
    """Llama's opens with a start token and has a chat template. Gemma's spells spaces as SentencePiece does."""
    import tokenizers
    import transformers

    space = "▁" if family == "gemma3" else "Ġ"
    merges = [*((space, x) for x in "uUaAnke"), *((x, y) for x in "bdfghklmnpstwyz" for y in "aeiou")]
    special, byte_level = ["<s>", "<pad>", "</s>", "<turn>"], tokenizers.pre_tokenizers.ByteLevel
    alphabet = [space, *string.printable[:94], "\n"] if family == "gemma3" else sorted(byte_level.alphabet())
    pieces = [*special, *alphabet, *map("".join, merges)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(pieces)}, merges))
    if family == "gemma3":
        tokenizer.normalizer = tokenizers.normalizers.Replace(" ", space)
        tokenizer.decoder = tokenizers.decoders.Replace(space, " ")
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = byte_level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    if family in ("llama", "gemma3"):
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    names = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    template = CHAT_TEMPLATE if family == "llama" else None
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **names)


def write_decoder(family, folder, **changes):
    import transformers

    (title, own), tokenizer = _DECODERS[family], _decoders_tokenizer(family)
    shape = _SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = getattr(transformers, f"{title}Config")(**shape | ids | own | changes)
    return _save(getattr(transformers, f"{title.removesuffix('Text')}ForCausalLM"), config, tokenizer, folder)


def write_nllb(folder):
    import transformers

    merges = [*(("▁", x) for x in "uUaAnke"), *((x, y) for x in "bdfghklmnpstwyz" for y in "aeiou")]
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.printable[:94], *map("".join, merges)]
    languages = ["eng_Latn", "xho_Latn", "zul_Latn", "ssw_Latn"]
    tokenizer = transformers.NllbTokenizer(
        vocab={x: n for n, x in enumerate(pieces)}, merges=merges, extra_special_tokens=languages
    )
    stacks = {"encoder": (2, 3, 40), "decoder": (3, 2, 56)}
    names = "layers", "attention_heads", "ffn_dim"
    sizes = {f"{stack}_{name}": x for stack in stacks for name, x in zip(names, stacks[stack], strict=True)}
    config = transformers.M2M100Config(vocab_size=len(tokenizer), d_model=24, **sizes)
    return _save(transformers.M2M100ForConditionalGeneration, config, tokenizer, folder)


WRITERS = {
    **{family: functools.partial(write_decoder, family) for family in _DECODERS},
    "m2m100": write_nllb,
    "bert": write_bert,
    "roberta": write_roberta,
    "xlmr": xlmr_support.write_random_xlmr,
    "t5": support.write_random_t5,
}


def with_head(name, head, labels="abc"):
    """Opens a pretrained model, and gives it a head as a run would."""
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.jobs.new_head import with_head_for

    base = open_model(str(name))
    config = base.config.with_head(head, labels if head in ("tagging", "classification") else ())
    return dataclasses.replace(base, config=config, open_weights=lambda: with_head_for(config, base, seed=0))


def load_in_transformers(folder, head, **options):
    import transformers

    kind = getattr(transformers, AUTO_CLASSES[head])
    card = "".join(path.read_text() for path in Path(folder).glob("README.md"))
    if "class Gemma" in card:  # It defines its own.
        code = re.search(r"```python\n(.*?)\n+tokenizer =", card, re.DOTALL)[1]
        exec(code, defined := {})
        kind = defined[re.search(r"class (\w+)", code)[1]]
    return kind.from_pretrained(str(folder), **options)
