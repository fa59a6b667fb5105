"""The one place that imports onnxruntime, so that its telemetry is off before it loads."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

# Pairs of an opset and the ONNX IR version that was released with it, newest first.
_IR_VERSIONS = ((28, 14), (25, 13), (24, 12), (23, 11), (21, 10), (19, 9), (15, 8), (0, 7))


def ir_version_for(opset: int) -> int:
    return next(version for lowest, version in _IR_VERSIONS if opset >= lowest)


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def release() -> tuple[int, ...]:
    return tuple(int(number) for number in onnxruntime().__version__.split(".")[:2])


@functools.cache
def newest_opset() -> int:
    """The newest opset that the installed onnxruntime loads."""
    schemas = onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return int(max(schema.since_version for schema in schemas if schema.domain == ""))


def quantization_tools() -> Any:
    onnxruntime()
    from onnxruntime.quantization import quant_utils

    return quant_utils


def plain_session(model: Path | bytes, *, threads: int = 0, data_folder: Path | None = None) -> Any:
    """A CPU session without onnxruntime's optimisations, so it runs the graph as written and opens without weights."""
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = False  # with an arena, each session keeps the most memory that it ever needed
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if data_folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_folder))
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
