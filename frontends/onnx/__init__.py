"""ONNX models: binary and text files, bytes, or a `ModelProto`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from converter.frontend.contract import Format, Frontend
from converter.options import SourceOptions
from converter.system.source import Source, mapped

if TYPE_CHECKING:
    from converter.formats.wire import Bytes
    from converter.ir.program import Program

_TEXT = re.compile(rb'[^\x00-\x08\x0e-\x1f]*?((^|\r)[ \t]*|[<{,]\s*"?)ir_?[vV]ersion"?\s*:\s*"?\d', re.MULTILINE)
_HEAD_BYTES = 1 << 16  # a text file may start with a long licence
# The protobuf tags of a ModelProto's fields: the field number shifted left by 3, plus the wire type.
_IR_VERSION, _MODEL_VERSION, _GRAPH = 1 << 3, 5 << 3, 7 << 3 | 2
_OTHER_TAGS = {number << 3 | 2 for number in (2, 3, 4, 6, 8, 14, 20, 25, 26)}


def _recognise(source: Source) -> str | None:
    if isinstance(source.model, bytes | bytearray | memoryview):
        return "bytes" if _starts_a_model(memoryview(source.model)) else None
    if getattr(getattr(type(source.model), "DESCRIPTOR", None), "full_name", None) == "onnx.ModelProto":
        return "ModelProto"
    if source.path is None or not (head := source.head(_HEAD_BYTES)):
        return None
    if _TEXT.match(head.removeprefix(b"\xef\xbb\xbf")):
        return "text"
    with mapped(source.path) as data:
        return "onnx" if _starts_a_model(data) else None


def _starts_a_model(data: Bytes) -> bool:
    """Whether the data starts with a ModelProto's fields, up to its graph. The reader checks the rest."""
    from google.protobuf.message import DecodeError

    from converter.formats.wire import read_varint

    at = 0
    try:
        for _ in range(1000):
            tag, at = read_varint(data, at, len(data))
            if tag not in _OTHER_TAGS and tag not in (_IR_VERSION, _MODEL_VERSION):
                return tag == _GRAPH and data[0] == _IR_VERSION
            value, at = read_varint(data, at, len(data))
            at += value if tag in _OTHER_TAGS else 0
    except DecodeError:
        pass
    return False


def _load(source: Source, options: SourceOptions) -> Program:
    from .loading import load

    return load(source, options, _recognise(source) or "onnx")


_FORMAT = Format("an ONNX model", ("input_shapes", "input_tensors", "output_tensors"))
frontend = Frontend("onnx", "onnx", dict.fromkeys(("onnx", "text", "bytes", "ModelProto"), _FORMAT), _recognise, _load)
