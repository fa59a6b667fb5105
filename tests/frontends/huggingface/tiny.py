"""Tiny seeded models, saved as transformers saves them, and comparisons with what it computes."""

import json

import numpy as np
import torch
import transformers

from converter import convert
from examples.generate import open_model, run
from tests.support import assert_close

TEXT = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
LLAMA = TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2}
IDS = np.random.default_rng(1).integers(3, 50, (3, 6))
PADDED = {"input_ids": IDS, "attention_mask": (np.arange(6) < [[6], [2], [4]]).astype(np.int64)}
LEFT_PADDED = PADDED | {"attention_mask": PADDED["attention_mask"][:, ::-1].copy()}


def saved(folder, architecture, **settings):
    """Every weight is far from its usual start, so that none can be mistaken for another."""
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**settings)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def converted(folder, **options):
    """Converts into `folder/out`, with verification."""
    return convert(folder, f"{folder}/out/", **{"verify": True} | options)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tensors(inputs):
    return {name: torch.as_tensor(x) for name, x in inputs.items()}


def assert_same_outputs(folder, model, inputs, names, tolerance=1e-4):
    got = run(open_model(folder, "model"), inputs)
    with torch.no_grad():
        want = model(**tensors(inputs))
    assert list(got) == names
    for name in names:
        assert_close(got[name], want[name].numpy(), tolerance)


def greedy_tokens(model, inputs, count, start=None):
    """Plain greedy decoding by transformers with its own cache: nothing is suppressed, and no token ends it."""
    model.generation_config = transformers.GenerationConfig(max_new_tokens=count, pad_token_id=0)
    given = tensors(inputs)
    if start is not None:
        model.generation_config.decoder_start_token_id = start[0]
        given["decoder_input_ids"] = torch.tensor([start] * len(next(iter(inputs.values()))))
    return transformers.GenerationMixin.generate(model, **given)[:, -count:].numpy()
