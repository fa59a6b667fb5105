"""The files that Optimum and transformers.js expect beside the graphs."""

from __future__ import annotations

import json
from typing import Any

import transformers

from converter.errors import first_line
from converter.options import SourceOptions
from frontends.huggingface.repository import Repository

_VOCABULARIES = {"vocab.txt", "merges.txt"}


def side_files(repository: Repository, config: Any, options: SourceOptions, notes: list[str]) -> dict[str, bytes]:
    files = repository.side_files()
    # Unless told otherwise, transformers.js looks for a quantized file, and does not fetch the data file.
    told = {"dtype": "fp32", "use_external_data_format": True}
    # It also names the cache by these counts, and does not know the defaults of those that an older file leaves out.
    counts = {key: x for key, x in vars(config).items() if key.endswith(("layers", "heads")) and isinstance(x, int)}
    settings = counts | repository.settings("config.json") | {"transformers.js_config": told}
    files["config.json"] = json.dumps(settings, indent=2).encode() + b"\n"
    if "tokenizer.json" not in files and not _VOCABULARIES.isdisjoint(files):  # the only form that it reads
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                repository.folder, trust_remote_code=options.trust_code
            )
            files["tokenizer.json"] = tokenizer.backend_tokenizer.to_str().encode()
        except Exception as error:  # each tokenizer has its own needs, and the graph has none of them
            notes.append(f"there is no tokenizer.json, and none could be made: {first_line(error)}")
    return files
