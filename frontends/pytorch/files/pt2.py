"""Reads the archive of `torch.export.save` without torch. Weights stay in the file, and are referred to by offset."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from converter.errors import BAD_VALUE_ERRORS, UnreadableModelError, UnsupportedModelError, damaged, first_line
from converter.ir.weights import Weight
from converter.system.archive import Archive

from ..graph import names
from ..graph.nodes import Export, Stored
from . import checkpoints, pt2_schema
from .pt2_graph import argument, element_type, only, read_graph
from .pt2_schema import validated
from .storage import entry_bytes, strided

_SCHEMA = 8
_FLAT_GRAPH = "serialized_exported_program.json"  # the graph's entry up to torch 2.7
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


def read_pt2(path: Path) -> Export:
    archive = Archive(path)
    top = next(iter(archive.entries), "").partition("/")[0]
    graphs = [name for name in archive.entries if name == _FLAT_GRAPH or name.startswith(f"{top}/models/")]
    if len(graphs) > 1 and f"{top}/models/model.json" in graphs:
        graphs = [f"{top}/models/model.json"]
    if len(graphs) != 1:
        raise UnreadableModelError(
            f"{path} holds {len(graphs)} exported graphs, and one is needed", "save the model with torch.export.save"
        )
    try:
        program = _read_program(json.loads(archive.read(graphs[0])), path)
        if f"{top}/byteorder" in archive.entries and archive.read(f"{top}/byteorder") != b"little":
            raise UnsupportedModelError(f"{path} is big-endian", "save the model on a little-endian machine")
        return _export(program, _weights(archive, top, Path(graphs[0]).stem))
    except (*BAD_VALUE_ERRORS, RecursionError) as error:
        raise damaged(path, f"{type(error).__name__}: {first_line(error)}") from error


def _read_program(saved: object, path: Path) -> pt2_schema.Program:
    """Check the version first, so that a file from another release is not reported as damaged."""
    header = validated(pt2_schema.Header, saved)
    version = header["schema_version"]
    if not isinstance(version, int) and version["major"] == _SCHEMA:
        program = validated(pt2_schema.Program, saved)
        # `kind` says whether an argument is positional or a keyword. Without it, only torch itself could tell.
        if all("kind" in x for node in program["graph_module"]["graph"]["nodes"] for x in node["inputs"]):
            return program
    schema = version if isinstance(version, int) else f"{version['major']}.{version['minor']}"
    raise UnsupportedModelError(
        f"{path} was saved by torch {header.get('torch_version', '2.4 or earlier')} (schema {schema}), "
        f"and only schema {_SCHEMA} from torch 2.7 on is supported",
        "export the model again with torch 2.7 to 2.14, or convert its source",
    )


def _weights(archive: Archive, top: str, model: str) -> dict[str, Weight]:
    weights: dict[str, Weight] = {}
    tied: dict[str, Weight] = {}
    for kind, flat in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
        folder = f"{top}/data/{kind}"
        if pickled := next((name for name in (flat, f"{folder}/{model}.pt") if name in archive.entries), None):
            weights |= checkpoints.read_nested(archive, pickled)  # up to torch 2.8, weights were pickled
            continue
        index = validated(pt2_schema.Payloads, json.loads(archive.read(f"{folder}/{model}_{kind}_config.json")))
        for name, entry in index["config"].items():
            if not entry["use_pickle"] and (meta := entry["tensor_meta"]):
                location = f"{folder}/{entry['path_name']}"
                sizes, strides = ([x["as_int"] for x in meta[part]] for part in ("sizes", "strides"))
                view = (element_type(meta["dtype"]), sizes, strides, meta["storage_offset"]["as_int"])
                weights[name] = tied.setdefault(repr((location, view)), strided(entry_bytes(archive, location), *view))
    return weights


def _export(program: pt2_schema.Program, weights: Mapping[str, Weight]) -> Export:
    module = program["graph_module"]
    graph, call = read_graph(module["graph"]), module["module_call_graph"][0].get("signature")
    if call is None:
        raise ValueError("the model has no call signature")
    export = Export(graph, {}, {}, {}, [], program.get("guards_code", []))
    for key, spec in zip(graph.inputs, module["signature"]["input_specs"], strict=True):
        kind, content = only(spec)
        if kind in _STORED:
            export.weights[key] = _stored(content[_STORED[kind]], weights)
        elif kind == "user_input":
            export.inputs[key] = names.argument_name(key, call.get("forward_arg_names") or ())
        else:
            export.fixed[key] = argument(content["value"]) if kind == "constant_input" else None
    specs = [only(spec) for spec in module["signature"]["output_specs"]]
    if changed := [content["buffer_name"] for kind, content in specs if kind == "buffer_mutation"]:
        raise names.stateful(changed[0])
    graph.outputs = [y for y, (kind, _) in zip(graph.outputs, specs, strict=True) if kind == "user_output"]
    fields = {kind: entry["field_names"] for kind, entry in module.get("treespec_namedtuple_fields", {}).items()}
    _, results = validated(tuple[int, pt2_schema.Tree], json.loads(call["out_spec"]))
    export.output_names = names.output_names(_paths(results, fields))
    for symbol, bounds in program["range_constraints"].items():
        export.ranges[symbol] = bounds["min_val"], bounds["max_val"]
    return export


def _stored(name: str, weights: Mapping[str, Weight]) -> Stored:
    if name not in weights:
        raise UnsupportedModelError(
            f"the weight '{name}' is missing from the file, or is not a plain tensor",
            "export the model with plain tensors: not quantized, sparse, or on the meta device",
        )
    return Stored(name, weights[name])


def _paths(spec: pt2_schema.Tree, fields: Mapping[str, list[str]]) -> list[names.Path]:
    if spec["type"] is None:
        return [()]
    context = spec["context"]
    if spec["type"] == "collections.namedtuple":
        context = fields.get(str(context))
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    return names.joined(context, [_paths(child, fields) for child in spec["children_spec"]])
