"""Generate from, tag or classify one input a line, and print JSON Lines."""

import argparse
import inspect
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, a checkpoint, or a Hugging Face folder or id")
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: standard input")
    parser.add_argument("--spans", action="store_true", help="for a tagger: read raw text, and give its entities")
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")
    parser.add_argument(
        "--max_unknown_share", type=float, metavar="X", help="of tokens that the tokenizer may not know; default: 0.05"
    )
    text = parser.add_argument_group("models that write text")
    text.add_argument("--num_beams", type=int, metavar="N", help="default: the model's own, or 4; 1 is greedy search")
    text.add_argument(
        "--max_length",
        type=int,
        metavar="N",
        help="of an output, in tokens and with the start token as in Transformers; default: as in fine-tuning",
    )
    text.add_argument(
        "--max_new_tokens", type=int, metavar="N", help="of an output; default: as in fine-tuning, or 256 for a decoder"
    )
    text.add_argument("--length_penalty", type=float, metavar="X", help="default: 1; higher favours longer outputs")
    text.add_argument("--batch_size", type=int, metavar="N", help="inputs decoded together; default: what fits")
    text.add_argument("--prefix", metavar="TEXT", help="put before each input; default: as in fine-tuning")
    for side in "source", "target":
        text.add_argument(f"--{side}_language", metavar="CODE", help="for a model with a token for each language")


def run(arguments: argparse.Namespace) -> int:
    from nguni_jax import api
    from nguni_jax.data.files.readers import find_line_files, in_chunks
    from nguni_jax.inference.outputs import json_line

    files = find_line_files("/dev/stdin" if arguments.file == "-" else arguments.file)
    names = list(inspect.signature(api.load_model).parameters)[1:]
    model = api.load_model(arguments.model, **{name: getattr(arguments, name) for name in names})
    key, answer = ("entities", model.spans) if arguments.spans else ("prediction", model.predict_part)
    lines = (line for file in files for line in file.counted_lines())
    is_typed = arguments.file == "-" and sys.stdin.isatty()
    for texts in ([line] for line in lines) if is_typed else in_chunks(lines, size=lambda line: len(line) + 1):
        records = ({"input": x, key: y} for x, y in zip(texts, answer(texts), strict=True))
        sys.stdout.buffer.write("".join(map(json_line, records)).encode())
        sys.stdout.flush()
    model.report_shortfall()
    return 0
