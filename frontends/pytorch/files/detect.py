"""Tells PyTorch's formats apart, by content and without importing torch."""

from __future__ import annotations

import re
import sys
import zipfile

from converter.frontend.contract import Format
from converter.system.source import Source

HEAD_BYTES = 2048  # enough to tell the formats apart
LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # starts a `torch.save` file from before torch 1.6
_CODE = re.compile(r"(?!hf:)(?P<module>.+\.py|[^\W\d][\w.]*):(?P<attribute>[^\W\d][\w.]*)")
_ZIP_MARKS = {
    "pt2": ("archive_format", "serialized_exported_program.json", "data/weights/model_weights_config.json"),
    "torchscript": ("constants.pkl",),
    "checkpoint": ("data.pkl",),
}


_MODULE_OPTIONS = ("weights", "weights_prefix", "ignore_weights", "method", "args", "input_shapes")
_CAPTURED = Format("a graph that is already captured", ("input_shapes",), "leave it out, or convert the source")
FORMATS = {
    **dict.fromkeys(("source", "module", "checkpoint"), Format("a PyTorch module", _MODULE_OPTIONS)),
    "pt2": _CAPTURED,
    "exported-program": _CAPTURED,
    "torchscript": Format("TorchScript", ("method", "args", "input_shapes")),
}


def recognise(source: Source) -> str | None:
    if source.text is None:
        return _live_format(source.model)
    if source.path is None:
        return "source" if code_reference(source.text) else None
    head = source.head(HEAD_BYTES)
    if head.startswith(b"PK\x03\x04"):
        return _zip_format(source, head[:128])
    if (head.startswith(b"\x80") and LEGACY_MAGIC in head[:32]) or is_safetensors(head) or is_tar_checkpoint(head):
        return "checkpoint"
    return "source" if source.path.suffix == ".py" and head else None


def code_reference(text: str) -> tuple[str, str] | None:
    """Split `file.py:callable` or `package.module:callable` at the colon. `None` if the text has neither form."""
    match = _CODE.fullmatch(text)
    return (match["module"], match["attribute"]) if match else None


def is_safetensors(head: bytes) -> bool:
    return head[8:10] == b'{"' and head[4:8] == bytes(4)


def is_tar_checkpoint(head: bytes) -> bool:
    """Whether this is a tar file whose first member, perhaps after an extended header, is torch's `sys_info`."""
    return head[257:262] == b"ustar" and any(head.startswith(b"sys_info\0", at) for at in (0, 1024))


def _live_format(model: object) -> str | None:
    torch = sys.modules.get("torch")  # if torch was never imported, the model cannot be a torch object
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
        # A truncated zip file has lost its index, but the name of its first entry still shows the format.
        first = re.search(rb"/data\.pkl|/data/|/models/|serialized_", head[30:])
        return first and ("checkpoint" if first[0] == b"/data.pkl" else "pt2")
    return next((kind for kind, marks in _ZIP_MARKS.items() if not names.isdisjoint(marks)), None)
