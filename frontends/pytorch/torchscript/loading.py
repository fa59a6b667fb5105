"""Converts a TorchScript file, module or function. Importing this imports torch."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from converter.errors import Refusal, UnreadableModelError, UnsupportedModelError, UsageError, first_line, suggest
from converter.ir import dtypes
from converter.ir.program import MAIN, Answers, Arrays, Program
from converter.options import Dims, SourceOptions
from converter.samples.generate import random_inputs, trial_sizes
from converter.samples.npz import read_sample
from converter.samples.sizes import at_sizes, sizes_in

from ..graph.input_sizes import Interface
from ..graph.names import StatefulModelError, output_names
from ..live import tensors
from ..live.calls import Call, Method
from ..replay import as_arrays
from ..samples import set_samples
from .layers import layer_results
from .model import ScriptLowering, arguments_of

_UNKNOWN_OPERATOR = re.compile(r"Unknown builtin op: (\w+)::(\w+)")


def read_script(path: Path) -> Any:
    """Load a TorchScript file. This can run code that the file holds."""
    if not hasattr(torch.jit, "load"):
        raise UnsupportedModelError(
            f"{path} is TorchScript, which torch {torch.__version__} no longer reads",
            "convert it in an environment with an older one: pip install 'torch<2.15'",
        )
    try:
        with tensors.quietly():
            return _on_cpu(torch.jit.load(path, map_location="cpu"))
    except Exception as error:  # the compiler, the unpickler and the file's own code may raise anything
        unknown = _UNKNOWN_OPERATOR.search(str(error))
        if unknown is None:
            message = f"PyTorch cannot load {path}: {first_line(error)}"
            raise UnreadableModelError(message, "save it again, or use a torch as new as the one that did") from error
        name = ".".join(unknown.groups())
        if tensors.operator_named(name) is not None:  # the lookup imports torchvision, which registers its operators
            return read_script(path)
        raise UnsupportedModelError(
            f"{path} calls the operator {name}, which this PyTorch does not have",
            "install its package, or load its library and add a rule in a file given with --plugin",
        ) from error


def _on_cpu(script: Any) -> Any:
    """Move device constants to the CPU. A trace records its device, and `map_location` moves only the weights."""
    for part in script.modules():
        for name in part._c._method_names():
            for node in part._c._get_method(name).graph.findAllNodes("prim::Constant"):
                if isinstance(node.output().type(), torch.DeviceObjType):
                    node.s_("value", "cpu")
    return script


class _Scripted(torch.nn.Module):  # type: ignore[misc]
    """A script's method, with a signature that Python can read."""

    def __init__(self, script: Any, name: str) -> None:
        super().__init__()
        is_module = isinstance(script, torch.jit.ScriptModule)
        known = script._c._method_names() if is_module else ["forward"]
        if name not in known:
            raise UsageError(f"the script has no method '{name}'", f"with --method, {suggest(name, known)}")
        if is_module and name == "forward" and (script._c._get_forward_hooks() or script._c._get_forward_pre_hooks()):
            raise Refusal("the script has hooks on its outermost module", "wrap it in another module, and script that")
        function = script._c._get_method(name) if is_module else script
        parameters = [
            inspect.Parameter(
                x.name,
                inspect.Parameter.KEYWORD_ONLY if x.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=x.default_value if x.has_default_value() else inspect.Parameter.empty,
            )
            for x in function.schema.arguments[is_module:]
        ]
        self.types = {x.name: str(x.type) for x in function.schema.arguments}

        def forward(*args: Any, **kwargs: Any) -> Any:
            with _running(script):
                return function(*args, **kwargs)

        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        self.forward = forward


def _training(script: Any) -> list[Any]:
    """The submodules that are in training mode. A frozen module has no `training` attribute."""
    parts = script.modules() if isinstance(script, torch.jit.ScriptModule) else ()
    return [part._c for part in parts if part._c.hasattr("training") and part._c.getattr("training")]


@contextlib.contextmanager
def _running(script: Any) -> Iterator[None]:
    """Run the script in eval mode, without the JIT's optimizations."""
    with contextlib.ExitStack() as stack, torch.enable_grad(), torch.jit.optimized_execution(False), tensors.quietly():
        for part in _training(script):
            part.setattr("training", False)
            stack.callback(part.setattr, "training", True)
        yield


