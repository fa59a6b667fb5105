"""Seeded Llamas: one of 1.1 billion parameters, beside two builders written for each architecture, and one of 7."""

from __future__ import annotations

import json
import math
import shutil
from pathlib import Path
from typing import Any

from benchmarks.harness import Peer, Row, Unavailable, copying

LLAMA: dict[str, Any] = {
    "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_attention_heads": 32,
    "num_key_value_heads": 4, "vocab_size": 32000, "max_position_embeddings": 2048, "dtype": "float32",
    "architectures": ["LlamaForCausalLM"],
}  # fmt: skip
LLAMA_7B = LLAMA | {
    "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_key_value_heads": 32,
    "dtype": "bfloat16",
}  # fmt: skip
_SHARDS = 5


def write_llama(folder: Path, **changes: int) -> None:
    """A shard at a time, so that the whole model is never in memory."""
    import numpy as np
    import torch
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, models
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder /= "llama"
    config, random = LlamaConfig(**LLAMA | changes), np.random.default_rng(0)
    config.save_pretrained(folder)
    GenerationConfig.from_model_config(config).save_pretrained(folder)
    words = models.WordLevel({"<unk>": 0, "<s>": 1, "</s>": 2}, "<unk>")  # onnxruntime-genai wants a tokenizer
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {key: tuple(x.shape) for key, x in LlamaForCausalLM(config).state_dict().items()}

    def weight(shape: tuple[int, ...]) -> np.ndarray:
        return (random.random(shape, np.float32) - 0.5) * 0.07 + np.float32(len(shape) == 1)

    homes = {
        key: f"model-{at * _SHARDS // len(shapes) + 1:05}-of-{_SHARDS:05}.safetensors" for at, key in enumerate(shapes)
    }
    for shard in dict.fromkeys(homes.values()):
        save_file({key: weight(shapes[key]) for key in homes if homes[key] == shard}, folder / shard, {"format": "pt"})
    index = {"metadata": {"total_size": 4 * sum(map(math.prod, shapes.values()))}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_large_llama(folder: Path, settings: dict = LLAMA_7B) -> None:
    """One shard for each layer. Its tensors are overlapping windows of one random array, so this only has to write."""
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**settings)
    with torch.device("meta"):
        blanks = LlamaForCausalLM(config).state_dict()
    needed = (2 + 4) * sum(x.numel() for x in blanks.values())  # the source, and the output in float32
    if shutil.disk_usage(folder).free < needed:
        raise Unavailable(f"it needs {needed / 1e9:.0f} GB of free disk")
    folder /= "llama"
    config.save_pretrained(folder)
    largest, generator = max(x.numel() for x in blanks.values()), torch.Generator().manual_seed(0)
    pool = ((torch.rand(largest + len(blanks), generator=generator) - 0.5) * 0.05).bfloat16()
    homes = {key: f"{'.'.join(key.split('.')[:3])}.safetensors" for key in blanks}
    for shard in dict.fromkeys(homes.values()):
        tensors = {
            key: pool[at : at + x.numel()].view(x.shape) + (x.ndim == 1)
            for at, (key, x) in enumerate(blanks.items())
            if homes[key] == shard
        }
        save_file(tensors, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))


MOBIUS = Peer("Mobius", ["mobius", "build", "--config", "llama", "out"], ["mobius-onnx==0.1.0"])
BUILDERS = {
    precision: Peer(
        "onnxruntime-genai's builder",
        ["python", "-m", "onnxruntime_genai.models.builder", "-i", "llama", "-o", "out", "-p", precision, "-e", "cpu"],
        ["onnxruntime-genai==0.18.0"],
    )
    for precision in ("fp32", "int4")
}
IMPORTS = Peer("imports", ["python", "-c", "import torch.export; from transformers import LlamaForCausalLM"])
ROWS = [
    Row("Llama, 1.1 B", write_llama, ["llama"], [MOBIUS, BUILDERS["fp32"], IMPORTS, copying("llama")]),
    Row("Llama, 7 B in bfloat16", write_large_llama, ["llama"], [IMPORTS]),
]
