"""A model that is set up once and run many times."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from converter.errors import SetupError, UsageError, as_conversion_errors, is_ours, plugin_errors, suggest
from converter.formats.onnx_file import write_external
from converter.formats.onnx_writer import free_constants
from converter.frontend.discovery import detect
from converter.frontend.plugins import plugins_applied
from converter.ir.nodes import all_nodes, count_nodes
from converter.ir.program import MAIN, Arrays
from converter.ir.shapes.declared import restore_declared_shapes
from converter.options import Options, OutputOptions, SourceOptions, by_input
from converter.pipeline.convert import convert_model
from converter.pipeline.describe import describe_model
from converter.pipeline.interface import plan_interfaces
from converter.pipeline.read import read_program
from converter.runtimes import openvino, ort
from converter.runtimes.delegate import DELEGATES, Delegate, part_of
from converter.runtimes.onnxifi import delegate as onnxifi
from converter.runtimes.parts import Kernel, as_model, give_unique_names, outputs_of
from converter.samples.generate import fitted
from converter.samples.npz import plain
from converter.system.guest import library_call
from converter.system.publishing import check_targets, staging
from converter.system.source import Source
from converter.weights.ownership import check_data_files

RUNTIMES = ("onnxruntime", "openvino", "onnxifi")
Call = TypeVar("Call", bound=Callable[..., Any])


class Part(NamedTuple):
    runtime: str
    nodes: int


class _Step(NamedTuple):
    runtime: str
    model: ir.Model
    kernel: Kernel


class Session:
    """Runs an ONNX file, or any model that `convert` takes, with the same `options`. Close it, or use `with`.

    With a delegate, `device` is the delegate's device, and the nodes that it does not take run on the CPU.
    `timeout` limits each call into an ONNXIFI library, in seconds.
    """

    @library_call()
    def __init__(
        self,
        model: object,
        *,
        runtime: str = "onnxruntime",
        device: str = "default",
        delegate: str | Delegate | None = None,
        exclude_operators: Sequence[str] = (),
        library: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        **options: Any,
    ) -> None:
        runtime, settings, self._source = runtime.lower(), Options.of(**options), Source(model)
        _check_choices(runtime, delegate, exclude_operators, library)
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            other = delegate or (runtime != "onnxruntime" and runtime)
            with plugins_applied(self._source, settings.source):
                engine = _delegate(other, device, library, timeout) if other else None
            self._blame = _errors_of(type(engine) if engine else Delegate)
            if engine:
                stack.callback(self._blame(engine.close))
            path = self._as_onnx(settings)
            onnx_source = self._source if path == self._source.path else Source(path)
            self._model = read_program(onnx_source, SourceOptions()).models[MAIN]
            self.source_files = list(self._source.files)
            restore_declared_shapes(self._model)
            described, graph = describe_model(self._model), self._model.graph
            self.inputs, self.outputs = described.inputs, described.outputs
            self._ports = plan_interfaces({MAIN: self._model}, {}, OutputOptions())[MAIN].inputs
            self._constants = {y.name or "": y.const_value.numpy() for y in graph.outputs if y.const_value is not None}
            self.left_behind: dict[str, int] = {}
            if engine and delegate:
                self._steps = self._blame(self._split)(engine, exclude_operators)
            else:
                kernel = engine.compile(self._model) if engine else ort.load(path, device)
                self._steps = [_Step(runtime, self._model, kernel)]
            self.parts = [Part(step.runtime, count_nodes(step.model.graph)) for step in self._steps]
            self._resources = stack.pop_all()

    def _as_onnx(self, options: Options) -> Path:
        source, path = self._source, self._scratch / "model.onnx"
        reading = dataclasses.replace(options.source, from_=None, sample=None, plugins=())
        unchanged = dataclasses.replace(options, source=reading) == Options()
        # A binary ONNX file starts with the tag of its `ir_version` field, and can run without a conversion.
        if (
            unchanged
            and source.path
            and detect(source, options.source.from_)[0].name == "onnx"
            and source.head(1) == b"\x08"
        ):
            return source.path
        convert_model(source, path, options.changed(verify=bool(options.verification.verify)))
        return path

    def _split(self, delegate: Delegate, excluded: Sequence[str]) -> list[_Step]:
        graph, steps = self._model.graph, []
        known = {node.op_type for node in all_nodes(graph)} | {schema.name for schema in onnx.defs.get_all_schemas()}
        for operator in set(excluded) - known:
            raise UsageError(f"--exclude-operator: there is no operator '{operator}'", suggest(operator, sorted(known)))
        free_constants(self._model)
        give_unique_names(graph)
        delegate.excluded_operators = excluded
        delegate.replace_nodes(graph)
        self.left_behind = dict(getattr(delegate, "left_behind", {}))
        for delegated, group in itertools.groupby(graph, delegate.is_delegate_node):
            nodes = list(group)
            if delegated:
                steps += [_Step(delegate.name, part_of(node), delegate.create_kernel(node)) for node in nodes]
                continue
            part, path = (
                as_model(nodes, outputs_of(nodes), graph.opset_imports),
                self._scratch / f"part{len(steps)}.onnx",
            )
            write_external(part, path, f"{path.name}.data")
            steps.append(_Step("onnxruntime", part, ort.load(path, "cpu")))
        return steps

    @as_conversion_errors()
    def run(self, inputs: Mapping[str, Any] | Sequence[Any] | Any, outputs: Sequence[str] | None = None) -> Arrays:
        """Inputs are a mapping by name, a tuple in the model's order, or one array."""
        names, wanted = [x.name for x in self.inputs], [y.name for y in self.outputs]
        for name in outputs or ():
            if name not in wanted:
                raise UsageError(f"the model has no output '{name}'", suggest(name, wanted))
        if not isinstance(inputs, Mapping):
            inputs = (
                {f"#{i}": x for i, x in enumerate(inputs)}
                if isinstance(inputs, tuple)
                else by_input({"": inputs}, names, "an input")
            )
        values: dict[str, Any] = {
            name: plain(x) if np.iscomplexobj(x) else x for name, x in fitted(inputs, self._ports, "the input").items()
        }
        for step in self._steps:
            values |= self._blame(step.kernel)(
                {x.name or "": values[x.name or ""] for x in step.model.graph.inputs if x.const_value is None}
            )
        return {name: (self._constants | values)[name] for name in outputs or wanted}

    @library_call()
    def save_parts(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each part as an ONNX file, numbered in the order in which they run."""
        graphs = [f"part{index}_{step.runtime}.onnx" for index, step in enumerate(self._steps)]
        check_targets([Path(folder, name) for name in graphs], self._source.files)
        with staging(Path(folder), self._source.files) as stage:
            pairs = zip(self._steps, graphs, strict=True)
            data = [
                f"{name}.data" for step, name in pairs if write_external(step.model, stage.path(name), f"{name}.data")
            ]
            for name in data:
                check_data_files(stage, name.removesuffix(".data"), [name])
            stage.publish(graphs, data)
        return [Path(folder, name) for name in graphs]

    def close(self) -> None:
        self._steps = []
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _check_choices(runtime: str, delegate: object, excluded: Sequence[str], library: object) -> None:
    if runtime not in RUNTIMES:
        raise UsageError(f"there is no runtime '{runtime}'", suggest(runtime, RUNTIMES))
    if delegate and runtime != "onnxruntime":
        raise UsageError(
            "--delegate does not go with --runtime: the remaining nodes always run on onnxruntime",
            "leave out --runtime",
        )
    if excluded and not delegate:
        raise UsageError("--exclude-operator keeps an operator off a delegate", "add --delegate, or leave it out")
    if library and "onnxifi" not in (runtime, str(delegate).lower()):
        raise UsageError("--library is for ONNXIFI", "add --runtime onnxifi or --delegate onnxifi")


def _delegate(which: str | Delegate, device: str, library: str | os.PathLike[str] | None, timeout: float) -> Delegate:
    if isinstance(which, Delegate):
        return which
    factories: dict[str, Callable[[], Delegate]] = {
        "openvino": lambda: openvino.OpenVino(device),
        "onnxifi": lambda: onnxifi.Onnxifi(library, device, timeout),
    }
    known = {name.lower(): factory for name, factory in (factories | DELEGATES).items()}
    if which.lower() not in known:
        raise UsageError(f"there is no delegate '{which}'", suggest(which, known))
    factory = known[which.lower()]
    return _errors_of(factory)(factory)()


def _errors_of(maker: Callable[..., object]) -> Callable[[Call], Call]:
    """A decorator that blames exceptions on the plugin that defines this class or function, if a plugin does."""
    return (lambda call: call) if is_ours(maker.__module__) else plugin_errors(maker.__module__)


def available_runtimes(library: str | None = None) -> list[dict[str, Any]]:
    """Each runtime with its devices, or with the reason why it is unavailable."""

    def backends() -> list[str]:
        with contextlib.closing(onnxifi.Connection(library, 10)) as connection:
            return [
                f"{onnxifi.describe(info)} {info['vendor']} {info['version']}".strip() for info in connection.backends
            ]

    found: list[dict[str, Any]] = []
    for name, devices in zip(RUNTIMES, (ort.devices, openvino.devices, backends), strict=True):
        try:
            found.append({"name": name, "devices": devices(), "reason": None})
        except SetupError as error:
            found.append({"name": name, "devices": [], "reason": error.message})
    return found
