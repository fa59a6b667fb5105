"""A model's inputs: what its file declares, with `--input-shape` and `--input-type` applied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from converter.errors import UsageError
from converter.ir import dtypes
from converter.ir.builder import Builder
from converter.options import SourceOptions

Shape = Sequence[int | str | None]  # a name or `None` is a dynamic size
Declared = tuple[ir.DataType | None, Shape | None]


def add_inputs(b: Builder, declared: Mapping[str, Declared], options: SourceOptions) -> dict[str, ir.Value]:
    """Add the inputs to the graph. `declared` has each one's type and shape, or `None` if the source states none.

    `--input-shape` replaces the stated sizes. If the graph has them built in, call `check_fixed_sizes` first.
    `--input-type` is used only if no type is stated; otherwise the pipeline adds a cast later.
    """
    shapes, types = options.shapes_for(list(declared)), options.types_for(list(declared))
    inputs = {}
    for name, (dtype, stated) in declared.items():
        shape = shapes.get(name, stated)
        if shape is None:
            raise unknown_shape(name)
        check_rank(name, shape, stated)
        dims = [f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(shape)]
        inputs[name] = b.input(name, dtype or dtypes.named(types.get(name, "float32")), dims)
    return inputs


def unknown_shape(name: str) -> UsageError:
    return UsageError(
        f"the model does not state the shape of its input '{name}'",
        f"give it, as in --input-shape {name}=batch,3,224,224",
    )


def check_rank(name: str, wanted: Shape, stated: Shape | None) -> None:
    """Refuse an `--input-shape` that has another number of axes than the model's input."""
    if stated is not None and len(stated) != len(wanted):
        raise UsageError(
            f"--input-shape gives '{name}' {len(wanted)} axes, and the model gives it {len(stated)}",
            f"its shape is [{', '.join('?' if size is None else str(size) for size in stated)}]",
        )


def check_fixed_sizes(name: str, wanted: Shape, stated: Shape | None, hint: str) -> None:
    """Refuse an `--input-shape` that changes the rank, or a size that is built into the graph."""
    check_rank(name, wanted, stated)
    for axis, (given, size) in enumerate(zip(wanted, stated or (), strict=False)):
        if isinstance(size, int) and given != size:
            raise UsageError(
                f"--input-shape gives axis {axis} of '{name}' the size {given}, but the graph is built for {size}", hint
            )
