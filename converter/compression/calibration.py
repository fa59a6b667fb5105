"""Runs a model on the calibration files, and measures the range of each activation for static quantization."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from converter.errors import UsageError, first_line
from converter.formats.cir import snapshot
from converter.formats.onnx_file import written
from converter.ir.nodes import fed_inputs
from converter.ir.ports import Interface
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.samples.generate import feed, fitted
from converter.samples.npz import npz_files, read_inputs
from converter.system.ort import plain_session
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels

_BINS = 2048
_CLIPS = np.linspace(1, 0.2, 33)


def calibrated_ranges(
    model: ir.Model, values: Sequence[ir.Value], interface: Interface, folder: Path
) -> dict[ir.Value, tuple[float, float]]:
    """Each value's range. Outliers are clipped if that lowers the total quantization error."""
    files, graph = npz_files(folder), model.graph
    if not values:
        return {}
    probed = with_probes(model, [(value, None) for value in values])
    samples = [(file, functools.partial(inputs_from, file, interface, graph)) for file in files]
    with written(probed) as path:
        # The session must be gone before its files are: Windows does not delete a file that is mapped.
        return dict(zip(values, _ranges(path, len(values), samples), strict=True))


def probe_name(index: int) -> str:
    return f"calibration:{index}"


def with_probes(model: ir.Model, places: Sequence[tuple[ir.Value | None, ir.Node | None]]) -> ir.Model:
    """A copy of the model in which each value is also an output, made just before the given node or else at the end."""
    graph = model.graph
    probes = [ir.Node("", "Identity", [value], version=model.opset_imports[""]) for value, _ in places]
    for index, (probe, (value, reader)) in enumerate(zip(probes, places, strict=True)):
        if reader is None:
            graph.append(probe)
        else:
            graph.insert_before(reader, probe)
        result = probe.outputs[0]
        result.name, result.type = probe_name(index), ir.TensorType((value and value.dtype) or ir.DataType.FLOAT)
        graph.outputs.append(result)
    probed = snapshot(model)()
    for _ in probes:
        graph.outputs.pop()
    graph.remove(probes, safe=True)
    cast_around_missing_kernels(probed)
    return probed


def inputs_from(file: Path, interface: Interface, graph: ir.Graph) -> Arrays:
    return feed(interface, fed_inputs(graph), fitted(read_inputs(file), interface.inputs, str(file)))


def run_on(session: Any, results: Sequence[str], inputs: Arrays, file: Path) -> list[Any]:
    try:
        return list(session.run(results, inputs))
    except Exception as error:  # onnxruntime's exceptions have no common base class
        del session  # the traceback would keep it alive
        raise UsageError(
            f"the model does not run on {file}: {first_line(error)}", "give inputs with the model's shapes and types"
        ) from error.with_traceback(None)


def _ranges(path: Path, count: int, samples: Sequence[tuple[Path, Callable[[], Arrays]]]) -> list[tuple[float, float]]:
    session = plain_session(path)

    def observations() -> Iterator[tuple[int, Array]]:
        for file, read in samples:
            arrays = run_on(session, [probe_name(index) for index in range(count)], read(), file)
            yield from enumerate(array[np.isfinite(array)] for array in arrays)

    try:
        bounds = [(0.0, 0.0)] * count
        for index, array in observations():
            bounds[index] = float(array.min(initial=bounds[index][0])), float(array.max(initial=bounds[index][1]))
        counts = np.zeros((count, _BINS))
        for index, array in observations():
            counts[index] += np.histogram(array[array != 0].astype(np.float64), _BINS, bounds[index])[0]
    finally:
        session = None  # an error's traceback would keep it alive
    return [_clipped(*bounds[index], counts[index]) for index in range(count)]


def _clipped(low: float, high: float, counts: Array) -> tuple[float, float]:
    """The range with the least squared error: from rounding inside it, and from clipping outside."""
    centres = low + (np.arange(_BINS) + 0.5) * (high - low) / _BINS
    lows, highs = (bound.reshape(-1, 1) for bound in np.meshgrid(np.unique(low * _CLIPS), np.unique(high * _CLIPS)))
    errors = ((centres - np.clip(centres, lows, highs)) ** 2 + ((highs - lows) / 255) ** 2 / 12) @ counts
    best = errors.argmin()
    return float(lows[best, 0]), float(highs[best, 0])
