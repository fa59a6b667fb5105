"""`onnx_ir` has no map types, so the IR stores them as opaque types. No pass needs to look inside one."""

from __future__ import annotations

import onnx

_DOMAIN = "convert.map"


def _innermost(value_type: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := value_type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        value_type = getattr(value_type, kind).elem_type
    return value_type


def hide_map(value_type: onnx.TypeProto) -> None:
    inner = _innermost(value_type)
    if inner.HasField("map_type"):
        inner.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=_DOMAIN, name=inner.map_type.SerializeToString().hex()))


def restore_map(value_type: onnx.TypeProto) -> None:
    """Undo `hide_map`, for a type that is about to be written to an ONNX file."""
    inner = _innermost(value_type)
    if inner.opaque_type.domain == _DOMAIN:
        inner.map_type.CopyFrom(onnx.TypeProto.Map.FromString(bytes.fromhex(inner.opaque_type.name)))
