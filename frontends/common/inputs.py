"""A model's inputs: what its file declares, with `--input-shape` and `--input-type` applied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from converter.errors import UsageError
from converter.ir import dtypes
from converter.ir.builder import Builder
from converter.options import SourceOptions

Declared = tuple[ir.DataType | None, Sequence[int | str | None] | None]


def add_inputs(b: Builder, declared: Mapping[str, Declared], options: SourceOptions) -> dict[str, ir.Value]:
    """Add the inputs, given each one's type and shape where the source states them; `None` is a dynamic size.

    `--input-shape` replaces the stated sizes, so a frontend whose graph has them built in must refuse a change.
    `--input-type` over a stated type is not our business: the pipeline adds that cast.
    """
    shapes, types = options.shapes_for(list(declared)), options.types_for(list(declared))
    inputs = {}
    for name, (dtype, stated) in declared.items():
        shape = shapes.get(name, stated)
        if shape is None:
            raise UsageError(
                f"the model does not state the shape of its input '{name}'",
                f"give it, as in --input-shape {name}=batch,3,224,224",
            )
        if stated is not None and len(stated) != len(shape):
            raise UsageError(f"--input-shape gives '{name}' {len(shape)} axes, and the model gives it {len(stated)}")
        dims = [f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(shape)]
        inputs[name] = b.input(name, dtype or dtypes.named(types.get(name, "float32")), dims)
    return inputs
