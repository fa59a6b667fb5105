"""Runs a graph in TensorFlow, and saves its outputs and intermediate values: `python reference.py JOB.json`.

This script imports nothing from the converter. The model is not trusted, so TensorFlow gets only the nodes that the
results need, and only if their operators are on the job's allow list.
"""

import json
import os
import sys
from typing import Any

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
try:
    import tensorflow as tf
    from google.protobuf import text_format
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.python.framework import op_def_registry
except Exception:  # treat a broken installation as a missing one
    sys.exit(6)


def read_meta_graph(request: Any) -> Any:
    kinds = {"saved_model": saved_model_pb2.SavedModel, "meta_graph": tf.compat.v1.MetaGraphDef}
    message = kinds.get(request["format"], tf.compat.v1.GraphDef)()
    with open(request["file"], "rb") as file:
        if request["text"]:
            text_format.Parse(file.read().decode("utf-8-sig"), message, allow_unknown_field=True)
        else:
            message.ParseFromString(file.read())
    if request["format"] == "saved_model":
        return message.meta_graphs[request["meta_graph"]]
    return message if request["format"] == "meta_graph" else tf.compat.v1.MetaGraphDef(graph_def=message)


def node_of(tensor: str) -> str:
    return tensor.lstrip("^").split(":")[0]


def full_name(tensor: str) -> str:
    return tensor if ":" in tensor else tensor + ":0"


def cut(graph: Any, inputs: Any) -> Any:
    """Replace each input with a new placeholder, and return the placeholders by the tensors that they replace."""
    replaced = {full_name(tensor): "convert_input_%d:0" % index for index, (tensor, _) in enumerate(inputs.values())}
    whole_nodes = {"^" + node_of(tensor): "^" + node_of(new) for tensor, new in replaced.items()}
    for node in graph.node:
        node.input[:] = [whole_nodes.get(text) or replaced.get(full_name(text), text) for text in node.input]
    for tensor, dtype in inputs.values():
        graph.node.add(name=node_of(replaced[full_name(tensor)]), op="Placeholder").attr["dtype"].type = dtype
    return replaced


def expose(graph: Any, nodes: Any, places: Any, depth: int = 0) -> Any:
    """Make tensors inside functions fetchable, by adding them to the results of the enclosing calls.

    Returns the node and port of each among `nodes`.
    """
    found = {key: (place["node"], place["port"]) for key, place in places.items() if len(place["calls"]) == depth}
    by_call: Any = {}
    for key, place in places.items():
        if key not in found:
            by_call.setdefault(place["calls"][depth], {})[key] = place
    for call in [node for node in nodes if node.name in by_call]:
        inside = by_call[call.name]
        original = next(f for f in graph.library.function if f.signature.name == call.attr["f"].func.name)
        function = graph.library.function.add()
        function.CopyFrom(original)
        function.signature.name = call.attr["f"].func.name = "convert_function_%d" % len(graph.library.function)
        operators = {node.name: node.op for node in function.node_def}
        for key, (name, port) in expose(graph, function.node_def, inside, depth + 1).items():
            outputs = op_def_registry.get(operators[name]).output_arg
            output, index = (outputs[0], port) if len(outputs) == 1 else (outputs[min(port, len(outputs) - 1)], 0)
            found[key] = call.name, len(function.signature.output_arg)
            result = function.signature.output_arg.add(name="convert_%d" % found[key][1], type=inside[key]["type"])
            function.ret[result.name] = "%s:%s:%d" % (name, output.name, index)
            call.attr["Tout"].list.type.append(result.type)
    return found


def prune(nodes: Any, results: Any, effects: Any, allowed: Any) -> Any:
    """Keep the nodes that the results need, and the side effects that use only allowed operators.

    Returns the names of the nodes that are not allowed, or that depend on one that is not.
    """
    readers: Any = {}
    for node in nodes:
        for text in node.input:
            if not text.startswith("^"):
                readers.setdefault(node_of(text), []).append(node.name)
    barred = reachable([node.name for node in nodes if node.op not in allowed], readers)
    for node in nodes:
        node.input[:] = [text for text in node.input if not (text.startswith("^") and node_of(text) in barred)]
    needs = {node.name: [node_of(text) for text in node.input] for node in nodes}
    kept = reachable([*map(node_of, results), *(name for name in effects if name not in barred)], needs)
    for index in reversed(range(len(nodes))):
        node = nodes[index]
        if node.name not in kept:
            del nodes[index]
        elif node.op not in allowed:
            reason = "TensorFlow would have to run %s at '%s', which is not known to be safe" % (node.op, node.name)
            print(reason, file=sys.stderr)
            sys.exit(7)
        else:
            node.device = ""
            for name in ("_class", "_output_shapes", "_XlaMustCompile", "_gradient_op_type"):
                node.attr.pop(name, None)
    return barred


