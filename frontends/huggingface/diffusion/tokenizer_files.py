"""Makes a tokenizer that transformers 5 saved load in transformers 4 as well, which Optimum needs."""

from __future__ import annotations

import json
from collections.abc import Mapping

_CONFIG = "tokenizer_config.json"
_SLOW_FILES = ("vocab.json", "spiece.model")


def portable(kind: str, files: Mapping[str, bytes]) -> tuple[str, dict[str, bytes]]:
    """The name of the tokenizer's class, and its files. Both versions read the forms that this gives."""
    files = dict(files)
    if kind.endswith("Tokenizer") and "tokenizer.json" in files and files.keys().isdisjoint(_SLOW_FILES):
        kind += "Fast"
    match json.loads(files.get(_CONFIG, b"{}")):
        case {"extra_special_tokens": list(tokens), **settings}:
            files[_CONFIG] = json.dumps(settings | {"additional_special_tokens": tokens}, indent=2).encode()
    return kind, files
