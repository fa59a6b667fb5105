"""Attributes with their default value are left out of the file."""

import onnx

from converter import convert
from converter.formats.onnx_writer import to_proto
from tests.converter.passes.support import graph


def test_only_attributes_that_say_something_are_written(tmp_path):
    body = """a = HardSigmoid<alpha=0.25, beta=0.5>(x); b = HardSigmoid<alpha=0.2, beta=0.4>(a)
              c = Resize<mode="nearest", exclude_outside=0>(b, , [1.0, 2.0]); y = Softmax<axis=-1>(c)"""
    convert(to_proto(graph("float[N, 4] x", body)), tmp_path / "m.onnx", optimize=False, verify=True)
    nodes = onnx.load(tmp_path / "m.onnx").graph.node
    assert [" ".join(attribute.name for attribute in x.attribute) for x in nodes] == ["alpha", "beta", "mode", "axis"]
