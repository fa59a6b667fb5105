"""An ONNXIFI backend as a runtime and as a delegate."""

from __future__ import annotations

import functools
import os
import pickle
import weakref
from typing import Any

import numpy as np
import onnx_ir as ir

from converter.errors import SetupError, UnsupportedModelError
from converter.formats.cir import snapshot
from converter.formats.onnx_writer import is_large, to_proto
from converter.ir.nodes import all_nodes, fed_inputs, operands, set_dims, static_dims
from converter.ir.program import Arrays
from converter.ir.shapes.inference import infer_shapes
from converter.runtimes.delegate import Delegate, single_node_model
from converter.runtimes.onnxifi.binding import DEFAULT_LIBRARY
from converter.runtimes.ort import no_such_device
from converter.runtimes.parts import Kernel, with_weights_as_inputs
from converter.system.process import PYTHON, Child, describe_exit

_KINDS = {"high-performance": "gpu", "low-power": "npu"}
_UNSUPPORTED_TYPES = (ir.DataType.BOOL, ir.DataType.STRING)
_DATA_DEPENDENT_SHAPE = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "Loop")
_START_SECONDS = 60
_EXIT_SECONDS = 2  # for a crashing process to finish, so that we report its own exit status


class Connection:
    """A connection to the child process that loads the ONNXIFI library."""

    def __init__(self, library: str | os.PathLike[str] | None, seconds: float) -> None:
        path = library and (os.path.abspath(library) if os.path.isfile(library) else os.fspath(library))
        self._name, self._seconds = os.fspath(library or DEFAULT_LIBRARY), seconds
        self._driver = Child([*PYTHON, "-m", "converter.runtimes.onnxifi.driver"])
        self._end = weakref.finalize(self, self._driver.stop)
        self.backends: list[dict[str, str]] = self.ask("open", path, extra_seconds=_START_SECONDS)

    def ask(self, method: str, *arguments: object, extra_seconds: float = 0) -> Any:
        """Call a method of the `Driver` in the child process."""
        driver = self._driver
        try:
            with driver.time_limit(self._seconds + extra_seconds):
                pickle.dump((method, arguments), driver.stdin)
                driver.stdin.flush()
                error, result = pickle.load(driver.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if driver.timed_out:
                error = f"it gave no answer in {self._seconds:g} seconds"
            else:
                error = f"it crashed ({describe_exit(driver.stop(_EXIT_SECONDS))})"
        if error:
            self._end()
            raise SetupError(f"the ONNXIFI library {self._name} failed: {error}", "name a working one with --library")
        return result

    def close(self) -> None:
        if self._end.alive:
            self.ask("close")
            self._end()


class Onnxifi(Delegate):
    name = "onnxifi"

    def __init__(self, library: str | os.PathLike[str] | None, device: str, seconds: float) -> None:
        self._connection, self._seconds = Connection(library, seconds), seconds
        backends, wanted = self._connection.backends, _KINDS.get(device.lower(), device.lower())
        found = [
            i for i, info in enumerate(backends) if wanted in ("default", info["device_type"], info["name"].lower())
        ]
        if not found:
            self.close()
            raise no_such_device(device, "the ONNXIFI library", [describe(info) for info in backends])
        self._connection.ask("choose", found[0])

    def why_unsupported(self, node: ir.Node) -> str | None:
        if any(value.dtype in _UNSUPPORTED_TYPES for value in (*operands(node), *node.outputs)):
            return "ONNXIFI has no bool or string"
        if node.op_type in _DATA_DEPENDENT_SHAPE:
            return "ONNXIFI needs the size of a result beforehand"
        model = with_weights_as_inputs(single_node_model(node), is_large)[0]
        status = self._connection.ask("why_incompatible", model.SerializeToString())
        return status and f"the backend says {status}"

    def compile(self, model: ir.Model) -> Kernel:
        restore, names = snapshot(model), [value.name or "" for value in fed_inputs(model.graph)]
        if any(value.dtype in _UNSUPPORTED_TYPES for value in (*fed_inputs(model.graph), *model.graph.outputs)):
            raise UnsupportedModelError("ONNXIFI has no bool or string inputs and outputs", "use --delegate onnxifi")
        prepared = functools.cache(lambda *shapes: self._load(restore(), shapes))

        def run(arrays: Arrays) -> Arrays:
            inputs = {name: _tensor(arrays[name]) for name in names}
            graph, outputs = prepared(*(array.shape for _, array in inputs.values()))
            results = self._connection.ask("run", graph, inputs, outputs, self._seconds, extra_seconds=1)
            return {name: array for name, (_, array) in results.items()}

        return run

    def _load(self, model: ir.Model, shapes: tuple[tuple[int, ...], ...]) -> tuple[int, dict[str, Any]]:
        """Load a graph for these input shapes. ONNXIFI needs fixed sizes, because the caller allocates the outputs."""
        for value, shape in zip(fed_inputs(model.graph), shapes, strict=True):
            set_dims(value, shape)
        infer_shapes(model)
        outputs = {}
        for value in model.graph.outputs:
            if value.dtype is None or (dims := static_dims(value)) is None:
                raise UnsupportedModelError(
                    f"ONNXIFI needs the shape of '{value.name}' beforehand, and it depends on data",
                    "use --delegate onnxifi, with --exclude-operator for the operator that computes it",
                )
            outputs[value.name or ""] = _tensor(np.zeros(dims, value.dtype.numpy()))
        proto, weights = with_weights_as_inputs(model, lambda value, weight: True)
        # ONNXIFI takes either all weights as descriptors or none. If one cannot be a descriptor, embed them all.
        nested = len(list(all_nodes(model.graph))) > len(model.graph)
        if nested or any(
            weight.dtype in _UNSUPPORTED_TYPES or weight.dtype.bitwidth < 8 for weight in weights.values()
        ):
            proto, weights = to_proto(model), {}
        if status := self._connection.ask("why_incompatible", proto.SerializeToString()):
            raise UnsupportedModelError(
                f"the ONNXIFI backend does not take the model: {status}",
                "--delegate onnxifi leaves the rest to onnxruntime",
            )
        tensors = {name: _tensor(weight.numpy()) for name, weight in weights.items()}
        return self._connection.ask("load", proto.SerializeToString(), tensors), outputs

    def close(self) -> None:
        self._connection.close()


def describe(backend: dict[str, str]) -> str:
    return f"{backend['name'] or 'unnamed'} ({backend['device_type'] or 'unknown device'})"


def _tensor(array: Any) -> tuple[int, Any]:
    return ir.DataType.from_numpy(array.dtype).value, np.asarray(array, order="C")
