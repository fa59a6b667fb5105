import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converter import Refusal, UnsupportedModelError
from converter.ir.builder import Builder, Skipped
from converter.ir.origins import origins_of
from converter.ir.weights import ArrayWeight, FileWeight, array_of, concatenated
from tests.support import run_onnx

FLOAT = ir.DataType.FLOAT


def test_python_numbers_take_the_type_that_the_operator_needs():
    b = Builder()
    y = b.Mul(b.input("x", ir.DataType.DOUBLE, [1]), 0.1)
    assert run_onnx(b.finish({"y": y}), np.ones(1))[0].item() == 0.1


def test_small_constants_and_fixed_sizes_fold():
    b = Builder()
    x = b.input("x", FLOAT, ["n", 6])
    assert array_of(b.Mul(b.Gather(b.Shape(x), 1), 2)) == 12
    assert array_of(b.Gather(b.Shape(x), 0)) is None
    assert b.dims(b.Reshape(x, [b.dim(x, 0), 2, -1])) == ("n", 2, 3)


def test_a_computed_size_of_zero_copies_nothing():
    b = Builder()
    x = b.input("x", FLOAT, ["batch", 2, "boxes"])
    y = b.Reshape(x, [0, b.dim(x, 2), 2])
    model = b.finish({"y": y})
    assert [run_onnx(model, np.zeros((3, 2, n), np.float32))[0].shape for n in (0, 5)] == [(3, 0, 2), (3, 5, 2)]


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_axes_go_where_the_opset_has_them(opset):
    b = Builder(opset)
    y = b.Unsqueeze(b.ReduceMean(b.input("x", FLOAT, [2, 3]), axes=[1], keepdims=0), [0])
    assert run_onnx(b.finish({"y": y}), np.float32([[1, 2, 3], [4, 5, 6]]))[0].tolist() == [[2, 5]]


@given(st.integers(1, 9), st.integers(-20, 20), st.sampled_from([-3, -1, 1, 2, 5]))
def test_sizes_compute_as_python_does(length, offset, divisor):
    b = Builder()
    n = b.dim(b.input("x", FLOAT, ["n"]), 0)
    results = b.const([(n + offset) // divisor, (offset - n) % divisor, b.max(n, offset) * 3, -n])
    (got,) = run_onnx(b.finish({"y": results}), np.zeros(length, np.float32))
    assert got.tolist() == [(length + offset) // divisor, (offset - length) % divisor, max(length, offset) * 3, -length]


def test_a_loop_forgets_the_sizes_that_it_changes():
    b = Builder()
    (y,) = b.loop(3, None, [b.input("x", FLOAT, [2, 1])], lambda _, rows: [True, b.Concat(rows, rows, axis=1)])
    assert b.dims(y)[0] == 2
    assert isinstance(b.dims(y)[1], str)
    assert run_onnx(b.finish({"y": y}), np.ones((2, 1), np.float32))[0].shape == (2, 8)


def test_sizes_that_cannot_fit_are_refused():
    b = Builder()
    with pytest.raises(Refusal, match="3 channels"):
        b.Conv(b.input("x", FLOAT, [1, 3, 8, 8]), np.zeros((8, 4, 3, 3), np.float32))


def test_a_size_that_no_file_could_hold_is_refused():
    b = Builder()
    with pytest.raises(Refusal, match="would have the shape"):
        b.Resize(b.input("x", FLOAT, [2**40]), None, np.float32([2**40]))


def test_lowering_goes_on_past_a_refusal_and_lists_each_once():
    b = Builder()
    x = b.input("x", FLOAT, [1])
    for name in ("one", "two"):
        with b.lowering("Odd", name):
            raise Refusal("no rule", "write one")
    with b.lowering("Relu", "after"):
        raise Skipped
    with b.lowering("Neg", "fine"):
        y = b.Neg(x)
    assert origins_of(y.producer()) == [("Neg", "fine")]
    with pytest.raises(UnsupportedModelError) as caught:
        b.finish({"y": y})
    assert (
        str(caught.value) == "2 nodes cannot be converted\n  Odd, 2 nodes, first at 'one': no rule\n    try: write one"
    )


def test_derived_weights_stream_the_bytes_that_they_compute(tmp_path, monkeypatch):
    monkeypatch.setattr("converter.ir.weights.CHUNK_BYTES", 64)
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    (tmp_path / "w").write_bytes(b"pad" + array.tobytes())
    for weight in (FileWeight(tmp_path / "w", 3, FLOAT, array.shape), ArrayWeight(array)):
        for recipe, want in [
            (weight.transposed([2, 0, 1]), array.transpose(2, 0, 1)),
            (weight.sliced(0, 1, 3).cast(ir.DataType.FLOAT16), array[1:3].astype(np.float16)),
            (weight.sliced(-1, 0, 6, 2).reshaped([-1, 2]), array[..., ::2].reshape(-1, 2)),
            (concatenated([weight, weight.scaled(2)], 1), np.concatenate([array, array * 2], 1)),
        ]:
            assert (recipe.dims, recipe.tobytes(), recipe.head(100)) == (
                want.shape,
                want.tobytes(),
                want.tobytes()[:100],
            )
            np.testing.assert_array_equal(recipe.numpy(), want)
