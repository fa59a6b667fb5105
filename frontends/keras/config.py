"""Parses the JSON config of a Keras 2 or Keras 3 model into records. Nothing that the config names is imported."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from converter.errors import Refusal

from ..common.checks import expect, expect_each
from .model import Call, Graph, Layer, Port, Version, leaves, map_leaves
from .rules import rule

Json = Any

_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow")
_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_COMMON_SETTINGS = ("name", "trainable", "dtype", "autocast", "seed", "rng_type", "batch_input_shape", "lora_rank",
                    "lora_alpha")  # fmt: skip
_ACTIVATION_SETTINGS = ("activation", "recurrent_activation")
_CONSTANT = "_CONSTANT_VALUE"


def parse_layer(entry: Json, version: Version) -> Layer:
    expect(entry, dict, "a layer")
    kind, config = entry["class_name"], expect(entry["config"], dict | list, "a layer's config")
    if isinstance(config, list):  # a Sequential model before Keras 2.2.3
        config = {"layers": config}
    module = expect(entry.get("module", "keras") or "__main__", str, "a layer's module")
    layer = Layer(
        kind=str(kind),
        name=str(entry.get("name") or config.get("name") or kind),
        version=version,
        trainable=bool(config.get("trainable", True)),
        custom=module.split(".")[0] not in (*_OWN_PACKAGES, "tensorflow_model_optimization"),
        shared_id=expect(entry.get("shared_object_id"), int | None, "shared_object_id"),
    )
    if "input_layers" in config:
        layer.kind, layer.graph = kind if layer.custom else "Functional", _functional(config, version)
    elif kind == "Sequential":
        layer.graph = _sequential(entry, config, version)
    elif kind == "InputLayer":
        layer.settings = _input_settings(config)
    elif kind in ("TFOpLambda", "SlicingOpLambda"):
        layer.kind = "tf." + expect(config["function"], str, "a function name").replace("compat.v1.", "v1.")
    elif version[0] == 3 and not layer.custom and _is_operation(entry):
        layer.kind = f"ops.{kind}"
        layer.settings = {key: _decoded(value, version) for key, value in config.items() if key != "name"}
    else:
        layer.policy = _policy(config.get("dtype"))
        layer.settings = {
            key: _activation(value, version) if key in _ACTIVATION_SETTINGS else _decoded(value, version)
            for key, value in config.items()
            if key not in _COMMON_SETTINGS and not key.endswith(_TRAINING_SUFFIXES)
        }
    if kind == "Bidirectional":
        expect(layer.settings["layer"], Layer, "a wrapped layer")
    # Keras 2 omits it if it only mirrors the forward layer.
    if kind == "Bidirectional" and "backward_layer" not in config:
        if any(part.kind == kind for part in layer.settings["layer"].walk()):  # each level would double the work
            raise ValueError("one Bidirectional layer holds another")
        backward = layer.settings["backward_layer"] = parse_layer(config["layer"], version)
        backward.shared_id = None
        backward.settings["go_backwards"] = not backward.settings["go_backwards"]
    return layer


def names_only_keras(config: Json) -> bool:
    """Whether Keras can build this without importing or calling anything that the file chooses."""
    if isinstance(config, list):
        return all(map(names_only_keras, config))
    if not isinstance(config, dict):
        return True
    if config.get("class_name") in ("function", "__lambda__", "Lambda"):
        return False
    if str(config.get("module", "keras")).split(".")[0] not in _OWN_PACKAGES:
        return False
    # The reference loads with `compile=False`, so the compile config is unused. An activation function is safe, since
    # it has already matched one of our rules.
    return all(
        key == "compile_config" or (key in _ACTIVATION_SETTINGS and _own_function(value)) or names_only_keras(value)
        for key, value in config.items()
    )


def _is_operation(entry: Json) -> bool:
    if "module" in entry:
        return ".ops" in entry["module"] or ".activations.activations" in entry["module"]
    # An .h5 file names no modules, and a name such as `Add` can be a layer or an operation. Only layers have the
    # `trainable` setting.
    return "trainable" not in entry["config"] and f"ops.{entry['class_name']}" in rule


def _policy(dtype: Json) -> str:
    if not isinstance(dtype, dict):
        return str(dtype or "float32")
    config = expect(dtype["config"], dict, "a dtype policy")
    return f"{config['mode']}_from_{config['source_name']}" if "mode" in config else str(config.get("name"))


def _input_settings(config: Json) -> dict[str, Any]:
    return {
        "shape": _shape(config.get("batch_shape") or config.get("batch_input_shape")),
        "dtype": re.sub("mixed_.*", "float32", _policy(config.get("dtype"))),
        "dense": not (config.get("sparse") or config.get("ragged") or config.get("type_spec")),
    }


def _shape(value: Json) -> list[int | None] | None:
    shape = expect(_decoded(value, (2,)), list | None, "an input's shape")
    if shape is not None and not all(size is None or (type(size) is int and 0 <= size < 2**63) for size in shape):
        raise ValueError(f"an input has the shape {shape}")
    return None if shape is None else list(shape)


def _own_function(value: Json) -> str | None:
    """The function's name, if `value` is a function of Keras or TensorFlow."""
    if not isinstance(value, dict) or value.get("class_name") != "function":
        return None
    return str(value["config"]) if str(value.get("module")).split(".")[0] in _OWN_PACKAGES else None


