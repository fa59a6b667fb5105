import numpy as np
import onnx_ir as ir
import pytest

from converter.ir.builder import Builder
from converter.ir.weights import Weight, weight_of
from tests.converter.passes.support import check, normal, op_types, optimize, weight_bytes


class Unreadable(Weight):
    def numpy(self):
        raise AssertionError("a large weight was read")


@pytest.mark.parametrize(
    "folded",
    [
        "Transpose(w[40, 60])", "Reshape(w[2400], [60, 40])", "Concat<axis=0>(w[20, 40], w[40, 40])",
        "Slice(w[130, 40], [-125], [125], [0], [2])", "Gather(w[90, 40], rows)", "Mul(w[60, 40], w[40])",
        "Sqrt(w[60, 40])", "MatMul(w[60, 50], w[50, 40])", "Cast<to=1>(precise)", "Exp(w[40])",
    ],
)  # fmt: skip
def test_constants_fold(folded):
    rows, precise = np.arange(-30, 30), normal(60, 40).astype(np.float64)
    check("float[60, 40] x", f"a = {folded}; y = Add(x, a)", "Add", rows=rows, precise=precise)


def test_a_packed_weight_is_cut_up():
    body = "a = Slice(packed, [0], [160]); b = Slice(packed, [160], [200]); y0 = MatMul(a, x); y1 = MatMul(b, x)"
    packed = normal(200, 200)
    assert weight_bytes(check("float[200, N] x", body, "MatMul MatMul", packed=packed)) == packed.nbytes
    check("float[40, N] x", "a, b = Split(w[90, 40], [30, 60]); y0 = MatMul(a, x); y1 = MatMul(b, x)", "MatMul MatMul")


@pytest.mark.parametrize(
    "kept",
    ["Expand(w[200], [200, 200])", "Cast<to=1>(small)", "Cast<to=1>(half)", "DequantizeLinear(small, 0.5)"],
)
def test_folding_never_unpacks_or_inflates(kept):
    half = normal(2, 1, 200).repeat(2, 0).astype(np.float16)
    check("float[200] x", f"a = {kept}; y = Add(x, a)", small=np.ones((6, 200), np.int8), half=half)


def test_growth_is_bounded_over_all_nodes():
    body = ";".join(f"a{n} = Expand({n}.5, [50, 50]); y{n} = MatMul(a{n}, x)" for n in range(30))
    model = check("float[50] x", body, "MatMul " * 5 + " ".join(["Expand MatMul"] * 25))
    assert weight_bytes(model) < 60_000


def test_equal_weights_are_stored_once():
    first, other = normal(40, 40), normal(40, 40)
    other[-1, -1] += 1
    body = "a = MatMul(x, first); b = MatMul(a, same); c = MatMul(b, other); y = MatMul(c, wide)"
    model = check(
        "float[N, 40] x", body, first=first, same=first.copy(), other=other, wide=first.reshape(40, 40)[:, :20]
    )
    assert weight_bytes(model) == first.nbytes * 2.5


@pytest.mark.parametrize(
    ("shape", "left"), [("N", "Gather Gemm"), ("N, T", "Gather Reshape Gemm Shape Gather Concat Reshape")]
)
def test_a_tied_weight_is_stored_once(shape, left):
    table = normal(50, 16)
    body = "a = Gather(table, ids); t = Transpose(table); y = MatMul(a, t)"
    assert weight_bytes(check(f"int64[{shape}] ids", body, left, table=table)) < table.nbytes + 100


def test_a_gemm_on_a_tied_weight_stays_however_small():
    body = """a = Gather(table, ids); f = Reshape(a, [-1, 4]); p = Gemm<transB=1>(f, table)
              y = Reshape(p, [-1, 3, 6])"""
    check("int64[N, 3] ids", body, table=normal(6, 4))


def test_a_weight_transposed_twice_alike_folds_once():
    matrix = normal(30, 30)
    body = "s = Transpose(matrix); t = Transpose(matrix); a = MatMul(x, s); y = MatMul(a, t)"
    assert weight_bytes(check("float[N, T, 30] x", body, "MatMul MatMul", matrix=matrix)) == matrix.nbytes


def test_large_weights_are_not_read_and_keep_their_names():
    b = Builder(21)
    filters = b.Transpose(b.const(Unreadable(ir.DataType.FLOAT, [3, 3, 512, 512]), name="kernel"), perm=[3, 2, 0, 1])
    y = b.Conv(b.input("x", ir.DataType.FLOAT, ["N", 512, 8, 8]), filters)
    model = b.finish({"y": b.BatchNormalization(y, *(abs(normal(512, seed=n)) for n in range(4)))})
    optimize(model)
    assert op_types(model) == "Conv"
    assert model.graph[0].inputs[1].name == "kernel"


@pytest.mark.parametrize("rows", [10, 600])
def test_a_long_chain_on_a_weight_can_still_be_read(rows):
    b = Builder(21)
    y = b.const(np.ones((rows, 512), np.float32))
    for _ in range(600):
        y = b.Neg(y)
    model = b.finish({"y": y})
    optimize(model)
    assert abs(weight_of(model.graph[0].inputs[0]).numpy()).min() == 1
