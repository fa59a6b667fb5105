"""Loads an ONNX model and normalizes it, so that the passes can rely on its opsets, constants and shapes."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

import onnx
import onnx_ir as ir

from converter.errors import UnreadableModelError, damaged
from converter.formats.onnx_reader import model_from_proto, parse_in_place, parse_whole
from converter.formats.onnx_tensors import in_files
from converter.ir.functions import inline_functions, lift_constants
from converter.ir.nodes import all_graphs, all_nodes
from converter.ir.origins import ORIGINS, Origin, SourceTensor, set_origins, set_source_tensors
from converter.ir.program import MAIN, Program
from converter.ir.shapes.declared import set_declared
from converter.ir.weights import Weight
from converter.options import SourceOptions
from converter.system.source import Source

from .cutting import cut
from .reference import reference_for
from .shapes import apply_input_shapes, distrust_shapes


def load(source: Source, options: SourceOptions, form: str) -> Program:
    model = _read(source)
    graph = model.graph
    if not graph.outputs and not options.output_tensors:
        raise UnreadableModelError(f"{source.name} has no outputs", "name some with --output-tensor")
    if model.ir_version < 3:  # these versions had no opset imports
        model.opset_imports.setdefault("", 1)
    if model.ir_version < 4:  # these versions list every weight as an input, though none can be overridden
        for scope in all_graphs(graph):
            scope.inputs[:] = [value for value in scope.inputs if value.const_value is None]
    _record_origins(graph)
    inline_functions(model)
    _check_opsets(model, source.name)
    lift_constants(graph)
    stated = distrust_shapes(graph)
    is_cut = bool(options.input_tensors or options.output_tensors)
    if is_cut:
        cut(model, options, stated)
    resized = apply_input_shapes(model, options)
    for value in (value for scope in all_graphs(graph) for value in scope.outputs):
        if value in stated and value.producer() is not None:
            set_declared(value, [None] * len(stated[value]) if resized else stated[value])
    return Program("onnx", form, {MAIN: model}, reference=reference_for(source, model, is_cut or resized))


def _read(source: Source) -> ir.Model:
    proto = parse_whole(source) if source.path is None else parse_in_place(source.named(source.path))
    locate, digests = in_files(source, source.path), dict[Path, str]()

    def checked(tensor: onnx.TensorProto) -> Weight:
        """An external tensor may state the SHA-1 digest of its whole data file."""
        weight = locate(tensor)
        stated = next((entry.value.lower() for entry in tensor.external_data if entry.key == "checksum"), "")
        if isinstance(stated, str) and re.fullmatch(r"[\da-f]{40}", stated):
            (path,) = weight.files()
            if path not in digests:
                with path.open("rb") as file:
                    digests[path] = hashlib.file_digest(file, lambda: hashlib.sha1(usedforsecurity=False)).hexdigest()
            if digests[path] != stated:
                raise damaged(path, f"it does not match the checksum that the model states for '{tensor.name}'")
        return weight

    return model_from_proto(proto, checked)


def _record_origins(graph: ir.Graph) -> None:
    """Make each node its own origin. Nodes that we converted earlier keep their origins in the original framework."""
    for node in all_nodes(graph):
        if ORIGINS in node.metadata_props or node.op_type == "Constant":
            continue
        origin = Origin(node.op_type, node.name or next((value.name for value in node.outputs if value.name), ""))
        set_origins(node, [origin])
        for value in node.outputs:
            if value.name and node.graph is graph:
                set_source_tensors(value, [SourceTensor(value.name, 0, None, origin)])


def _check_opsets(model: ir.Model, name: str) -> None:
    for node in all_nodes(model.graph):
        if not 0 < model.opset_imports.get(node.domain, 0) < 2**31:
            raise UnreadableModelError(
                f"{name} names no opset for the domain '{node.domain or 'ai.onnx'}' of its {node.op_type} node",
                "check that the file is whole; download or export it again",
            )
