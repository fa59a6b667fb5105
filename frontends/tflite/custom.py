"""The options of custom operators, which are stored as FlexBuffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from converter.errors import Refusal, first_line

from .model import Operator

T = TypeVar("T")


def custom_options(operator: Operator) -> dict[str, Any]:
    """Its scalar options. Those that start with an underscore are notes of TensorFlow's converter."""

    def scalars(root: Any) -> dict[str, Any]:
        entries = root.AsMap
        named = {key.AsKey: entries[index] for index, key in enumerate(entries.Keys)}
        return {
            name: value.Value if value.IsNumeric or value.IsBool or value.IsString else None
            for name, value in named.items()
            if not name.startswith("_")
        }

    return parsed_options(operator, scalars) if operator.custom else {}


def parsed_options(operator: Operator, read: Callable[[Any], T]) -> T:
    try:
        return read(flexbuffers.GetRoot(operator.custom))
    except Exception as error:  # the library checks nothing, so bad bytes can raise anything
        raise Refusal(f"its options cannot be read: {first_line(error)}", "save the model again") from error
