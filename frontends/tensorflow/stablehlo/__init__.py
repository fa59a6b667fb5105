"""StableHLO, the compiled form in which JAX puts a model into a SavedModel. Importing this registers its operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal
from converter.ir.builder import Builder

from ..rules import rule

_OLDEST_VERSION = 5  # from here on, a module finds its dynamic sizes itself


@rule("XlaCallModule")
def call_module(
    b: Builder,
    *inputs: Any,
    definition: pb.Node,
    version: int,
    module: str,
    Sout: Sequence[Any] = (),
    platforms: Sequence[str] = (),
    dim_args_spec: Sequence[str] = (),
    function_list: Sequence[str] = (),
    disabled_checks: Sequence[str] = (),
    has_token_input_output: bool = False,
    use_shardy_partitioner: bool = False,
) -> list[Any]:
    from .reading import read_module
    from .walk import lower_module

    if version < _OLDEST_VERSION or dim_args_spec:
        raise Refusal(f"it has version {version}, from before JAX 0.4.12", "export the model with a newer JAX")
    # `module` arrives as text, so take its bytes from the node.
    functions = read_module(definition.attr["module"].s)
    return lower_module(b, functions, inputs, platforms, check_shapes="shape_assertions" not in disabled_checks)
