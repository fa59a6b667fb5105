"""Greedy decoding with the cache, on onnxruntime and numpy alone.

convert hf:distilbert/distilgpt2 -o distilgpt2/
python examples/generate.py distilgpt2 "The capital of France is" "Once upon a time"
"""

import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


def open_model(folder, name):
    """The name of a smaller model's file goes on with its type, as in `model_q4.onnx`."""
    return onnxruntime.InferenceSession(
        min(Path(folder, "onnx").glob(f"{name}*.onnx")), providers=["CPUExecutionProvider"]
    )


def run(session, values):
    """Gives the session those of `values` that it takes, and returns its outputs by name."""
    outputs = session.run(None, {x.name: values[x.name] for x in session.get_inputs()})
    return {y.name: output for y, output in zip(session.get_outputs(), outputs, strict=True)}


def past_name(present):
    return present.replace("present.", "past_key_values.").replace("present", "past")


def greedy(decoder, input_ids, attention_mask, count, embed=None, **context):
    """The next `count` tokens of each row. Rows of different lengths are padded on the left."""
    values = context | {"use_cache_branch": np.array([False])}
    for x in decoder.get_inputs():
        if x.name.startswith("past"):  # no tokens yet, and zeros in a state of fixed size
            values[x.name] = np.zeros([len(input_ids), *(n if isinstance(n, int) else 0 for n in x.shape[1:])], "f4")
    tokens = []
    for _ in range(count):
        positions = np.maximum(attention_mask.cumsum(1) - 1, 0)[:, -input_ids.shape[1] :]
        values |= {"input_ids": input_ids, "attention_mask": attention_mask, "position_ids": positions}
        if embed:
            values |= embed(values, is_prompt=not tokens)
        outputs = run(decoder, values)
        values |= {past_name(name): output for name, output in outputs.items()}
        values["use_cache_branch"] = np.array([True])
        input_ids = outputs["logits"][:, -1:].argmax(-1)
        attention_mask = np.concatenate([attention_mask, np.ones_like(input_ids)], 1)
        tokens.append(input_ids)
    return np.concatenate(tokens, 1)


def generate(folder, inputs, count=32, start=None):
    """`inputs` come from the tokenizer or preprocessor. A decoder behind an encoder begins with the tokens `start`."""
    if start is None:
        return greedy(open_model(folder, "model"), inputs["input_ids"], inputs["attention_mask"], count)
    states = run(open_model(folder, "encoder_model"), inputs)["last_hidden_state"]
    ids = np.tile(start, (len(states), 1))
    context = {"encoder_hidden_states": states, "encoder_attention_mask": inputs.get("attention_mask")}
    return greedy(open_model(folder, "decoder_model_merged"), ids, np.ones_like(ids), count, **context)


def generate_about(folder, inputs, placeholder, count=32, encoder="vision_encoder"):
    """For a model that sees or hears. `inputs` come from its processor, and `placeholder` is its `image_token_id`."""
    (features,) = run(open_model(folder, encoder), inputs).values()
    embedding = open_model(folder, "embed_tokens")

    def embed(values, is_prompt):
        embedded = run(embedding, values)
        if is_prompt:
            embedded["inputs_embeds"][values["input_ids"] == placeholder] = features
        return embedded

    return greedy(open_model(folder, "decoder_model_merged"), count=count, embed=embed, **inputs)


def main(folder, *prompts):
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right" if config.is_encoder_decoder else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    start = [config.decoder_start_token_id] if config.is_encoder_decoder else None
    rows = generate(folder, tokenizer(list(prompts), padding=True, return_tensors="np"), start=start)
    for row in rows:
        print(tokenizer.decode(row[np.cumsum(row == tokenizer.eos_token_id) == 0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
