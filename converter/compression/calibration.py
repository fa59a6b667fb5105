"""Measures the range of each activation on sample inputs, for static quantization."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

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
    probes = [ir.Node("", "Identity", [value], version=model.opset_imports[""]) for value in values]
    graph.extend(probes)
    for index, (probe, value) in enumerate(zip(probes, values, strict=True)):
        result = probe.outputs[0]
        result.name, result.type = f"calibration:{index}", ir.TensorType(value.dtype or ir.DataType.FLOAT)
        graph.outputs.append(result)
    probed = snapshot(model)()
    for _ in probes:
        graph.outputs.pop()
    graph.remove(probes, safe=True)
    cast_around_missing_kernels(probed)

    samples = [(file, functools.partial(_inputs, file, interface, graph)) for file in files]
    with written(probed) as path:
        # The session must be gone before its files are: Windows does not delete a file that is mapped.
        return dict(zip(values, _ranges(path, len(values), samples), strict=True))


def _inputs(file: Path, interface: Interface, graph: ir.Graph) -> Arrays:
    return feed(interface, fed_inputs(graph), fitted(read_inputs(file), interface.inputs, str(file)))


def _ranges(path: Path, count: int, samples: Sequence[tuple[Path, Callable[[], Arrays]]]) -> list[tuple[float, float]]:
    session = plain_session(path)

    def observations() -> Iterator[tuple[int, Array]]:
        for file, read in samples:
            inputs = read()
            try:
                arrays = session.run([f"calibration:{index}" for index in range(count)], inputs)
            except Exception as error:  # onnxruntime's exceptions have no common base class
                raise UsageError(
                    f"the model does not run on {file}: {first_line(error)}",
                    "give inputs with the model's shapes and types",
                ) from error.with_traceback(None)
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
