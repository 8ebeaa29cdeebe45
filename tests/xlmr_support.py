"""A tiny XLM-R, small tasks for it, and the way Transformers users feed it."""

import json
import string
from pathlib import Path

from tests.support import ROOT

SENTENCES = (ROOT / "nguni_jax/catalogue/model_written_sample/xh.txt").read_text().splitlines()
TASKS = """
ner/Task.kind = 'tagging'
ner/Task.train = 'train.conll'
ner/Task.validation = 'test.conll'
ner/Task.test = 'test.conll'
topic/Task.kind = 'classification'
topic/Task.train = 'topic.jsonl'
topic/Task.test = 'topic.jsonl'
"""


def tags_of(sentence):
    return ["B-A" if word[0] in "Aa" else "B-U" if word[0] in "Uu" else "O" for word in sentence.split()]


def topic_of(sentence):
    return "u" if sentence[0] == "U" else "other"


def write_tasks(folder=Path()):
    """Tags and labels that follow from first letters, so that a tiny model can learn them."""
    for name, sentences in ("train", SENTENCES[:36]), ("test", SENTENCES[36:]):
        rows = ("".join(f"{x} {y}\n" for x, y in zip(text.split(), tags_of(text), strict=True)) for text in sentences)
        (folder / f"{name}.conll").write_text("\n".join(rows))
    (folder / "topic.jsonl").write_text("\n".join(json.dumps({"text": x, "label": topic_of(x)}) for x in SENTENCES))
    (folder / "tasks.gin").write_text(TASKS)


def write_random_xlmr(folder):
    """With Transformers' own classes. No two dimensions are equal, and it reads 64 tokens."""
    import torch
    import transformers

    pieces = [*"▁", *string.printable[:94], *(f"▁{x}" for x in string.ascii_letters)]
    pieces += [x + y for x in "bdfghklmnpstwyz" for y in "aeiou"] + [f"unused{n}" for n in range(1500)]
    control = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[*control, *((x, -5.0) for x in pieces), ("<mask>", 0.0)])
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "num_hidden_layers": 2}
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=66, type_vocab_size=1, **sizes
    )
    torch.manual_seed(0)
    model = transformers.XLMRobertaForMaskedLM(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def torch_model(name, head, **options):
    import transformers

    kind = {"masked_lm": "MaskedLM", "tagging": "TokenClassification", "classification": "SequenceClassification"}[head]
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(str(name), **options).eval()
