"""State that a model keeps between calls, such as a recurrent layer's memory.

ONNX has no state, so each piece becomes an input `PATH` and an output `PATH_next`. The caller feeds each call's output
to the next call. The values for the first call are written beside the model, as `MODEL.state.npz`.

A frontend adds those inputs and outputs to its graph, after the model's own, and calls `declare_state`. Its reference
must then behave as follows, so that verification can run several calls:

- Each request (one call of a `LiveReference`, or one process of a `ScriptReference`) starts from the first values.
- The runs of a request are consecutive calls: each sees the state that the run before it left. So cache no answers.
- The runs hold no state inputs, and neither do `Program.samples`. The source keeps its state in its own way.
- The answers may hold `PATH_next`. It is compared if they do.
- A live reference leaves the user's object as it found it.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import fed_inputs
from converter.ir.program import MAIN, Arrays, Program
from converter.ir.weights import Array

# In the model's `metadata_props`: a JSON object that maps each state input to the output with its next value.
_KEY = "convert.state"


def next_name(path: str) -> str:
    return f"{path}_next"


def declare_state(program: Program, first_values: Arrays, model: str = MAIN) -> None:
    """Mark these inputs as state. The graph already has them, and an output `next_name(path)` for each."""
    if not first_values:
        return
    pairs = {path: next_name(path) for path in first_values}
    program.models[model].metadata_props[_KEY] = json.dumps(pairs)
    assert state_of(program.models[model]) == pairs, "the graph lacks an input or an output for its state"
    program.first_state[model] = [_storable(np.asarray(array)) for array in first_values.values()]


def _storable(array: Array) -> Array:
    """An .npz file holds neither objects nor the types that numpy lacks, such as bfloat16."""
    if array.dtype.kind in "OS":
        return np.char.decode(array.astype(bytes))
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array


def state_of(model: ir.Model) -> dict[str, str]:
    """For each state input, the name of the output that holds its next value."""
    try:
        pairs = json.loads(model.metadata_props.get(_KEY, "{}")).items()
    except (ValueError, AttributeError):  # a file may hold anything under our key
        return {}
    inputs, outputs = ([value.name for value in side] for side in (fed_inputs(model.graph), model.graph.outputs))
    return {old: new for old, new in pairs if old in inputs and new in outputs}


def first_state(program: Program, model: str) -> Arrays:
    """The state for the first call, by the inputs' present names. It is empty if the values are unknown."""
    return dict(zip(state_of(program.models[model]), program.first_state.get(model, ()), strict=False))


def rename_state(model: ir.Model, names: Mapping[str, str]) -> None:
    """Call this just before the inputs and outputs get these new names."""
    if pairs := state_of(model):
        model.metadata_props[_KEY] = json.dumps({names[old]: names[new] for old, new in pairs.items()})


def pack_state(values: Sequence[Array]) -> bytes:
    """The first values, as a .cir file stores them."""
    buffer = io.BytesIO()
    np.savez(buffer, *values)
    return buffer.getvalue()


def unpack_state(content: bytes) -> list[Array]:
    with np.lib.npyio.NpzFile(io.BytesIO(content)) as archive:
        return list(archive.values())
