"""Tells PyTorch's formats apart, by content and without importing torch."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from pathlib import Path

from converter.source import Source

LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # of `torch.save` before release 1.6
HUB_CHECKPOINTS = (
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
_CODE = re.compile(r"(?!hf:)(?P<module>.+\.py|[^\W\d][\w.]*):(?P<attribute>[^\W\d][\w.]*)")
_ZIP_MARKS = {
    "pt2": ("archive_format", "serialized_exported_program.json", "data/weights/model_weights_config.json"),
    "torchscript": ("constants.pkl",),
    "checkpoint": ("data.pkl",),
}


def recognise(source: Source) -> str | None:
    if source.text is None:
        return _live_format(source.model)
    if _is_hub_folder(source.path) if source.path else source.text.startswith("hf:"):
        return "huggingface"
    if source.path is None:
        return "source" if code_reference(source.text) else None
    head = source.head(128)
    if head.startswith(b"PK\x03\x04"):
        return _zip_format(source, head)
    if (head.startswith(b"\x80") and LEGACY_MAGIC in head[:32]) or is_safetensors(head):
        return "checkpoint"
    return "source" if source.path.suffix == ".py" and head else None


def code_reference(text: str) -> tuple[str, str] | None:
    """The two halves of `file.py:callable` or `package.module:callable`."""
    match = _CODE.fullmatch(text)
    return (match["module"], match["attribute"]) if match else None


def is_safetensors(head: bytes) -> bool:
    return head[8:10] == b'{"' and head[4:8] == bytes(4)


def _is_hub_folder(path: Path) -> bool:
    config = path / "config.json"
    return any(os.path.lexists(path / name) for name in HUB_CHECKPOINTS) or (
        os.path.isfile(config) and b'"model_type"' in config.read_bytes() and not (path / "metadata.json").exists()
    )


def _live_format(model: object) -> str | None:
    torch = sys.modules.get("torch")  # an object of PyTorch's cannot exist without it
    if torch is None:
        return None
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return "torchscript"
    if isinstance(model, torch.export.ExportedProgram):
        return "exported-program"
    return "module" if isinstance(model, torch.nn.Module) else None


def _zip_format(source: Source, head: bytes) -> str | None:
    try:
        with zipfile.ZipFile(str(source.path)) as archive:
            names = {part for name in archive.namelist() for part in (name, name.partition("/")[2])}
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        # One that is cut short has lost its index, but its first entry still tells.
        first = re.search(rb"/data\.pkl|/data/|/models/|serialized_", head[30:])
        return first and ("checkpoint" if first[0] == b"/data.pkl" else "pt2")
    return next((kind for kind, marks in _ZIP_MARKS.items() if not names.isdisjoint(marks)), None)
