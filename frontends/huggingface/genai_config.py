"""The file that tells onnxruntime-genai how to run a decoder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from converter.options import Dims

from .repository import Repository
from .tasks.state import is_past

_SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "repetition_penalty")
_USUAL_CONTEXT = 2048  # for a model without a limit, as with ALiBi


def genai_config(repository: Repository, config: Any, shapes: Mapping[str, Dims]) -> dict[str, bytes]:
    """Nothing, unless each layer has keys and values of one shape: that is all that its generic decoder can run."""
    past = {name: shape for name, shape in shapes.items() if is_past(name)}
    layers = len(past) // 2
    names = {f"past_key_values.{layer}.{part}" for layer in range(layers) for part in ("key", "value")}
    if past.keys() != names or len(set(past.values())) != 1:
        return {}
    _, heads, _, head_size = next(iter(past.values()))
    text, generation = config.get_text_config(decoder=True), repository.settings("generation_config.json")

    def token(name: str, otherwise: Any) -> Any:
        stated = (generation.get(f"{name}_token_id"), getattr(text, f"{name}_token_id", None))
        return next((x for x in stated if x is not None), otherwise)

    end = token("eos", [])
    filler = end if isinstance(end, int) else next(iter(end), 0)
    context = max(getattr(text, "max_position_embeddings", None) or 0, 0) or _USUAL_CONTEXT
    decoder = {"filename": "onnx/model.onnx", "num_hidden_layers": layers, "num_key_value_heads": heads}
    decoder |= {name: getattr(text, name) for name in ("hidden_size", "num_attention_heads") if hasattr(text, name)}
    model = {"type": "decoder", "vocab_size": text.vocab_size, "context_length": context}
    model |= {"bos_token_id": token("bos", filler), "eos_token_id": end, "pad_token_id": token("pad", filler)}
    search = {name: generation[name] for name in _SAMPLING if generation.get(name) is not None}
    settings = {
        "model": model | {"decoder": decoder | {"head_size": head_size}},
        "search": search | {"max_length": context, "past_present_share_buffer": False},
    }
    return {"genai_config.json": json.dumps(settings, indent=2).encode() + b"\n"}
