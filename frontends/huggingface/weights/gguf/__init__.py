"""GGUF files, as llama.cpp runs them. The names, the config and the tokenizer follow transformers' own mapping."""

from __future__ import annotations

import importlib.util
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from transformers.integrations import gguf as mapping

from converter.errors import (
    UnreadableModelError,
    UnsupportedModelError,
    UsageError,
    damaged,
    first_line,
    missing_extra,
)
from converter.ir.weights import Weight

from ....common.unused_weights import first_few, refuse_unused
from ....pytorch.live.tensors import quietly
from ...repository import Repository
from .config import HINT, read_config

_MODEL_FILE = re.compile(r"(?!.*mmproj).*\.gguf")  # `mmproj` files hold only a vision encoder


def find_gguf(repository: Repository) -> Path | None:
    """The file that the user named, or else the only one of a repository that is nothing but GGUF files."""
    name = repository.source.name
    if repository.named_file:
        names = [repository.named_file]
    elif repository.settings("config.json") or not (names := repository.names_like(_MODEL_FILE, all_of_them=True)):
        return None
    if len(names) > 1:
        raise UsageError(
            f"{name} has several GGUF files: {first_few(names)}", "add one to its name: ORG/NAME/FILE.gguf"
        )
    if (path := repository.file(names[0])) is None:
        raise UnreadableModelError(f"{name} does not exist", "check the file's name")
    return path


class GgufFile:
    def __init__(self, path: Path, ignored: Sequence[str]) -> None:
        """`ignored` is the value of `--ignore-weights`."""
        if not importlib.util.find_spec("gguf"):
            raise missing_extra("transformers", "converting a GGUF file")
        from gguf import GGUFReader

        from .tensor import Tensor

        self._path, self._ignored, self.notes = path.absolute(), ignored, list[str]()
        try:
            reader = GGUFReader(path)
            self._architecture = reader.fields["general.architecture"].contents()
        except (ValueError, OverflowError, LookupError) as error:
            raise damaged(path, first_line(error)) from error
        if (parts := reader.get_field("split.count")) and parts.contents() > 1:
            raise UnsupportedModelError(f"{path} is one part of a model", "join them with llama-gguf-split --merge")
        prefix = f"{self._architecture}."
        own = (field for field in reader.fields.values() if field.name.startswith(prefix))
        self._stated = {field.name.removeprefix(prefix): field.contents() for field in own}
        self._tensors = {
            x.name: Tensor(path, x.data_offset, x.tensor_type, tuple(x.shape[::-1].tolist())) for x in reader.tensors
        }
        rope = self._tensors.pop("rope_freqs.weight", None)
        self._rope_divisors = rope.weight().numpy() if rope else None

    def side_files(self) -> dict[str, bytes]:
        """The config and the tokenizer, which the file holds as metadata."""
        path = self._path
        with tempfile.TemporaryDirectory() as folder, quietly():
            try:
                read_config(path, self._stated, self._rope_divisors).save_pretrained(folder)
            except (KeyError, ValueError, TypeError) as error:
                raise UnsupportedModelError(f"transformers cannot read {path}: {first_line(error)}", HINT) from error
            try:
                transformers.AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name).save_pretrained(folder)
            except Exception as error:  # a tokenizer can fail in many ways, and the graph is usable without one
                self.notes.append(f"transformers makes no tokenizer from this file: {first_line(error)}")
            return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}

    def naming_rules(self, model: Any) -> list[Any]:
        """For newer architectures, transformers has the same kind of rules as for any checkpoint."""
        has_rules = mapping.is_gguf_arch_supported(self._architecture)
        return list(mapping.get_gguf_conversion_mapping(self._architecture, model.config)) if has_rules else []

    def tensors(self, model: Any) -> dict[str, Weight]:
        from .processors import processed

        if mapping.is_gguf_arch_supported(self._architecture):
            return {name: tensor.weight() for name, tensor in self._tensors.items()}
        weights, unused = processed(model, self._architecture, self._tensors)
        refuse_unused(self._path, (name for name in unused if name != "output.weight"), self._ignored)
        return weights