def _activation(value: Json, version: Version) -> Layer:
    """Parse an activation, which is a function or sometimes a layer, into a layer to call."""
    if isinstance(value, dict) and value["class_name"] not in ("function", "__lambda__"):
        return parse_layer(value, version)
    name = (_own_function(value) or "") if isinstance(value, dict) else str(value or "linear")
    if not name:
        name = "lambda" if value["class_name"] == "__lambda__" else str(value["config"])
        return Layer(f"activations.{name}", name, version, custom=True)
    if name == "hard_sigmoid" and version[0] == 2:
        return Layer("tf.keras.backend.hard_sigmoid", name, version)
    # `keras.ops.gelu` approximates by default, and `keras.activations.gelu` does not.
    from_ops = name == "gelu" and isinstance(value, dict) and ".ops" in value["module"] and version[0] == 3
    return Layer("ops.Gelu" if from_ops else f"activations.{name}", name, version)


def _decoded(value: Json, version: Version) -> Any:
    """Decode a setting or an argument: tuples, slices, arrays, tensors and nested layers."""
    if isinstance(value, list):
        return [_decoded(item, version) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"start", "stop", "step"}:
        return slice(*_decoded([value["start"], value["stop"], value["step"]], version))
    config: Json = value.get("config")
    if "config" in value and "class_name" in value:
        expect(value["class_name"], str, "class_name")
    match value.get("class_name"):
        case "__keras_tensor__":
            return _port(expect(config, dict, "a tensor")["keras_history"])
        case "__tuple__":
            return _decoded(value["items"] if "items" in value else expect(config, dict, "a tuple")["value"], version)
        case "__slice__":
            return _decoded(config, version)
        case "__ellipsis__":
            return ...
        case "__bytes__":
            return expect(config, dict, "a byte string")["value"]
        case "__numpy__" | "__tensor__":
            return _array(expect(config, dict, "an array"))
        case "TensorShape":
            return value["items"]
        case str() if isinstance(config, dict | list) and value["class_name"] != "__lambda__":
            return parse_layer(value, version)
    return {key: _decoded(item, version) for key, item in value.items()}


def _array(config: Json) -> Any:
    expect_each(list(np.array(config["value"], object).reshape(-1)), int | float | str, "an array")
    dtype = expect(config["dtype"], str, "an array's dtype")
    return np.array(config["value"], dtype if dtype in np.sctypeDict else object)


def _port(reference: Json) -> Port:
    layer, call, index = expect(reference, list, "a tensor reference")[:3]
    return Port(str(layer), expect(call, int, "a call number"), expect(index, int, "a result number"))


def _is_reference(value: Json) -> bool:
    if not isinstance(value, list) or len(value) not in (3, 4) or not isinstance(value[0], str):
        return False
    return value[0] == _CONSTANT or (isinstance(value[1], int) and isinstance(value[2], int))