def convert_script(script: Any, options: SourceOptions) -> Program:
    name = options.method or "forward"
    method = Method(_Scripted(script, name), None)
    call, shapes, attempts = _examples(method, options)
    types = {key: dtypes.from_numpy(array.dtype) for key, array in attempts[0].items()}
    lowering = ScriptLowering(script)
    try:
        results = lowering.call(name, method, call, types, shapes)
    except StatefulModelError:
        raise  # without running the model, which would change its state
    except UnsupportedModelError:
        _first_that_runs(call, attempts)  # if the inputs do not suit the model, report that: it is the likelier cause
        raise
    inputs = _first_that_runs(call, attempts)
    lowered = lowering.finish(output_names(call.paths), results)
    interface = Interface(shapes, [], sizes_in(inputs, shapes), lowering.squeezed)
    names = [str(value.name) for value in lowered.graph.outputs]

    def answer(inputs: Arrays, inner: Sequence[str] = ()) -> Answers:
        answers = Answers(dict(zip(names, as_arrays(_run(call, inputs)), strict=True)))
        if inner:
            given = arguments_of(method, call, [tensors.to_tensor(inputs[key]) for key in call.sample])
            with _running(script):
                answers.inner = layer_results(script._c, name, list(given.values()), set(inner))
        return answers

    program = Program("pytorch", "torchscript", {MAIN: lowered})
    if _training(script):
        program.notes.append("the module was in training mode, and was converted as in eval mode")
    given = None if options.sample is None else inputs
    program.reference = lambda _, runs, inner: [answer(inputs, inner) for inputs in runs]
    set_samples(program, interface, types, lambda: given, answer)
    return program


def _examples(method: Method, options: SourceOptions) -> tuple[Call, dict[str, Dims], list[Arrays]]:
    """The call, each input's shape, and inputs to try in turn. A script does not record shapes or element types."""
    if options.sample is not None:
        sample = read_sample(options.sample)
        call = Call(
            method, method.bind(_nested(method, sample) if isinstance(sample, Mapping) else sample, options.args)
        )
        for name, kind in options.types_for(list(call.sample)).items():
            if call.sample[name].dtype == np.float64:  # numpy's default, which rarely suits a model
                call.sample[name] = call.sample[name].astype(dtypes.named(kind).numpy())
        shapes = {name: array.shape for name, array in call.sample.items()} | options.shapes_for(list(call.sample))
        sizes = sizes_in(call.sample, shapes)
        return call, shapes, [at_sizes(call.sample, shapes, sizes)]
    required = [name for name in method.required if name not in options.args]
    shapes = options.shapes_for(required if "" in options.input_shapes else list(options.input_shapes))
    named = options.types_for(list(shapes))
    call = Call(method, method.bind(_nested(method, {name: np.empty(0) for name in shapes}), options.args))
    types = {name: dtypes.named(named.get(name, "float32")) for name in call.sample}
    return call, shapes, [random_inputs(shapes, types, sizes) for sizes in trial_sizes(shapes)]


def _nested(method: Method, flat: Mapping[str, Any]) -> dict[str, Any]:
    """Gathers `images_0` and `images_1` into the list or tuple `images`, and `batch_ids` into the dict `batch`."""
    nested = dict(flat)
    for name in method.parameters:
        kind = re.match(r"(?:Optional\[)?(List|Tuple|Dict)\[", method.module.types[name])
        keys = [key for key in nested if key.startswith(f"{name}_") and key not in method.parameters]
        if kind and keys and name not in flat:
            parts = {key.removeprefix(f"{name}_"): nested.pop(key) for key in keys}
            if kind[1] != "Dict" and set(parts) != set(map(str, range(len(parts)))):
                raise UsageError(f"'{name}' is a {kind[1].lower()}", f"name its tensors {name}_0, {name}_1, and so on")
            ordered = [parts.get(str(number)) for number in range(len(parts))]
            nested[name] = {"Dict": parts, "List": ordered, "Tuple": tuple(ordered)}[kind[1]]
    return nested


def _run(call: Call, inputs: Arrays) -> list[Any]:
    return call.forward([tensors.to_tensor(inputs[name]) for name in call.sample])


def _first_that_runs(call: Call, attempts: Sequence[Arrays]) -> Arrays:
    errors = []
    for inputs in attempts:
        try:
            _run(call, inputs)
        except (RuntimeError, torch.jit.Error) as error:
            errors.append(error)
        else:
            return inputs
    described = ", ".join(f"{name}: {array.dtype}{list(array.shape)}" for name, array in attempts[0].items())
    text = str(errors[0]).strip()
    reason = text.splitlines()[-1][:400] if "TorchScript interpreter" in text else first_line(errors[0])
    raise UsageError(
        f"the model does not run on its example inputs ({described}): {reason}",
        "give inputs that it takes, with --sample or with --input-shape and --input-type",
    ) from errors[0]
