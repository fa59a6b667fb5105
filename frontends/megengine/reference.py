"""Runs a model in MegEngine, for verification: `python reference.py JOB.json`. It needs only MegEngine and numpy."""

from __future__ import annotations

import functools
import io
import json
import struct
import sys
from typing import Any

import numpy as np

MISSING_FRAMEWORK = 6
OUTPUTS_SLOT, ALIASES_SLOT = 4, 5


def with_outputs(data: bytes, start: int, version: int, variables: list[int]) -> io.BytesIO:
    """A copy of the file with these variables as its outputs.

    MegEngine has no reliable names for the inner variables of a loaded graph, so this is how to fetch them. `start` is
    the FlatBuffer's offset. A new list of outputs is appended to the FlatBuffer, and its root table is pointed at that
    list.
    """
    (size,) = struct.unpack_from("<I", data, start)
    buffer = bytearray(data[start : start + 4 + size])
    buffer += bytes(-len(buffer) % 8)
    root = 4 + struct.unpack_from("<I", buffer, 4)[0]
    vtable = root - struct.unpack_from("<i", buffer, root)[0]

    def point_at_end(slot: int) -> None:
        entry = 4 + 2 * slot
        if entry < struct.unpack_from("<H", buffer, vtable)[0]:
            field = root + struct.unpack_from("<H", buffer, vtable + entry)[0]
            if field != root:
                struct.pack_into("<I", buffer, field, len(buffer) - field)

    if version == 2:  # aliases would override the outputs, so empty their list
        point_at_end(ALIASES_SLOT)
        buffer += bytes(8)
    point_at_end(OUTPUTS_SLOT)
    count = len(variables)
    buffer += struct.pack("<I", count)
    if version == 1:
        buffer += b"".join(struct.pack("<II", variable, variable) for variable in variables)
    else:
        # Write the offsets to the tables, their shared vtable, then the tables (12 bytes each).
        buffer += b"".join(struct.pack("<I", 4 * count + 8 + 8 * index) for index in range(count))
        buffer += struct.pack("<4H", 8, 12, 4, 8)
        buffer += b"".join(
            struct.pack("<iII", 8 + 12 * at, variable, variable) for at, variable in enumerate(variables)
        )
    struct.pack_into("<I", buffer, 0, len(buffer) - 4)
    header = 12 if data.startswith(b"mgbtest0") else 0
    return io.BytesIO(data[header:start] + buffer)


def real_values(array: Any) -> Any:
    grid = (array.dtype.metadata or {}).get("mgb_dtype", {})
    if "scale" not in grid:
        return array
    return (array.astype(np.float32) - grid.get("zero_point", 0)) * np.float32(grid["scale"])


def load_graph(job: dict[str, Any], outputs: list[int]) -> Any:
    from megengine.core.tensor import megbrain_graph as graphs

    with open(job["path"], "rb") as file:
        return graphs.load_graph(with_outputs(file.read(), job["flatbuffer"], job["format"], outputs))


def run_graph(job: dict[str, Any], inputs: Any, inner: list[str]) -> dict[str, Any]:
    import megengine
    from megengine.core.tensor import megbrain_graph as graphs
    from megengine.utils.comp_graph_tools import replace_vars

    wanted = {"out:" + name: variable for name, variable in job["outputs"].items()}
    wanted.update({"inner:" + key: job["variables"][key] for key in inner if key in job["variables"]})
    fed = job["inputs"]
    loaded = load_graph(job, [*fed.values(), *wanted.values()])
    loaded.graph.options.graph_opt_level = 0
    sources, results = loaded.output_vars_list[: len(fed)], loaded.output_vars_list[len(fed) :]
    feeders = [graphs.InputNode(device=x.comp_node, dtype=x.dtype, graph=loaded.graph) for x in sources]
    results = replace_vars(results, {x: feeder.outputs[0] for x, feeder in zip(sources, feeders)})
    readers = [graphs.OutputNode(result) for result in results]
    function = loaded.graph.compile([node.outputs[0] for node in [*readers, *feeders]])
    for name, x, feeder in zip(fed, sources, feeders):
        feeder.set_value(megengine.Tensor(inputs[name].astype(x.dtype), device=feeder.device)._dev_tensor())
    function.execute()
    function.wait()
    return {key: reader.get_value().numpy() for key, reader in zip(wanted, readers)}


def interpret(module: Any, operands: list[Any], scope: str, seen: dict[str, Any]) -> list[Any]:
    """Run the module one expression at a time, and store the inner values whose keys are in `seen`."""
    from megengine.traced_module import TracedModule

    (graph,) = module.argdef_graph_map.values()
    known = dict(zip(graph._inputs, [module, *operands]))
    for expression in graph._exprs:
        given = [known[node] for node in expression.inputs]
        if getattr(expression, "method", None) == "__call__" and isinstance(given[0], TracedModule):
            results = interpret(given[0], given[1:], scope + expression.outputs[0].name + "/", seen)
        else:
            results = expression.interpret(*given)
        for node, result in zip(expression.outputs or (), results or ()):
            known[node] = result
            if scope + node.name in seen:
                seen[scope + node.name] = np.array(result.numpy())
    return [known[node] for node in graph._outputs]


@functools.lru_cache(maxsize=1)
def loaded_module(path: str) -> Any:
    """One module serves all runs, so that each sees the state that the one before left."""
    import megengine

    return megengine.load(path)


def run_traced(job: dict[str, Any], inputs: Any, inner: list[str]) -> dict[str, Any]:
    import megengine

    module = loaded_module(job["path"])
    types = [node.dtype for node in module.graph.inputs[1:]]
    operands = [megengine.Tensor(inputs[name].astype(dtype)) for name, dtype in zip(job["inputs"], types)]
    seen = dict.fromkeys(inner)
    results = interpret(module, operands, "", seen)
    answers = {"out:" + name: result.numpy() for name, result in zip(job["outputs"], results)}
    return {**answers, **{"inner:" + key: array for key, array in seen.items() if array is not None}}


def main(job_path: str) -> None:
    try:
        import megengine
    except Exception:  # treat a broken installation as a missing one
        sys.exit(MISSING_FRAMEWORK)
    megengine.config.async_level = 0  # run synchronously, so that an error is raised where it happens
    with open(job_path, encoding="utf-8") as file:
        job = json.load(file)
    # Load it once outside the runs, so that a damaged file is not taken for inputs that the model rejects.
    if job["format"] == "tm":
        megengine.load(job["path"])
    else:
        load_graph(job, [*job["inputs"].values(), *job["outputs"].values()])
    for run in job["runs"]:
        try:
            with np.load(run["inputs"]) as inputs:
                answers = (run_traced if job["format"] == "tm" else run_graph)(job, inputs, job["inner"])
        except Exception as error:  # the source rejects these inputs
            with open(run["answers"] + ".failed", "w", encoding="utf-8") as note:
                note.write(type(error).__name__ + ": " + str(error))
            continue
        # Inner values are compared dequantized, and outputs as stored.
        arrays = {
            key: real_values(y) if key.startswith("inner:") else y.view(y.dtype.str) for key, y in answers.items()
        }
        np.savez(run["answers"], **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