def _with_ports(value: Any) -> Any:
    """Replace each `[layer, call, index]` with a `Port`.

    Keras 2 writes all tensors this way, and Keras 3 the model's inputs and outputs.
    """
    if _is_reference(value):
        return value[2] if value[0] == _CONSTANT else _port(value)
    if isinstance(value, dict):
        return {key: _with_ports(item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map(_with_ports, (value.start, value.stop, value.step)))
    return [_with_ports(item) for item in value] if isinstance(value, list) else value


def _call(node: Json, layer: Layer) -> Call:
    node = _decoded(node, layer.version)
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Call(expect(node["args"], list, "a call's args"), expect(node["kwargs"], dict, "a call's kwargs"))
    # Keras 2 lists the tensors of the first argument, and repeats the other arguments with each.
    reference = node
    while not _is_reference(reference):
        expect(reference, list | dict, "a call's first argument")
        reference = (reference if isinstance(reference, list) else list(reference.values()))[0]
    kwargs = _with_ports(expect(reference[3], dict, "a call's kwargs")) if len(reference) == 4 else {}
    first = _with_ports(node)
    if not layer.is_operation and isinstance(first, list) and len(first) == 1:
        first = first[0]
    return Call([first], {key: value for key, value in kwargs.items() if key != "name"})


def _functional(config: Json, version: Version) -> Graph:
    ends = [_with_ports(_decoded(config[key], version)) for key in ("input_layers", "output_layers")]
    graph = Graph({}, {}, *(end[0] if isinstance(end, list) and len(end) == 1 else end for end in ends))
    for entry in expect(config["layers"], list, "layers"):
        layer = parse_layer(entry, version)
        if graph.layers.setdefault(layer.name, layer) is not layer:
            raise ValueError(f"two layers are named '{layer.name}'")
        for index, node in enumerate(expect(entry["inbound_nodes"], list, "inbound_nodes")):
            graph.calls[layer.name, index] = _call(node, layer)
    _count_calls_from_zero(graph, version[0])
    if not all(isinstance(port, Port) and port.layer in graph.layers for port in leaves([graph.inputs, graph.outputs])):
        raise ValueError("an input or output belongs to no layer")
    return graph


def _count_calls_from_zero(graph: Graph, dialect: int) -> None:
    """Renumber references to nested models, so that their first listed call is number 0.

    Keras may count the call that built a nested model, which the config does not list. Keras 3 does so only in the list
    of outputs. Keras 2 does so everywhere, except for some Sequential models. There, a reference to a call that is not
    listed shows that the numbers are shifted.
    """
    arguments = [[call.args, call.kwargs] for call in graph.calls.values()] if dialect == 2 else []
    ports = [port for port in leaves([graph.outputs, arguments]) if isinstance(port, Port)]
    models = {name for name, layer in graph.layers.items() if layer.graph}
    if dialect == 2:
        shifted = {port.layer for port in ports if (port.layer, port.call) not in graph.calls} & models
    else:
        shifted = {name for name in models if graph.layers[name].kind != "Sequential"}

    def renumbered(port: Any) -> Any:
        return replace(port, call=port.call - 1) if isinstance(port, Port) and port.layer in shifted else port

    graph.outputs = map_leaves(renumbered, graph.outputs)
    for call in graph.calls.values() if dialect == 2 and shifted else ():
        call.args, call.kwargs = map_leaves(renumbered, [call.args, call.kwargs])


def _sequential(entry: Json, config: Json, version: Version) -> Graph:
    entries = expect(config["layers"], list, "layers")
    layers = [parse_layer(item, version) for item in entries]
    if layers[0].kind != "InputLayer":
        settings = _input_settings(entries[0]["config"] if isinstance(entries[0]["config"], dict) else {})
        build_config = expect(entry.get("build_config") or {}, dict, "build_config")
        built = config.get("build_input_shape") or build_config.get("input_shape")
        settings["shape"] = settings["shape"] or _shape(built)
        layers.insert(0, Layer("InputLayer", f"{layers[0].name}_input", version, settings))
    graph = Graph({layers[0].name: layers[0]}, {}, Port(layers[0].name), Port(layers[0].name))
    counts: Counter[str] = Counter()
    for layer in layers[1:]:
        graph.layers.setdefault(layer.name, layer)  # one layer may be listed twice
        graph.calls[layer.name, counts[layer.name]] = Call([graph.outputs])
        graph.outputs = _results(layer, counts[layer.name])
        counts[layer.name] += 1
    return graph


def _results(layer: Layer, call: int) -> Any:
    """The results that a layer of a Sequential model passes to the next. In Keras 3 there can be several."""
    if layer.graph:
        positions = {port: index for index, port in enumerate(leaves(layer.graph.outputs))}
        return map_leaves(lambda port: Port(layer.name, call, positions[port]), layer.graph.outputs)
    if any(part.settings.get("return_state") or part.settings.get("merge_mode", "") is None for part in layer.walk()):
        raise Refusal(f"'{layer.name}' gives several results in a Sequential model", "rebuild it as a functional model")
    return Port(layer.name, call)
