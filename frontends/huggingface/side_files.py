"""The files that Optimum and transformers.js expect beside the graphs."""

from __future__ import annotations

import codecs
import json
from typing import Any

import transformers

from converter.errors import first_line
from converter.options import SourceOptions

from .repository import Repository

_VOCABULARIES = {"vocab.txt", "merges.txt"}


def side_files(repository: Repository, config: Any, options: SourceOptions, notes: list[str]) -> dict[str, bytes]:
    files = repository.side_files()
    # Without these settings, transformers.js looks for a quantized file, and does not fetch the data file.
    hints = {"dtype": "fp32", "use_external_data_format": True}
    # It also needs the layer and head counts to name the cache inputs. Older configs omit counts that have their
    # default value, which transformers.js does not know.
    counts = {key: x for key, x in vars(config).items() if key.endswith(("layers", "heads")) and isinstance(x, int)}
    settings = counts | repository.settings("config.json") | {"transformers.js_config": hints}
    files["config.json"] = json.dumps(settings, indent=2).encode() + b"\n"
    if "tokenizer.json" not in files and not _VOCABULARIES.isdisjoint(files):  # transformers.js reads no other form
        try:
            _check_vocabularies(files)
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                repository.folder, trust_remote_code=options.trust_code
            )
            files["tokenizer.json"] = tokenizer.backend_tokenizer.to_str().encode()
        except Exception as error:  # a tokenizer can fail in many ways, and the graph is usable without one
            notes.append(f"there is no tokenizer.json, and none could be made: {first_line(error)}")
    return files


def _check_vocabularies(files: dict[str, bytes]) -> None:
    """transformers would take these files without an error, and make a tokenizer with other tokens."""
    for name in sorted(_VOCABULARIES & files.keys()):
        if files[name].startswith(codecs.BOM_UTF8):
            raise ValueError(f"{name} starts with a byte order mark; save it as UTF-8 without one")
        if b"\n" not in files[name]:
            raise ValueError(f"{name} has no line feeds; save it with one entry on each line, ended by LF or CRLF")
