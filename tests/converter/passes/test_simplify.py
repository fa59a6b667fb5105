"""No-ops, Casts, duplicate nodes, branches, sizes, Reshapes, Slices and reductions."""

import numpy as np
import pytest

from tests.converter.passes.support import check, graph, op_types, optimised, optimize

X = "float[N, T, 6] x"
END = 2**63 - 1


@pytest.mark.parametrize(
    "no_op",
    [
        "Identity(x)", "Dropout(x, 0.5)", "Cast<to=1>(x)", "CastLike(x, 1.0)", "Reshape(x, [0, -1, 6])",
        "Expand(x, [1, 6])", "Tile(x, [1, 1, 1])", f"Slice(x, [0], [{END}], [1])", "Pad(x, [0, 0, 0, 0, 0, 0])",
        "Concat<axis=1>(x)", "Sum(x)", "Add(0.0, x)", "Sub(x, 0.0)", "Mul(x, [1.0])", "Div(x, 1.0)", "Pow(x, 1.0)",
        "Transpose<perm=[0, 1, 2]>(x)",
    ],
)  # fmt: skip
def test_no_ops_go(no_op):
    check(X, f"a = {no_op}; y = Tanh(a)", "Tanh")


@pytest.mark.parametrize(
    "near_miss",
    [
        "Sub(0.0, x)", "Div(1.0, x)", "Mul(x, 0.0)", "Expand(x, [1, 1, 1, 6])", "Slice(x, [0], [3], [1])",
        f"Slice(x, [-1], [{-END}], [2], [-1])", "Pad(x, [0, 0, 1, 0, 0, -1])", "Reshape(x, [-1, 6])",
    ],
)  # fmt: skip
def test_what_only_looks_like_a_no_op_stays(near_miss):
    check(X, f"a = {near_miss}; y = Tanh(a)")


def test_a_neutral_operand_that_widens_stays():
    check("float[1, 4] x", "a = Mul(x, ones); y = Tanh(a)", ones=np.ones((3, 4), np.float32))


def test_dropout_in_training_stays():
    model = graph(X, "y = Dropout(x, 0.5, training)", training=True)
    optimize(model)
    assert op_types(model) == "Dropout"


def test_repeated_operators_and_constant_conditions():
    check(X, "a = Neg(x); b = Neg(a); c = Relu(b); d = Relu(c); y = Where(no, x, d)", "Relu", no=False)


def test_expand_goes_where_broadcasting_does_its_work():
    check(X, "s = Shape(x); m = ReduceMax(x, [2]); e = Expand(m, s); y = Sub(x, e)", "ReduceMax Sub")
    check(X, "s = Shape(x); m = ReduceMax(x, [2]); e = Expand(m, s); y = Sub(m, e)")


def test_outputs_that_are_one_value_keep_their_names():
    check(X, "y0 = Tanh(x); y1 = Tanh(x); y2 = Mul(x, 1.0); y3 = Neg(w[3])", "Tanh Identity Identity Identity")


@pytest.mark.parametrize(
    ("source", "through", "target", "left"),
    [
        ("float", 11, 1, "Abs"), ("int32", 7, 6, "Abs"), ("bool", 7, 1, "Cast Abs"), ("float", 10, 1, None),
        ("float", 6, 1, None), ("float", 9, 1, None), ("int64", 1, 7, None), ("int32", 13, 7, None),
    ],
)  # fmt: skip
def test_casts_join_only_where_nothing_is_lost(source, through, target, left):
    check(f"{source}[N] x", f"a = Cast<to={through}>(x); b = Cast<to={target}>(a); y = Abs(b)", left)


def test_duplicate_nodes_merge():
    check(X, "a = Add(x, 2.0); b = Add(2.0, x); c = Tanh(a); d = Tanh(b); y = Mul(c, d)", "Add Tanh Mul")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("LeakyRelu<alpha=0.1>(x)", "LeakyRelu<alpha=0.2>(x)"), ("Sub(x, 2.0)", "Sub(2.0, x)"),
        ("Clip(x, 0.5)", "Clip(x, , 0.5)"), ("Div(x, 0.0)", "Div(x, -0.0)"),
    ],
)  # fmt: skip
def test_near_duplicates_stay(first, second):
    check(X, f"a = {first}; b = {second}; y = Max(a, b)")


def test_random_nodes_neither_fold_nor_merge():
    model = graph(X, "a = RandomNormal<shape=[6]>(); b = RandomNormal<shape=[6]>(); y = Sub(a, b)")
    optimize(model)
    assert op_types(model) == "RandomNormal RandomNormal Sub"


BRANCHES = """<then_branch = one () => (t) { a = Tanh(x); t = Mul(a, w[6]) },
               else_branch = other () => (e) { b = Tanh(x); c = Identity(b); e = Neg(c) }>"""


