"""Reads the JSON graph of a `.pt2` file, after `pt2_schema` has checked its types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import dtypes
from converter.system import limits

from ..graph.guards import from_sympy
from ..graph.inline_blocks import inline_blocks
from ..graph.nodes import Declared, Graph, Layout, Node, Placement, Ref, flatten
from . import pt2_schema

_KEYWORD = 2
_STRIDED = 7
_COMPLEX = {10: DataType.COMPLEX64, 11: DataType.COMPLEX128}
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}
_PLAIN = (
    "as_int", "as_ints", "as_int_lists", "as_bool", "as_bools", "as_float", "as_floats", "as_float_lists", "as_string",
    "as_strings", "as_operator",
)  # fmt: skip
_UNIONS = ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
# The entries of a module stack are `key,path,class`, joined by semicolons.
_INNERMOST_MODULE = re.compile(r"(?:^|;)[^,;]*,([^;]*),[^,;]*$")
# A strict export of torch 2.7 writes the path `layers.0` as `getattr(L['self'].layers, '0')`.
_ROOT = re.compile(r"^(?:getattr\()*L\['\w+'\]")
_ATTRIBUTE = re.compile(r", '([^']*)'\)")


def only(union: Mapping[str, Any]) -> tuple[str, Any]:
    """The kind and the content of a union."""
    ((kind, content),) = union.items()
    return kind, content


def element_type(code: int) -> DataType:
    return _COMPLEX.get(code) or dtypes.from_framework("pt2", code)


def argument(union: Mapping[str, Any]) -> Any:
    kind, content = only(union)
    if kind in _PLAIN:
        return content
    if kind in _UNIONS:
        return argument(content)
    if kind.removesuffix("s") in _UNIONS:
        return [argument(part) for part in content]
    match kind:
        case "as_none":
            return None
        case "as_name":
            return Ref(content)
        case "as_tensor" | "as_custom_obj":
            return Ref(content["name"])
        case "as_tensors":
            return [Ref(x["name"]) for x in content]
        case "as_nested_tensors":
            return [[Ref(x["name"]) for x in part] for part in content]
        case "as_complex":
            return complex(content["real"], content["imag"])
        case "as_scalar_type":
            return element_type(content)
        case "as_memory_format":
            return Placement(_MEMORY_FORMATS[content])
        case "as_layout":
            return Placement("strided" if content == _STRIDED else "sparse_coo")
        case "as_device":
            return Placement(content["type"])
        case "as_graph":
            return read_graph(content["graph"])
        case "as_string_to_argument":
            return {key: argument(part) for key, part in content.items()}
    raise Refusal(f"the graph has an argument of the kind '{kind}', which is not supported")


def read_graph(saved: pt2_schema.Graph) -> Graph:
    limits.check("the number of nodes", len(saved["nodes"]), limits.NODES)
    inputs = [_name(argument(x)) or f"constant {number}" for number, x in enumerate(saved["inputs"])]
    graph = Graph(inputs, [_node(node) for node in saved["nodes"]], [argument(y) for y in saved["outputs"]])
    if any(isinstance(y, Graph) for y in graph.outputs):
        raise ValueError("a graph has a subgraph as an output")
    graph.declared = {name: _declared(meta) for name, meta in saved["tensor_values"].items()}
    graph.hints = {name: hint for name, size in saved["sym_int_values"].items() if (hint := _hint(size)) is not None}
    return inline_blocks(graph)


def _name(x: Any) -> str | None:
    return x.name if isinstance(x, Ref) else None


def _node(saved: pt2_schema.Node) -> Node:
    target, metadata = saved["target"], saved["metadata"]
    is_operator = target.startswith("torch.ops.")
    operator = target.removeprefix("torch.ops.") if is_operator else f"python.{target.rpartition('.')[2].lstrip('_')}"
    module = _INNERMOST_MODULE.search(metadata.get("nn_module_stack", "")[-1000:])
    node = Node(
        operator,
        [argument(x["arg"]) for x in saved["inputs"] if x["kind"] != _KEYWORD],
        {x["name"]: argument(x["arg"]) for x in saved["inputs"] if x["kind"] == _KEYWORD},
        [_name(y) for y in flatten([argument(y) for y in saved["outputs"]])],
        _ATTRIBUTE.sub(r".\1", _ROOT.sub("", module[1])).lstrip(".") if module else "",
        metadata.get("stack_trace", ""),
    )
    if operator.startswith(("aten.", "python.")) and any(isinstance(x, Graph) for x in node.args):
        raise ValueError(f"{operator} has a subgraph as an argument")
    return node


def _declared(meta: pt2_schema.TensorMeta) -> Declared:
    limits.check("a tensor's rank", len(meta["sizes"]), limits.RANK)
    sizes = tuple(x["as_int"] if "as_int" in x else from_sympy(x["as_expr"]["expr_str"]) for x in meta["sizes"])
    layout = Layout.known(
        *([_hint(x) for x in part] for part in (meta["sizes"], meta["strides"], [meta["storage_offset"]]))
    )
    return Declared(element_type(meta["dtype"]), sizes, layout if meta["layout"] == _STRIDED else None)


def _hint(size: pt2_schema.Size) -> int | None:
    """The value that a size had during capture, or `None` if it depends on data."""
    if "as_int" in size:
        return size["as_int"]
    hint = size["as_expr"].get("hint")
    return hint.get("as_int") if hint else None
