"""The way Transformers' users generate with a decoder."""

import transformers

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def torch_continue(name, texts, **options):
    """Gives the ids after each prompt, up to and including EOS, and their texts. No prompt is padded."""
    model = transformers.AutoModelForCausalLM.from_pretrained(str(name), dtype="float32").eval()
    tokenizer, outputs = transformers.PreTrainedTokenizerFast.from_pretrained(str(name)), []
    for text in texts:
        prompt = tokenizer(text, return_tensors="pt").input_ids
        outputs.append(model.generate(prompt, attention_mask=prompt >= 0, **options)[0, prompt.shape[1] :].tolist())
    return outputs, tokenizer.batch_decode(outputs, skip_special_tokens=True)