def test_a_branch_sees_earlier_outer_nodes_and_not_its_sibling():
    check(f"{X}, bool flag", f"y0 = Tanh(x); y1 = If{BRANCHES}(flag)", "Tanh If Mul Neg")
    check(f"{X}, bool flag", f"y1 = If{BRANCHES}(flag); y0 = Tanh(x)", "If Tanh Mul Tanh Neg Tanh")


def test_a_branch_on_a_fixed_size_is_inlined():
    check(X, f"s = Shape(x); n = Gather(s, 2); flag = Equal(n, 6); y = If{BRANCHES}(flag)", "Tanh Mul")


@pytest.mark.parametrize("opset", [13, 21])
def test_a_computed_target_becomes_constant(opset):
    body = """s = Shape(x); n = Gather(s, 0); t = Gather(s, 1); a = Unsqueeze(n, [0]); b = Unsqueeze(t, [0])
              target = Concat<axis=0>(a, b, [2, 3]); y = Reshape(x, target)"""
    check(X, body, "Reshape", opset)


def test_an_empty_batch_survives_a_computed_target():
    body = """s = Shape(x); n = Gather(s, [0]); t = Gather(s, [1]); m = Mul(t, [6])
              r = Concat<axis=0>(n, m); y = Reshape(x, r)"""
    assert "Mul" in optimised(graph(X, body), {"x": np.zeros((0, 2, 6), np.float32)})


def test_sizes_are_read_once_and_in_one_step():
    body = """s = Shape(x); a = Tanh(x); r = Shape(a); small = Cast<to=6>(r); t = Gather(small, 1); n = Gather(small, 0)
              u = Unsqueeze(t, [0]); v = Unsqueeze(n, [0]); both = Concat<axis=0>(u, v); wide = Cast<to=7>(both)
              y0 = ConstantOfShape(wide); y1 = ConstantOfShape(s)"""
    check(X, body, "Shape Gather ConstantOfShape ConstantOfShape")


def test_a_test_for_minus_one_is_folded():
    body = "s = Shape(x); open = Equal(s, -1); target = Where(open, [1, 1, 1], s); y = Expand(w[6], target)"
    check(X, body, "Shape Expand")
    body = """s = Shape<end=1>(x); r = Concat<axis=0>(s, [-1]); open = Equal(r, -1); target = Where(open, 1, r)
              y = Expand(w[6], target)"""
    assert "Where" not in optimised(graph(X, body))


def test_comparisons_that_depend_on_a_size_stay():
    check("float[N] x", "s = Shape(x); y0 = Equal(s, 0); y1 = Less(s, 1); y2 = Equal(s, 4); y3 = Less(0, s)")


def test_a_transpose_goes_if_only_its_shape_is_read():
    check(X, "t = Transpose<perm=[1, 2, 0]>(x); y = Shape(t)", "Shape Gather")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Unsqueeze(x, [1]); y = Unsqueeze(a, [0])", "Unsqueeze"),
        ("a = Unsqueeze(x, [1]); b = Squeeze(a, [1]); y = Tanh(b)", "Tanh"),
        ("a = Reshape(x, [-1, 6]); y = Reshape(a, [-1, 3])", "Reshape"),
        ("a = Reshape(x, [0, 0, 2, 3]); y = Reshape(a, [0, 0, 3, 2])", "Reshape"),
        ("a = Reshape(x, [-1, 6]); y = Reshape(a, [0, 2, 3])", "Reshape"),
        ("a = Slice(x, [1], [5], [2]); y = Slice(a, [0], [2], [1])", "Slice"),
        ("a = Slice(x, [1], [5], [2]); y = Slice(a, [1], [-1], [-1])", None),
        ("a = Concat<axis=2>(x, x); y = Concat<axis=-1>(a, x)", "Concat"),
        ("a = Concat<axis=1>(x, x); y = Concat<axis=2>(a, a)", None),
        ("a = Slice(x, [0], [0], [2]); b = Concat<axis=2>(a, x); y = Tanh(b)", "Tanh"),
        ("a, b = Split<axis=2>(x, [2, 4]); c = Concat<axis=2>(a, b); y = Tanh(c)", "Tanh"),
        ("a, b = Split<axis=2>(x, [2, 4]); y = Concat<axis=2>(b, a)", None),
        ("a = Slice(x, [2], [9], [2]); y0 = Neg(a); y1 = Slice(x, [0], [2], [-1])", "Split Neg"),
        ("y0 = Slice(x, [0], [3], [2]); y1 = Slice(x, [2], [5], [2])", None),
        ("a = ReduceMax<keepdims=0>(x, [1]); y = Unsqueeze(a, [1])", "ReduceMax"),
        ("a = ReduceMax(x, [1]); y = Squeeze(a, [1])", "ReduceMax"),
        ("a = ReduceMax<keepdims=0>(x, [1]); y = Unsqueeze(a, [0])", None),
    ],
)
def test_neighbours_join(body, left):
    check(X, body, left)
