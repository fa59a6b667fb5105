"""Runs models on OpenVINO, in float32 and with its telemetry off."""

from __future__ import annotations

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx_ir as ir

from converter.errors import UnsupportedModelError, UsageError, missing_extra
from converter.formats.onnx_file import write_external
from converter.formats.onnx_writer import is_large
from converter.ir.nodes import fed_inputs
from converter.ir.program import Arrays
from converter.runtimes.delegate import Delegate, single_node_model
from converter.runtimes.ort import no_such_device
from converter.runtimes.parts import Kernel, with_weights_as_inputs

_KINDS = {"default": "CPU", "high-performance": "GPU", "low-power": "NPU"}


@functools.cache
def _core() -> Any:
    # Block the import of OpenVINO's model converter: we do not use it, and importing it sends a usage event.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise missing_extra("openvino", "running on OpenVINO") from error
    return openvino.Core()


def devices() -> list[str]:
    return list(_core().available_devices)


class OpenVino(Delegate):
    name = "openvino"

    def __init__(self, device: str = "default") -> None:
        wanted = _KINDS.get(device.lower(), device.upper())
        found = [name for name in devices() if wanted in (name, name.partition(".")[0])]
        if not found:
            raise no_such_device(device, "OpenVINO", devices())
        self._device = found[0]
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def why_unsupported(self, node: ir.Node) -> str | None:
        if any(value.dtype == ir.DataType.DOUBLE for value in (*node.inputs, *node.outputs) if value):
            return "OpenVINO would compute float64 in float32"
        try:
            model = _core().read_model(with_weights_as_inputs(single_node_model(node), is_large)[0].SerializeToString())
            missing = {op.get_friendly_name() for op in model.get_ops()} - set(_core().query_model(model, self._device))
        except Exception:  # each of OpenVINO's readers has its own exception classes
            return "OpenVINO cannot read it"
        return f"OpenVINO cannot run it on {self._device}" if missing else None

    def compile(self, model: ir.Model) -> Kernel:
        path = Path(tempfile.mkdtemp(dir=self._scratch.name), "part.onnx")
        write_external(model, path, "part.data")
        try:
            request = (
                _core().compile_model(path, self._device, {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
            )
        except Exception as error:
            raise UnsupportedModelError(
                f"OpenVINO cannot load the model: {_short_message(error)}",
                "--delegate openvino leaves the rest to onnxruntime",
            ) from error
        inputs, outputs = ([x.name or "" for x in values] for values in (fed_inputs(model.graph), model.graph.outputs))

        def run(arrays: Arrays) -> Arrays:
            try:
                # Match by position, because OpenVINO renames a tensor that is both an input and an output.
                return dict(zip(outputs, request.infer([arrays[name] for name in inputs]).to_tuple(), strict=True))
            except RuntimeError as error:
                raise UsageError(
                    f"OpenVINO cannot run these inputs: {_short_message(error)}", "check their shapes"
                ) from error

        return run

    def close(self) -> None:
        self._scratch.cleanup()


def _short_message(error: Exception) -> str:
    """OpenVINO's error message, without the C++ source locations that it starts with."""
    return " ".join(line for line in str(error).splitlines() if line and " src/" not in line)[-300:]
