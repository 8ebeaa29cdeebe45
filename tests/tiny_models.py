"""A tiny pretrained model of each architecture, written by Transformers' own classes."""

import dataclasses
import string

from tests import support, xlmr_support

_SIZES = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "num_hidden_layers": 2}
AUTO_CLASSES = {
    "masked_lm": "AutoModelForMaskedLM",
    "tagging": "AutoModelForTokenClassification",
    "classification": "AutoModelForSequenceClassification",
    "generation": "AutoModelForSeq2SeqLM",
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


WRITERS = {
    "bert": write_bert,
    "roberta": write_roberta,
    "xlmr": xlmr_support.write_random_xlmr,
    "t5": support.write_random_t5,
}


def with_head(name, head):
    """Opens a pretrained model, and gives it a head as a run would."""
    from nguni_jax.checkpoints.loading import open_model
    from nguni_jax.jobs.new_head import with_head_for

    base = open_model(str(name))
    config = base.config.with_head(head, "abc" if head in ("tagging", "classification") else ())
    return dataclasses.replace(base, config=config, open_weights=lambda: with_head_for(config, base, seed=0))


def load_in_transformers(folder, head, **options):
    import transformers

    kind = getattr(transformers, AUTO_CLASSES[head])
    return kind.from_pretrained(str(folder), **options)
