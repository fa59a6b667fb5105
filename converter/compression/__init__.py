"""Smaller models: `--precision` and `--quantize`."""

from __future__ import annotations

import fnmatch

import onnx_ir as ir

from converter.compression.precision import narrow, widen
from converter.compression.quantizing import quantize
from converter.errors import UsageError, suggest
from converter.ir.nodes import all_nodes
from converter.ir.origins import origins_of
from converter.ir.ports import Interface
from converter.ir.weights import LARGE_BYTES, weight_of
from converter.options import CompressionOptions
from converter.report import Compression

_HALVES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}


def compress(model: ir.Model, interface: Interface, options: CompressionOptions) -> Compression:
    result = Compression(sum(_weights(model).values()))
    kept = _matching(model, options)
    widen(model.graph)
    if options.precision in _HALVES:
        narrow(model.graph, _HALVES[options.precision], kept)
    elif options.quantize:
        quantize(model, interface, options, kept)
    weights = _weights(model)
    result.bytes_after = sum(weights.values())
    if options.compresses:
        large = (x for x, size in weights.items() if x.dtype == ir.DataType.FLOAT and size >= 64 * LARGE_BYTES)
        result.unchanged = [x.name or "unnamed" for x in large if not (x.name or "").endswith(".scale")]
    return result


def _weights(model: ir.Model) -> dict[ir.Value, int]:
    values = (value for node in all_nodes(model.graph) for value in node.inputs)
    return {value: weight.nbytes for value in values if value and (weight := weight_of(value))}


def _matching(model: ir.Model, options: CompressionOptions) -> set[ir.Node]:
    """The nodes that `--keep-fp32` matches: by operator, layer name, the name of an enclosing layer, or a glob."""
    labels = {
        node: [node.op_type, *(label for origin in origins_of(node) for label in origin)]
        for node in (all_nodes(model.graph) if options.keep_fp32 else ())
    }
    kept: set[ir.Node] = set()
    for pattern in options.keep_fp32:
        found = {
            node
            for node, own in labels.items()
            if any(
                x == pattern or fnmatch.fnmatchcase(x, pattern) or fnmatch.fnmatchcase(x, f"{pattern}[./]*")
                for x in own
            )
        }
        if not found:
            known = dict.fromkeys(label for own in labels.values() for label in own)
            raise UsageError(f"--keep-fp32 {pattern} matches no layer or operator", suggest(pattern, known))
        kept |= found
    return kept
