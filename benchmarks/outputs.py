"""Measures what was written: its nodes, and its latency in onnxruntime."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from converter.system.ort import onnxruntime

_RUNS = 25
_LENGTH = 128


def node_count(path: Path) -> int:
    return sum(node.op_type != "Constant" for node in onnx.load(path, load_external_data=False).graph.node)


def latencies(paths: Mapping[str, Path]) -> dict[str, float]:
    """Median milliseconds over alternating runs: one thread, a batch of one, and the runtime's default rewrites."""
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = {name: onnxruntime().InferenceSession(path, options) for name, path in paths.items()}
    times: dict[str, list[float]] = {name: [] for name in paths}
    for name, session in list(sessions.items()) * _RUNS:
        inputs = {
            x.name: np.ones(
                [size if isinstance(size, int) else _LENGTH if axis else 1 for axis, size in enumerate(x.shape)],
                np.int64 if "int64" in x.type else np.float32,
            )
            for x in session.get_inputs()
        }
        start = time.perf_counter()
        session.run(None, inputs)
        times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(runs) for name, runs in times.items()}
