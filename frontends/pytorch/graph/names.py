"""The names of a model's inputs and outputs."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from converter.errors import UnsupportedModelError

# Where a leaf lies in a nested result: keys and field names, and positions in lists.
Path = tuple[int | str, ...]


def output_names(paths: Sequence[Path]) -> list[str]:
    """Keys and fields name the outputs. One that only has a position is `output_N`."""
    names = [_from_first_key(path) or f"output_{number}" for number, path in enumerate(paths)]
    if len(set(names)) == len(names):
        return names
    return ["_".join(map(str, ("output", *path))) for path in paths]


def _from_first_key(path: Path) -> str:
    first = next((at for at, key in enumerate(path) if isinstance(key, str)), len(path))
    return "_".join(map(str, path[first:]))


def joined(context: Any, children: Sequence[Sequence[Path]]) -> list[Path]:
    """The paths of a container, from those of its children and what PyTorch records of its keys."""
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # a dataclass also lists its empty fields
    named = isinstance(context, list | tuple) and len(context) == len(children)
    keys: Iterable[int | str] = map(str, context) if named else range(len(children))
    return [(key, *path) for key, paths in zip(keys, children, strict=True) for path in paths]


def argument_name(placeholder: str, arguments: Iterable[str]) -> str:
    """Capture puts names in lower case, and numbers those that Python has a use for."""
    spellings = {name.lower() + "_1" * hasattr(builtins, name): name for name in arguments}
    return spellings.get(placeholder, placeholder)


def stateful(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the model changes '{name}' each time it runs, and an ONNX model keeps no state",
        "take that state as an input and return its new value as an output; call eval() before exporting",
    )
