"""Opens a SavedModel, a frozen graph, or a `.meta` file with its checkpoint."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import Refusal, UsageError, damaged, suggest
from converter.ir.program import MAIN, Program
from converter.ir.state import declare_state
from converter.options import SourceOptions
from converter.system.source import Source

from ..common.unused_weights import refuse_unused
from . import stablehlo  # noqa: F401 (registers its operator)
from .files import detect, protobuf
from .files.checkpoint import Checkpoint
from .files.unused_variables import unused_variables
from .graph import signature
from .graph.nodes import Graph, Node
from .lowering.model import translate
from .lowering.variables import State
from .reference_job import script_reference

_DEFAULT_SIGNATURE = "serving_default"
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def load(source: Source, options: SourceOptions) -> Program:
    kind = detect.recognise(source) or detect.GRAPH
    if kind == detect.FUNCTION:
        from .live import load_function

        return load_function(source.model, options)
    assert source.path is not None
    file = (
        source.beside(source.path, detect.saved_model_file(source.path).name) if source.path.is_dir() else source.path
    )
    position, meta = _meta_graph(file, kind)
    if not meta.graph_def.node:
        raise damaged(file, "it holds no graph")
    graph = Graph(meta.graph_def, file)
    if kind == detect.SAVED_MODEL and (chosen := _choose_signature(meta, options)):
        stated = signature.declared_interface(graph, chosen)
    else:
        stated = signature.inferred_interface(graph)

    files = _Files(source, file, kind, meta, options)
    restore, initializers = meta.saver_def.restore_op_name.partition(":")[0], _initializers(meta)
    loaders = [graph.top.node(name) for name in (restore, *initializers)] if restore else None
    state = State(graph, loaders, files.open_checkpoint if files.prefix else None, files.open_asset)
    translation = translate(graph, signature.apply_flags(stated, graph, options), state.contents, options)
    request: dict[str, Any] = {
        "file": str(file.absolute()),
        "format": kind,
        "text": protobuf.is_text(file),
        "meta_graph": position,
        "checkpoint": files.used_prefix and str(files.used_prefix.absolute()),
        "initializers": state.used_fillers and (initializers or state.used_fillers),
        "assets": {name: str(file.absolute().parent / asset) for name, asset in files.assets.items()},
    }
    reference = script_reference(request, translation)
    program = Program("tensorflow", kind, {MAIN: translation.model}, notes=translation.notes, reference=reference)
    declare_state(program, translation.first_state)
    return program


def _meta_graph(file: Path, kind: str) -> tuple[int, pb.MetaGraph]:
    if kind == detect.GRAPH:
        return 0, pb.MetaGraph(graph_def=protobuf.parse(file, pb.Graph))
    if kind == detect.META_GRAPH:
        return 0, protobuf.parse(file, pb.MetaGraph)
    graphs = list(protobuf.parse(file, pb.SavedModel).meta_graphs) or [pb.MetaGraph()]

    def rank(entry: tuple[int, pb.MetaGraph]) -> tuple[bool, int]:
        """Prefer a graph tagged `serve`, and among those the one with the fewest other tags, such as `gpu`."""
        tags = entry[1].meta_info_def.tags
        return "serve" not in tags, len(tags)

    return min(enumerate(graphs), key=rank)


def _choose_signature(meta: pb.MetaGraph, options: SourceOptions) -> pb.Signature | None:
    keys = sorted(key for key in meta.signature_def if not key.startswith("__"))
    listing = "use --signature with one of " + ", ".join(f"'{key}'" for key in keys)
    if options.signature:
        if options.signature not in keys:
            hint = listing if keys else suggest(options.signature, keys)
            raise UsageError(f"the model has no signature '{options.signature}'", hint)
        return meta.signature_def[options.signature]
    if _DEFAULT_SIGNATURE in keys or len(keys) == 1:
        return meta.signature_def[_DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in keys else keys[0]]
    if keys:
        raise UsageError(f"the model has {len(keys)} signatures, and none is the default", listing)
    if not options.output_tensors:
        raise UsageError(
            "the model was saved without a signature",
            "save it with tf.saved_model.save(..., signatures=...), or name tensors with --output-tensor",
        )
    return None


def _initializers(meta: pb.MetaGraph) -> list[str]:
    """The nodes that fill tables once the variables are restored."""
    if _INIT_SIGNATURE in meta.signature_def:
        return [meta.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name.partition(":")[0]]
    listed = (meta.collection_def[key].node_list.value for key in _INIT_COLLECTIONS if key in meta.collection_def)
    return [name.partition(":")[0] for name in next(listed, ())]


class _Files:
    """The checkpoint and the assets that go with a graph. Each is opened only if an output needs it."""

    def __init__(self, source: Source, file: Path, kind: str, meta: pb.MetaGraph, options: SourceOptions) -> None:
        self._source, self._file, self._meta, self._named = source, file, meta, options.weights is not None
        self._ignored = options.ignore_weights
        self.used_prefix: Path | None = None
        self.prefix: Path | None = None
        if options.weights:
            self.prefix = Path(os.fspath(options.weights).removesuffix(".index"))
            source.named(Path(f"{self.prefix}.index"))
        elif kind == detect.SAVED_MODEL:
            self.prefix = file.parent / "variables" / "variables"
        elif kind == detect.META_GRAPH and file.with_suffix(".index").exists():
            self.prefix = file.with_suffix("")

    def open_checkpoint(self) -> Checkpoint:
        self.used_prefix, index = self.prefix, Path(f"{self.prefix}.index")
        if not self._named:
            return Checkpoint(self._source, self._source.beside(self._file, os.path.relpath(index, self._file.parent)))
        checkpoint = Checkpoint(self._source, index)
        refuse_unused(index, unused_variables(checkpoint.names(), self._meta.graph_def, self._file), self._ignored)
        return checkpoint

    @functools.cached_property
    def assets(self) -> dict[str, str]:
        """The path of each asset relative to the model, keyed by the node that TensorFlow feeds that path to."""
        collections = self._meta.collection_def
        packed = collections["saved_model_assets"].any_list.value if "saved_model_assets" in collections else ()
        try:
            listed = [*self._meta.asset_file_def, *(pb.Asset.FromString(entry.value) for entry in packed)]
        except DecodeError as error:
            raise damaged(self._file, "its list of assets cannot be read") from error
        return {x.tensor_info.name.removesuffix(":0"): f"assets/{os.path.basename(x.filename)}" for x in listed}

    def open_asset(self, node: Node) -> Path:
        if node.name not in self.assets:
            raise Refusal("its file is not among the model's assets", "export a SavedModel, which holds a copy of it")
        return self._source.beside(self._file, self.assets[node.name])
