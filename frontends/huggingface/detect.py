"""Recognises a Hugging Face repository without importing transformers."""

from __future__ import annotations

import os
from pathlib import Path

from converter.system.source import Source

HUB_CHECKPOINTS = (
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
ADAPTER_CONFIG = "adapter_config.json"
PIPELINE_INDEX = "model_index.json"  # of diffusers


def _is_hub_folder(path: Path) -> bool:
    config = path / "config.json"
    return any(os.path.lexists(path / name) for name in (*HUB_CHECKPOINTS, ADAPTER_CONFIG, PIPELINE_INDEX)) or (
        os.path.isfile(config) and b'"model_type"' in config.read_bytes() and not (path / "metadata.json").exists()
    )


def recognise(source: Source) -> str | None:
    is_hub = _is_hub_folder(source.path) if source.path else source.name.startswith("hf:")
    return "huggingface" if is_hub or source.head(4) == b"GGUF" else None
