"""Small text-to-text tasks, and the way Transformers users generate."""

import json
from pathlib import Path

from tests.xlmr_support import SENTENCES

TASKS = """
first/Task.kind = 'text_to_text'
first/Task.train = 'first.jsonl'
first/Task.validation = 'first-dev.jsonl'
first/Task.test = 'first-test.jsonl'
first/Task.prefix = 'First: '
last/Task.kind = 'text_to_text'
last/Task.train = 'last.jsonl'
last/Task.test = 'last-test.jsonl'
last/Task.prefix = 'Last: '
"""
PHRASES = [" ".join(sentence.split()[: 2 + n % 4]) for n, sentence in enumerate(SENTENCES)]


def write_tasks(folder=Path()):
    """Each test example has two references. There is so little to train on that a model soon overfits."""
    for name, index in ("first", 0), ("last", -1):
        train = [{"source": x, "target": x.split()[index]} for x in PHRASES[:32]]
        test = [{"source": x, "target": [x.split()[index], x.split()[index].lower()]} for x in PHRASES[32:]]
        for suffix, records in ("", train), ("-dev", test), ("-test", test):
            (folder / f"{name}{suffix}.jsonl").write_text("\n".join(map(json.dumps, records)))
    (folder / "tasks.gin").write_text(TASKS)


def torch_generate(name, texts, batch_size=32, **options):
    """The ids after the start token, up to and including EOS, and their texts."""
    import transformers

    from tests.support import torch_model

    model, tokenizer = torch_model(name), transformers.AutoTokenizer.from_pretrained(str(name))
    outputs = []
    for start in range(0, len(texts), batch_size):
        inputs = tokenizer(texts[start : start + batch_size], padding=True, truncation=True, return_tensors="pt")
        end = model.generation_config.eos_token_id
        generated = model.generate(**inputs, **options)[:, 1:].tolist()
        outputs += [ids[: ids.index(end) + 1 if end in ids else None] for ids in generated]
    return outputs, [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]
