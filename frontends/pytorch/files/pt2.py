"""Reads the archive of `torch.export.save` without torch. Weights stay in the file, and are referred to by offset."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from converter.errors import UnreadableModelError, UnsupportedModelError, first_line
from converter.ir.weights import Weight
from converter.system.source import Archive
from frontends.pytorch.files import checkpoints
from frontends.pytorch.files.pt2_graph import Json, argument, element_type, only, read_graph
from frontends.pytorch.files.storage import entry_bytes, strided
from frontends.pytorch.graph import names
from frontends.pytorch.graph.nodes import Export, Stored

_SCHEMA = 8
_FLAT_GRAPH = "serialized_exported_program.json"  # until release 2.7
_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


def read_pt2(path: Path) -> Export:
    archive, release = Archive(path), ""
    top = next(iter(archive.entries), "").partition("/")[0]
    graphs = [name for name in archive.entries if name == _FLAT_GRAPH or name.startswith(f"{top}/models/")]
    if len(graphs) > 1 and f"{top}/models/model.json" in graphs:
        graphs = [f"{top}/models/model.json"]
    if len(graphs) != 1:
        raise UnreadableModelError(
            f"{path} holds {len(graphs)} exported graphs, and one is needed", "save the model with torch.export.save"
        )
    try:
        program = json.loads(archive.read(graphs[0]))
        release = _release(program)
        _check_version(program, path, release)
        if f"{top}/byteorder" in archive.entries and archive.read(f"{top}/byteorder") != b"little":
            raise UnsupportedModelError(f"{path} is big-endian", "save the model on a little-endian machine")
        return _export(program, _weights(archive, top, Path(graphs[0]).stem))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UnreadableModelError(
            f"{path}{release and f', saved by {release},'} is damaged: {type(error).__name__}: {first_line(error)}",
            "download or save it again",
        ) from error


def _release(program: Json) -> str:
    version = program["schema_version"]
    schema = f"{version['major']}.{version['minor']}" if isinstance(version, dict) else version
    return f"torch {program.get('torch_version', '2.4 or earlier')} (schema {schema})"


def _check_version(program: Json, path: Path, release: str) -> None:
    version = program["schema_version"]
    known = isinstance(version, dict) and version["major"] == _SCHEMA
    # Without `kind`, an argument's place in the call can be told only from PyTorch's own schemas.
    if not known or any("kind" not in x for node in program["graph_module"]["graph"]["nodes"] for x in node["inputs"]):
        raise UnsupportedModelError(
            f"{path} was saved by {release}, and only schema {_SCHEMA} from torch 2.7 on is read",
            "export the model again with torch 2.7 to 2.14, or convert its source",
        )


def _weights(archive: Archive, top: str, model: str) -> dict[str, Weight]:
    weights: dict[str, Weight] = {}
    tied: dict[str, Weight] = {}
    for kind, flat in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
        folder = f"{top}/data/{kind}"
        if pickled := next((name for name in (flat, f"{folder}/{model}.pt") if name in archive.entries), None):
            weights |= checkpoints.read_nested(archive, pickled)  # until release 2.8
            continue
        for name, entry in json.loads(archive.read(f"{folder}/{model}_{kind}_config.json"))["config"].items():
            if not entry["use_pickle"]:
                meta, location = entry["tensor_meta"], f"{folder}/{entry['path_name']}"
                sizes, strides = ([x["as_int"] for x in meta[part]] for part in ("sizes", "strides"))
                view = (element_type(meta["dtype"]), sizes, strides, meta["storage_offset"]["as_int"])
                weights[name] = tied.setdefault(repr((location, view)), strided(entry_bytes(archive, location), *view))
    return weights


def _export(program: Json, weights: Mapping[str, Weight]) -> Export:
    module = program["graph_module"]
    graph, call = read_graph(module["graph"]), module["module_call_graph"][0]["signature"]
    export = Export(graph, {}, {}, {}, [], [str(guard) for guard in program.get("guards_code", ())])
    for key, spec in zip(graph.inputs, module["signature"]["input_specs"], strict=True):
        kind, content = only(spec)
        if kind in _STORED:
            export.weights[key] = _stored(str(content[_STORED[kind]]), weights)
        elif kind == "user_input":
            export.inputs[key] = names.argument_name(key, call.get("forward_arg_names") or ())
        else:
            export.fixed[key] = argument(content["value"]) if kind == "constant_input" else None
    specs = [only(spec) for spec in module["signature"]["output_specs"]]
    if changed := [content["buffer_name"] for kind, content in specs if kind == "buffer_mutation"]:
        raise names.stateful(changed[0])
    graph.outputs = [y for y, (kind, _) in zip(graph.outputs, specs, strict=True) if kind == "user_output"]
    fields = {kind: entry["field_names"] for kind, entry in module.get("treespec_namedtuple_fields", {}).items()}
    export.output_names = names.output_names(_paths(json.loads(call["out_spec"])[1], fields))
    for symbol, bounds in program["range_constraints"].items():
        export.ranges[symbol] = bounds["min_val"], bounds["max_val"]
    return export


def _stored(name: str, weights: Mapping[str, Weight]) -> Stored:
    if name not in weights:
        raise UnsupportedModelError(
            f"the weight '{name}' is missing from the file, or is no plain tensor",
            "export the model with plain tensors: not quantized, sparse, or on the meta device",
        )
    return Stored(name, weights[name])


def _paths(spec: Json, fields: Mapping[str, Any]) -> list[names.Path]:
    if spec["type"] is None:
        return [()]
    context = spec["context"]
    if spec["type"] == "collections.namedtuple":
        context = fields.get(context)
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    return names.joined(context, [_paths(child, fields) for child in spec["children_spec"]])
