"""The names of a model's inputs and outputs."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from converter.errors import UnsupportedModelError

# The path to a leaf of a nested result: dict keys, field names and list positions.
Path = tuple[int | str, ...]


def output_names(paths: Sequence[Path]) -> list[str]:
    """Name each output after its dict keys or field names. An output that has neither is named `output_N`."""
    names = [_from_first_key(path) or f"output_{number}" for number, path in enumerate(paths)]
    if len(set(names)) == len(names):
        return names
    return ["_".join(map(str, ("output", *path))) for path in paths]


def _from_first_key(path: Path) -> str:
    first = next((at for at, key in enumerate(path) if isinstance(key, str)), len(path))
    return "_".join(map(str, path[first:]))


def joined(context: Any, children: Sequence[Sequence[Path]]) -> list[Path]:
    """The paths in a container, from its children's paths and its pytree context, which may hold their keys."""
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # a dataclass has two lists: its fields with values, then those that are None
    named = isinstance(context, list | tuple) and len(context) == len(children)
    keys: Iterable[int | str] = map(str, context) if named else range(len(children))
    return [(key, *path) for key, paths in zip(keys, children, strict=True) for path in paths]


def argument_name(placeholder: str, arguments: Iterable[str]) -> str:
    """The argument's original name. Capture lowercases names, and appends `_1` to those of Python's builtins."""
    spellings = {name.lower() + "_1" * hasattr(builtins, name): name for name in arguments}
    return spellings.get(placeholder, placeholder)


class StatefulModelError(UnsupportedModelError):
    """Running the model changes one of its own buffers or attributes."""


def stateful(name: str) -> StatefulModelError:
    return StatefulModelError(
        f"the model changes '{name}' each time it runs, and an ONNX model keeps no state",
        "take that state as an input and return its new value as an output; call eval() before exporting",
    )
