"""A graph of ATen calls as plain data. Every reader produces this form, and it does not need torch."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from onnx_ir import DataType

from converter.ir.weights import Weight

_FRAME = re.compile(r'File "([^"<]+)", line (\d+)')
_OURS = str(Path(__file__).parents[2]) + os.sep  # the folder of all frontends
_LIBRARY_FILE = re.compile(rf"[/\\](torch|importlib)[/\\]|contextlib\.py$|^{re.escape(_OURS)}")


@dataclass(frozen=True)
class Ref:
    """An argument that is an input of the graph, or the result of an earlier node."""

    name: str


@dataclass(frozen=True)
class Placement:
    """A device, layout or memory format, by its name in torch: `cpu`, `strided`, `channels_last`."""

    name: str


class Layout(NamedTuple):
    """Where a tensor's elements lay in memory when the graph was captured."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def known(cls, *parts: Sequence[Any]) -> Layout | None:
        """Build from the sizes, the strides and `[offset]`. `None` if any of them depends on data."""
        sizes, strides, (offset,) = parts
        return None if None in (*sizes, *strides, offset) else cls(tuple(sizes), tuple(strides), offset)


@dataclass(frozen=True)
class Declared:
    """A tensor's type and shape as capture recorded them. A string is a symbolic size; equal strings are equal."""

    dtype: DataType
    sizes: tuple[int | str, ...]
    layout: Layout | None = None


@dataclass(eq=False)
class Node:
    """A call. An argument is a `Ref`, a Python constant, a `DataType`, a `Placement`, a `Graph`, or a list of them."""

    operator: str  # `aten.add.Tensor`, `higher_order.cond`, or `python.floordiv` for arithmetic on sizes
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[str | None]  # all its results, lists flattened; `None` for one that has no name
    module: str = ""  # the path of the module that made the call
    trace: str = ""  # the Python stack at the call

    @property
    def family(self) -> str:
        """The operator without its overload."""
        return ".".join(self.operator.split(".")[:2])

    @property
    def name(self) -> str:
        return self.module or (len(self.outputs) == 1 and self.outputs[0]) or self.family.partition(".")[2]

    def reads(self) -> list[str]:
        return list(names_in([self.args, list(self.kwargs.values())]))


@dataclass(eq=False)
class Graph:
    inputs: list[str]
    nodes: list[Node]
    outputs: list[Any]  # of the same kinds as a node's arguments
    declared: dict[str, Declared] = field(default_factory=dict)
    hints: dict[str, int] = field(default_factory=dict)  # the value of each symbolic integer during capture
    sizes_are_proven: bool = False  # whether `declared` holds for every input, and not only near the sample's sizes
    shares_inputs: bool = False  # whether it is a body whose writes to its inputs are seen outside it


class Stored(NamedTuple):
    """A parameter, buffer or constant. Tied ones share one `Weight`."""

    name: str
    weight: Weight


@dataclass
class Export:
    """A captured model. Each input of its graph is in one of `inputs`, `weights` and `fixed`."""

    graph: Graph
    inputs: dict[str, str]  # the user's name for each
    weights: dict[str, Stored]
    fixed: dict[str, Any]
    output_names: list[str]
    guards: list[str] = field(default_factory=list)  # Python text, on sizes such as `L['x'].size()[0]`
    ranges: dict[str, tuple[int | None, int | None]] = field(default_factory=dict)  # by symbol


def names_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, Ref):
        yield argument.name
    elif isinstance(argument, list):
        for part in argument:
            yield from names_in(part)


def substitute(argument: Any, replace: Callable[[Any], Any]) -> Any:
    """Apply `replace` to the argument, or to each element if it is a (nested) list."""
    return [substitute(part, replace) for part in argument] if isinstance(argument, list) else replace(argument)


def flatten(results: Any) -> list[Any]:
    return [x for part in results for x in flatten(part)] if isinstance(results, list | tuple) else [results]


def user_location(trace: str) -> str | None:
    """The innermost `file:line` of a printed stack that is in the user's code, not in PyTorch's or ours."""
    frames = [f"{file}:{line}" for file, line in _FRAME.findall(trace) if not _LIBRARY_FILE.search(file)]
    return frames[-1] if frames else None