def reachable(start: Any, edges: Any) -> Any:
    seen, pending = set(), list(start)
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            pending += edges.get(name, [])
    return seen


def restrict(graph: Any, results: Any, effects: Any, operators: Any) -> Any:
    """Prune the graph and its functions. Returns the effects that are left."""
    functions = {function.signature.name: function for function in graph.library.function}
    # If a function has an operator's name, TensorFlow runs the operator, so that name must not become allowed.
    allowed = set(operators) | {name for name in functions if op_def_registry.get(name) is None}
    barred = prune(graph.node, results, effects, allowed)
    used: Any = set()
    pending = list(graph.node)
    while pending:
        node = pending.pop()
        named = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        for name in {node.op, *named} & functions.keys() - used:
            used.add(name)
            function = functions[name]
            left_out = prune(function.node_def, function.ret.values(), function.control_ret.values(), allowed)
            for effect in [key for key, value in function.control_ret.items() if value in left_out]:
                del function.control_ret[effect]
                function.signature.control_output.remove(effect)
            function.ClearField("attr")  # drops hints such as the one to use a cuDNN implementation instead
            pending += function.node_def
    for index in reversed(range(len(graph.library.function))):
        if graph.library.function[index].signature.name not in used:
            del graph.library.function[index]
    graph.library.ClearField("gradient")
    graph.library.ClearField("registered_gradients")
    return [name for name in effects if name not in barred]


def restore_by_name(session: Any, graph: Any, prefix: str) -> None:
    """Restore the variables of a graph that has no saver, from checkpoint entries with their node names."""
    reader = tf.train.load_checkpoint(prefix)
    for node in graph.node:
        if node.op in ("VarHandleOp", "VariableV2", "Variable") and reader.has_tensor(node.name):
            handle, value = session.graph.get_tensor_by_name(node.name + ":0"), reader.get_tensor(node.name)
            if node.op == "VarHandleOp":
                session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
            else:
                session.run(tf.raw_ops.Assign(ref=handle, value=value))


def to_tensorflow(array: Any, dtype: Any) -> Any:
    return array[..., 0] + 1j * array[..., 1] if dtype.is_complex else array


def to_numpy(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind in "OS":
        return np.array([text.decode(errors="replace") for text in array.flat], str).reshape(array.shape)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def cause_of(error: Exception) -> str:
    """TensorFlow wraps the kernel's message, which it keeps as the error's context, in a stack trace."""
    return str(error.__context__ or error)


def main(request: Any) -> None:
    meta = read_meta_graph(request)
    graph, saver, prefix = meta.graph_def, meta.saver_def, request["checkpoint"]
    placeholders = cut(graph, request["inputs"])
    wanted = {key: request["tensors"][key] for key in request["inner"] if key in request["tensors"]}
    fetches = {"inner:" + key: "%s:%d" % place for key, place in expose(graph, graph.node, wanted).items()}
    for name, tensor in request["outputs"].items():
        fetches["out:" + name] = placeholders.get(full_name(tensor), full_name(tensor))
    restore = [node_of(saver.restore_op_name)] if prefix and saver.restore_op_name else []
    paths = dict(request["assets"], **({saver.filename_tensor_name: prefix} if restore else {}))
    results = [*fetches.values(), *placeholders.values(), *paths, *restore]
    initializers = restrict(graph, results, request["initializers"], request["operators"])

    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(graph, name="")
        if prefix and not restore:
            restore_by_name(session, graph, prefix)
        for target in restore + initializers:
            session.run(target, {full_name(tensor): path for tensor, path in paths.items()})
        for run in request["runs"]:
            with np.load(run["inputs"]) as arrays:
                feeds = {
                    placeholders[full_name(tensor)]: to_tensorflow(arrays[name], tf.as_dtype(dtype))
                    for name, (tensor, dtype) in request["inputs"].items()
                }
            try:
                answers = session.run(fetches, feeds)
            except Exception as error:  # the source rejects these inputs
                with open(run["answers"] + ".failed", "w", encoding="utf-8") as note:
                    note.write(type(error).__name__ + ": " + cause_of(error))
                continue
            np.savez(run["answers"], **{key: to_numpy(value) for key, value in answers.items()})


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as job_file:
        main(json.load(job_file))
