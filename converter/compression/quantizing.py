"""Quantizes the nodes that have large weights, using the standard patterns that onnxruntime fuses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping

import numpy as np
import onnx_ir as ir

from converter.compression.calibration import calibrated_ranges
from converter.compression.four_bits import BLOCK
from converter.compression.input_statistics import guessed_energy
from converter.compression.integer_weights import (
    FULL_RANGE,
    Balance,
    Integers,
    balance,
    by_channel,
    by_column,
    named,
)
from converter.compression.mixed_bits import Blocks, FourBitMatrices, input_moments
from converter.compression.sites import FLOAT, Site, is_plain_product, site_at
from converter.errors import UsageError
from converter.ir.builder import Builder
from converter.ir.editing import replace_node
from converter.ir.nodes import all_nodes, input_at, is_op, use_count
from converter.ir.ports import Interface
from converter.ir.weights import Array, array_of, constant, weight_of
from converter.options import CompressionOptions
from converter.system.ort import quantization_tools
from converter.targets.onnxruntime.saturation import RANGE_WITH_UINT8

# onnxruntime runs these on integers if their inputs and outputs are quantized.
_JOINING = ("Add", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat")


def quantize(model: ir.Model, interface: Interface, options: CompressionOptions, kept: Collection[ir.Node]) -> None:
    if options.quantize == "int4" and model.opset_imports[""] < 21:
        raise UsageError("--quantize int4 needs opset 21 or newer", "leave out --opset")
    sites = [site for node in all_nodes(model.graph) if node not in kept and (site := site_at(node))]
    writer = _Writer()
    if options.quantize == "static" and options.calibration:
        # Calibration cannot observe values inside a subgraph, so only the weights are quantized there.
        observed = [site for site in sites if site.node.graph is model.graph and site.node.op_type != "Gather"]
        symmetric = options.activations == "int8"
        values = _activations(model.graph, observed, kept, inputs_only=symmetric)
        writer.quantize_activations(
            model.graph, calibrated_ranges(model, values, interface, options.calibration), symmetric
        )
    products = {site.node: site for site in sites if options.quantize != "static" and is_plain_product(site.node)}
    tables = {site.value for site in sites if site.node.op_type == "Gather"}
    tied = {node: site for node, site in products.items() if site.value in tables and site.channels == 0}
    if options.quantize == "int4":
        matrices = FourBitMatrices()
        for site, moments in input_moments(model, list(products.values()), interface, options.calibration, tables):
            (writer.balance_table if site.node in tied else matrices.add)(site, moments)
        writer.four_bits = matrices.chosen()
    else:
        for node, site in tied.items():
            writer.balance_table(site, guessed_energy(node.inputs[0], site.inputs))
    for site in sites:
        if site.node.op_type == "Gather":
            writer.lookup(site)
        elif site.node in products:
            multiply = writer.int4_product if options.quantize == "int4" else writer.int8_product
            if site.node in tied:
                multiply = writer.tied_product
            b, bias = Builder.before(site.node), input_at(site.node, 2)
            y = multiply(b, site.node.inputs[0], site)
            replace_node(site.node, [y if bias is None else b.Add(y, bias)])
        else:
            writer.dequantized_weight(site, integer_bias=options.activations != "int8")


def _activations(graph: ir.Graph, sites: list[Site], kept: Collection[ir.Node], inputs_only: bool) -> list[ir.Value]:
    """The activations to quantize.

    TensorRT needs only the inputs of nodes with weights; onnxruntime also their outputs.
    """
    weighted = {site.node for site in sites}
    chosen = {x: None for site in sites if (x := site.node.inputs[0]) is not None and weight_of(x) is None}
    for node in () if inputs_only else graph:
        joins = is_op(node, *_JOINING) and node not in kept and all(x in chosen for x in node.inputs)
        if node in weighted or joins:
            result = node.outputs[0]
            if use_count(result) == 1 and result.uses() and is_op(user := result.consumers()[0], "Relu", "Clip"):
                result = user.outputs[0]  # quantizing to this range also does the clipping
            if not result.is_graph_output():
                chosen[result] = None
    return list(chosen)


class _Writer:
    def __init__(self) -> None:
        self._activation_scales: dict[ir.Value | None, Array] = {}
        # A shared weight is quantized once for each graph that reads it, because
        # onnxruntime cannot load a subgraph whose DequantizeLinear reads weights from outside it.
        self._stored: dict[tuple[Hashable, ...], Integers] = {}
        self._balances: dict[ir.Value, Balance | None] = {}
        self.four_bits: Mapping[tuple[ir.Value, int], Blocks] = {}

    def _integers(self, site: Site, scope: ir.Graph | None, make: Callable[..., Integers], *how: int) -> Integers:
        key = (site.value, site.channels, id(scope), make, *how)
        if key not in self._stored:
            self._stored[key] = make(site.weight, site.value.name, site.channels, *how)
        return self._stored[key]

    def quantize_activations(
        self, graph: ir.Graph, ranges: Mapping[ir.Value, tuple[float, float]], symmetric: bool
    ) -> None:
        levels = np.array([-127, 127], np.int8) if symmetric else np.array([0, 255], np.uint8)
        quantized: dict[ir.Value, tuple[ir.Value, Array, Array]] = {}
        for node in list(graph):
            for index, value in enumerate(node.inputs):
                if value is None or value not in ranges or is_op(node, "Shape"):
                    continue
                b = Builder.before(node)
                if value not in quantized:
                    low, high = (np.array(bound, np.float32) for bound in ranges[value])
                    zero, scale = map(np.asarray, quantization_tools().compute_scale_zp(low, high, *levels, symmetric))
                    quantized[value] = b.QuantizeLinear(value, scale, zero), scale, zero
                # Each reader gets a DequantizeLinear of its own, since it is fused with that reader.
                node.replace_input_with(index, b.DequantizeLinear(*quantized[value]))
                self._activation_scales[node.inputs[index]] = quantized[value][1]

    def balance_table(self, site: Site, energy: Array) -> None:
        self._balances[site.value] = balance(site.weight, energy)

    def _table(self, site: Site) -> tuple[Integers, Balance | None]:
        columns = self._balances.get(site.value)
        stored = site if columns is None else site._replace(weight=columns.applied(site.weight))
        return self._integers(stored, site.node.graph, by_channel, FULL_RANGE), columns

    def lookup(self, site: Site) -> None:
        """Quantize an embedding table. It uses 8 bits even with int4, because Gather cannot read 4-bit integers."""
        b, rows = Builder.before(site.node), site.node.inputs[1]
        table, columns = self._table(site)
        scales = b.Unsqueeze(b.Gather(table.scale, rows), [-1])
        y = b.Mul(b.DequantizeLinear(b.Gather(table.values, rows), np.float32(1)), scales)
        replace_node(site.node, [y if columns is None else b.Add(b.Mul(y, columns.steps), columns.offsets)])

    def tied_product(self, b: Builder, x: ir.Value | None, site: Site) -> ir.Value:
        """An output layer that is tied to the embeddings reuses their integers.

        Runtimes transpose them when loading.
        """
        (values, scale, zero_point), columns = self._table(site)
        own_scale = constant(b.array(scale, "scale"), scale.name)  # onnxruntime does not fuse if a scale is shared
        matrix = b.DequantizeLinear(b.Transpose(values, perm=[1, 0]), own_scale, zero_point, axis=1)
        if columns is None:
            return b.MatMul(x, matrix)
        return b.Add(b.MatMul(b.Mul(x, columns.steps), matrix), b.MatMul(x, columns.offsets[:, None]))

    def int4_product(self, b: Builder, x: ir.Value | None, site: Site) -> ir.Value:
        if (blocks := self.four_bits.get((site.value, site.channels))) is None:
            matrix = self._integers(site, site.node.graph, by_column, FULL_RANGE)
            return b.MatMul(x, b.DequantizeLinear(*matrix, axis=1))
        key = (site.value, site.channels, id(site.node.graph))
        matrix = self._stored.setdefault(key, named(site.value.name, *blocks))
        return b.MatMul(x, b.DequantizeLinear(*matrix, axis=0, block_size=BLOCK))

    def int8_product(self, b: Builder, x: ir.Value | None, site: Site) -> ir.Value:
        """Normalize each row before quantizing it.

        Otherwise a few tokens with outliers would cost the others their precision.
        """
        matrix = self._integers(site, None, by_column, RANGE_WITH_UINT8)
        ranges = b.Max(b.ReduceMax(b.Abs(x), axes=[-1]), 1e-12)
        integers, scale, zero_point = b.node("DynamicQuantizeLinear", [b.Div(x, ranges)], outputs=3)
        sums = b.MatMulInteger(integers, matrix.values, zero_point, matrix.zero_point)
        return b.Mul(b.Mul(b.cast(sums, FLOAT), b.Mul(scale, matrix.scale)), ranges)

    def dequantized_weight(self, site: Site, integer_bias: bool) -> None:
        node, b = site.node, Builder.before(site.node)
        input_scale, bias = self._activation_scales.get(node.inputs[0]), array_of(input_at(node, 2))
        top = RANGE_WITH_UINT8 if input_scale else FULL_RANGE  # onnxruntime also turns int8 activations into uint8
        if integer_bias and input_scale and bias is not None and bias.shape == (site.weight.dims[site.channels],):
            # A channel whose weights are almost zero gets a larger scale, so that its bias still fits in 32 bits.
            smallest = np.abs(bias) / (input_scale * 2.0**30)
            weights = by_channel(site.weight, site.value.name, site.channels, top, smallest)
            scale = np.maximum(input_scale * b.array(weights.scale, "scale"), np.finfo(np.float32).tiny)
            integers = constant(np.round(bias / scale).astype(np.int32), getattr(node.inputs[2], "name", None))
            node.replace_input_with(2, b.DequantizeLinear(integers, scale, axis=0))
        else:
            weights = self._integers(site, node.graph, by_channel, top)
        node.replace_input_with(1, b.DequantizeLinear(*weights, axis=site.channels))
