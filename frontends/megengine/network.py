"""What the readers of dumped graphs and of traced modules have in common."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import onnx_ir as ir

from converter.ir.program import Arrays, ScriptReference
from converter.options import SourceOptions

from ..common.inputs import Declared


class Lowered(NamedTuple):
    model: ir.Model
    first_state: Arrays


class Network(Protocol):
    """A file that has been read, and can be lowered at any input sizes."""

    inputs: Mapping[str, Declared]
    notes: list[str]

    def lower(self, options: SourceOptions) -> Lowered: ...

    def reference(self, script: Path, options: SourceOptions) -> ScriptReference | str: ...
