"""Reading, opset conversion, optimising and writing must do work in proportion to the size of the graph."""

import pytest

from converter.formats.cir import read_cir, write_cir
from converter.formats.onnx_file import write_inline
from converter.formats.onnx_reader import read_onnx
from converter.ir.program import MAIN, Program
from converter.ir.shapes.inference import infer_shapes
from converter.opsets import convert_opset
from converter.passes import optimize
from converter.system.source import Source
from tests.converter.passes.support import graph
from tests.converter.work_meter import measure

SHORT, LONG = 24, 96
# For a graph 4 times as long, linear work grows 4 times and quadratic work 16 times.
ALLOWED_GROWTH = 6
# Amounts this small come from one-off work, such as a table that is resized.
NOISE = {"calls": 4 * LONG, "scanned items": 4 * LONG, "bytes": 128 * LONG}

# Each link reads `a` and writes `b`. Values whose names start with `y` are outputs of the graph.
LINKS = {
    "no-ops": "{b} = Identity({a})",
    "scales": "{b} = Mul({a}, 1.001)",
    "concats": "{b} = Concat<axis=0>({a}, x)",
    "one region": "t{b} = Relu({a}); {b} = Add(t{b}, {a})",
    "many regions": """f{b} = Transpose<perm=[0, 3, 1, 2]>({a}); c{b} = Conv(f{b}, w[2, 2, 1, 1])
                       t{b} = Transpose<perm=[0, 2, 3, 1]>(c{b}); {b} = PRelu(t{b}, v0)""",
    "sizes": "s{b} = Shape({a}); r{b} = Reshape({a}, s{b}); {b} = Tanh(r{b})",
    "opset rules": "{b} = ReduceMax({a}, [1])",
    "many outputs": "{b} = Tanh({a}); y{b} = Identity({b})",
}


def conversion_work(link, length, folder):
    links = (link.format(a=f"v{n}", b=f"v{n + 1}") for n in range(length))
    start = "c = Conv(x, w[2, 2, 1, 1]); v0 = Transpose<perm=[0, 2, 3, 1]>(c)"
    end = f"y = Transpose<perm=[0, 3, 1, 2]>(v{length})"
    source, stored = folder / "source.onnx", folder / "stored.cir"
    write_inline(graph("float[N, 2, 2, 2] x", ";".join([start, *links, end]), opset=18), source)

    def convert():
        model = read_onnx(Source(source), source)
        if link == LINKS["no-ops"]:  # one kind of graph is enough for the .cir format
            with stored.open("wb") as file:
                write_cir(Program("onnx", "onnx", {MAIN: model}), file, lambda done, total: None)
            model = read_cir(stored).models[MAIN]
        infer_shapes(model)
        convert_opset(model, 17)
        optimize(model)
        write_inline(model, folder / "result.onnx")

    return measure(convert)


def superlinear(work):
    """The functions whose work grows too fast. `work` measures one length."""
    work(4)  # fills the caches
    short, long = work(SHORT), work(LONG)
    return {
        f"{function}: {unit}": (short[unit][function], amount)
        for unit, amounts in long.items()
        for function, amount in amounts.items()
        if amount > ALLOWED_GROWTH * short[unit][function] + NOISE[unit]
    }


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_work_grows_linearly(link, tmp_path):
    assert superlinear(lambda length: conversion_work(link, length, tmp_path)) == {}


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda nodes, names, at: names.index(names[at]), id="index"),
        pytest.param(lambda nodes, names, at: nodes[at] in nodes, id="in"),
        pytest.param(lambda nodes, names, at: nodes[:], id="copy"),
        pytest.param(lambda nodes, names, at: sorted(names), id="sorted"),
    ],
)
def test_quadratic_work_inside_a_builtin_is_noticed(step):
    def work(length):
        nodes = list(graph("float[1] x", ";".join(f"y{n} = Relu(x)" for n in range(length))).graph)
        names = [node.outputs[0].name for node in nodes]
        return measure(lambda: any(step(nodes, names, at) is None for at in range(length)))

    assert superlinear(work)
