"""Each model must give onnxruntime's answers for its source, at the other opset."""

import itertools

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import converter
from converter.errors import UnsupportedModelError
from converter.ir.origins import ORIGINS
from converter.opsets.tables import DOWN, UP, down
from tests.onnx_support import (
    answers,
    assert_same_answers,
    converted,
    fused_operators,
    parse,
    random_inputs,
    rewriting_session,
)
from tests.support import assert_close, operators, run_onnx
from tests.versions import is_older, needs

DOWNWARD = {
    "activations": (28, """(float[n,4] x, float[n,4] y) => (float[n,4] a, float[n,4] b, float[n,4] c, float[n,4] d) {
        a = Gelu(x)  g = Gelu<approximate="tanh">(x)  b = Mish(g)  c = HardSwish(x)  d = Mod(x, y) }"""),
    "swish": (24, "(float[n,4] x) => (float[n,4] y) { y = Swish<alpha=1.5>(x) }"),
    "normalizations": (23, """(float[n,4,h] x, float[4,h] k, float[4] c) => (float[n,4,h] a, float[n,4,h] b,
        float[n,1,1] m, float[n,1,1] r, float[n,4,h] g) {
        a = RMSNormalization<axis=1>(x, k)  b, m, r = LayerNormalization<axis=-2, epsilon=0.1>(x, k, k)
        g = GroupNormalization<num_groups=2>(x, c, c) }"""),
    "float64 keeps its digits": (23, """(double[n,4] x, double[4] k) => (double[n,4] a) {
        a = LayerNormalization(x, k) }"""),
    "narrow integers": (20, """(int8[n,4] x, int32[n,4] i, bool[n,4] f) => (int8[n,4] a, int32[n,4] b, bool[n] c,
        bool[1,1] d) <int64[1] axes={1}, int8 big={100}> {
        m = Mul(x, big)  a = Add(m, big)  j = Neg(i)  b = Relu(j)
        c = ReduceMax<keepdims=0>(f, axes)  d = ReduceMin(f) }"""),
    "bits": (18, """(int64[n,3] x) => (int64[n,3] a, int64[n,3] b, int64[n,3] c)
        <int64[3] k={-9223372036854775807, 6148914691236517205, -2}> {
        m = BitwiseNot(x)  a = BitwiseAnd(m, k)  b = BitwiseOr(x, k)  c = BitwiseXor(m, k) }"""),
    "reductions": (18, """(float[n,s,4] x, int64[1] axes) => (float[?,?,?] a, float[?,?] b, float[n,s,4] c,
        float[n,s,1] d) <int64[1] two={2}, int64[1] one={1}> {
        a = ReduceMean(x, axes)  b = ReduceL2<keepdims=0>(x, axes)  c = ReduceSumSquare<noop_with_empty_axes=1>(x)
        three = Add(two, one)  last = Sub(three, one)  d = ReduceMax(x, last) }"""),
    "uneven split": (18, """(float[n,t] x) => (float[n,?] a, float[n,?] b, float[n,?] c) {
        a, b, c = Split<axis=-1, num_outputs=3>(x) }"""),
    "padding": (19, """(float[n,s,h] x) => (float[n,?,?] a, float[n,s,?] b)
        <int64[6] around={0,2,1,0,3,4}, int64[2] pads={1,2}, int64[1] last={-1}, float fill={7}> {
        a = Pad<mode="wrap">(x, around)  b = Pad(x, pads, fill, last) }"""),
    "shapes and triangles": (21, """(float[n,s,h] x, bool[s,h] f, int64 k) => (int64[1] a, float[n,s,h] b, bool[s,h] c,
        float[n,s,h] d) { a = Shape<start=-2, end=2>(x)  b = Trilu<upper=0>(x, k)  c = Trilu(f)
        i = Cast<to=7>(x)  d = CastLike(i, x) }"""),
    "resizing": (19, """(float[n,2,h,w] x) => (float[n,2,?,?] a, float[n,2,h,3] b)
        <float[2] scales={2,3}, int64[1] sizes={3}> {
        a = Resize<axes=[3,2], mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, , scales)
        b = Resize<axes=[-1]>(x, , , sizes) }"""),
    "columns": (18, """(float[n,12,12] x) => (float[n,2,5,7] y) <int64[2] image={5,7}, int64[2] block={2,3}> {
        y = Col2Im<strides=[2,2], dilations=[2,1], pads=[1,0,1,2]>(x, image, block) }"""),
    "quantization": (23, """(float[n,4] x) => (float[n,4] y) <float scale={0.01}> {
        q = QuantizeLinear<output_dtype=3>(x, scale)  y = DequantizeLinear<output_dtype=1>(q, scale) }"""),
    "inside a branch": (23, """(float[n,4] x, float[4] k) => (float[n,4] y) <bool yes={1}> { y = If(yes) <
        then_branch = a () => (float[n,4] r) { r = RMSNormalization(x, k) },
        else_branch = b () => (float[n,4] r) { r = Gelu(x) }> }"""),
    "rotations": (23, """(float[n,2,s,8] x, float[n,s,16] z, float[3,4] c, float[n,s,2] e, int64[n,s] at)
        => (float[n,2,s,8] a, float[n,s,16] b) { sin = Cos(c)  f = Sin(e)
        a = RotaryEmbedding(x, c, sin, at)
        b = RotaryEmbedding<num_heads=2, interleaved=1, rotary_embedding_dim=4>(z, e, f) }"""),
    "attention with a cache": (23, """(float[n,s,16] q, float[n,s,8] k, float[n,s,6] v, float[n,1,s,t] mask,
        float[n,2,p,4] pk, float[n,2,p,3] pv) => (float[n,s,12] y, float[n,2,t,4] nk, float[n,2,t,3] nv,
        float[n,4,s,t] w) { y, nk, nv, w = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, softcap=2.0,
        qk_matmul_output_mode=3>(q, k, v, mask, pk, pv) }"""),
    "attention in a window": (25, """(float[2,2,3,4] q, float[2,2,7,4] k, bool[3,7] mask) => (float[2,2,3,4] y)
        <int64[2] lengths={7,4}> { y = Attention<is_causal=1, left_window_size=2>(q, k, k, mask, , , lengths) }"""),
    "cache update": (24, """(float[n,2,4,3] c, float[n,2,s,3] u, int64[n] at) => (float[n,2,4,3] y) {
        y = TensorScatter<mode="circular">(c, u, at) }"""),
}  # fmt: skip

BEYOND_OLD_RUNTIME = {
    "activations", "swish", "reductions", "resizing", "quantization", "attention with a cache", "attention in a window",
    "cache update",
}  # fmt: skip
UPWARD = {
    "attributes become inputs": (9, """(float[n,1,h] x) => (float[n,?] a, float[n,1,2] b, int64[n,1,2] i,
        float[1,h] c) {
        k = Clip<min=-0.5>(x)  p = Pad<pads=[0,0,1,0,0,2], value=3.0>(k)  s = Slice<starts=[1], ends=[-1], axes=[2]>(p)
        d = Dropout<ratio=0.3>(s)  a = Squeeze<axes=[1]>(d)  b, i = TopK<k=2>(x)
        c = ReduceSum<axes=[0], keepdims=0>(x) }"""),
    "softmax spans axes": (11, """(float[n,s,4] x) => (float[n,s,4] a, float[n,s,4] b, float[n,s,4] c) {
        a = Softmax(x)  b = LogSoftmax<axis=2>(x)  c = Hardmax<axis=0>(x) }"""),
    "upsample": (7, """(float[n,2,h,w] x) => (float[n,2,?,?] a, float[n,2,?,?] b) {
        a = Upsample<scales=[1.0,1.0,1.5,2.0]>(x)  b = Upsample<scales=[1.0,1.0,2.0,3.0], mode="linear">(x) }"""),
    "nearest grows and shrinks": (10, """(float[n,2,h,w] x) => (float[n,2,?,?] y) <float[4] scales={1,1,1.5,0.6}> {
        y = Resize(x, scales) }"""),
    "shifted nearest": (11, """(float[n,2,h,w] x) => (float[2,2,8,4] y)
        <float[0] none={}, int64[4] to={2,2,8,4}> {
        y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(
            x, none, none, to) }"""),
    "scan with a batch": (8, """(float[n,2] first, float[n,s,2] x) => (float[n,2] last, float[n,s,2] all) {
        last, all = Scan<num_scan_inputs=1, directions=[1], body = step (float[2] sum, float[2] next)
        => (float[2] total, float[2] shown) { total = Add(sum, next)
        shown = Softmax<axis=0>(total) }>(, first, x) }"""),
    "scatter and split": (10, """(float[3,4] x, int64[1,4] at, float[1,4] u) => (float[3,2] a, float[3,2] b) {
        y = Scatter(x, at, u)  a, b = Split<axis=1>(y) }"""),
    "regions": (13, """(float[1,2,h,w] x) => (float[1,2,2,2] y) <float[1,4] r={1,1,4,3}, int64[1] i={0}> {
        y = RoiAlign<output_height=2, output_width=2>(x, r, i) }"""),
    "sampling and transforms": (17, """(float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] a, float[1,3,3,2] b) {
        a = GridSample<mode="bicubic">(x, g)  b = DFT(g) }"""),
}  # fmt: skip


def check(model, opset, folder, tolerance=1e-5):
    path = converted(model, folder, opset=opset)
    assert [entry.version for entry in onnx.load(path).opset_import] == [opset]
    assert_same_answers(model, path, tolerance=tolerance)
    return path


@pytest.mark.parametrize("name", DOWNWARD)
def test_going_down(name, tmp_path):
    if name in BEYOND_OLD_RUNTIME and is_older("onnxruntime", "1.32"):
        pytest.skip("this onnxruntime cannot give the source's answers")
    check(parse(*DOWNWARD[name]), 13, tmp_path, 1e-12 if "float64" in name else 1e-5)


def test_batch_normalization_in_mixed_types(tmp_path):
    graph = "(float16[n,2,3] x, float[2] c) => (float16[n,2,3] y) { v = Abs(c)  y = BatchNormalization(x, c, c, c, v) }"
    x, c = random_inputs(model := parse(15, graph)).values()
    want = (x - c[:, None]) * (c / np.sqrt(abs(c) + 1e-5))[:, None] + c[:, None]
    assert_close(run_onnx(converted(model, tmp_path, opset=13), x, c)[0], want.astype(np.float16), 1e-3)


@pytest.mark.parametrize("name", UPWARD)
def test_going_up_and_back(name, tmp_path):
    source, graph = UPWARD[name]
    upper = onnx.load(check(parse(source, graph), 21, tmp_path))
    check(upper, max(source, 13), tmp_path)


def test_opsets_that_onnxruntime_no_longer_runs(tmp_path):
    model = parse(1, """(float[2,3,4] x, float[3] c) => (float[2,24] y) {
        a = Add<broadcast=1, axis=1, consumed_inputs=[0,0]>(x, c)  p = PRelu(a, c)  j = Concat(p, x)
        y = Reshape<shape=[2,-1]>(j) }""")  # fmt: skip
    x, c = random_inputs(model).values()
    a = x + c[:, None]
    want = np.concatenate([np.where(a < 0, a * c[:, None], a), x], 1).reshape(2, -1)
    assert_close(run_onnx(converted(model, tmp_path, opset=13), x, c)[0], want)


@needs("onnx", "1.24", "opset 29")
def test_from_an_opset_that_onnxruntime_does_not_run_yet(tmp_path):
    model = parse(29, """(float[2,3,4] x, float[5,3] w) => (float[2,4,5] a, float[6] b, float[2,3,4] c, float[2,3,4] d,
        float[2,3,4] e) <int64 six={6}, float tiny={1e-9}> {
        a = Gemm<transA=1, transB=1, alpha=2.0>(x, w)  b = HammingWindow<periodic=0>(six)
        c = MeanVarianceNormalization<axes=[1], epsilon=0.5>(x)
        t = Mul(x, tiny)  d = Log1p(t)  e = Expm1(t) }""")  # fmt: skip
    x, w = random_inputs(model).values()
    normalized = (x - x.mean(1, keepdims=True)) / (x.std(1, keepdims=True) + 0.5)
    wanted = [2 * x.swapaxes(1, 2) @ w.T, np.hamming(6).astype(np.float32), normalized, x * 1e-9, x * 1e-9]
    for got, want in zip(run_onnx(converted(model, tmp_path, opset=21), x, w), wanted, strict=True):
        assert_close(got, want)


def test_recurrent_layers_with_the_batch_first(tmp_path):
    model = parse(14, """(float[2,3,4] x, float[1,15,4] w, float[1,15,5] r, float[2,1,5] h) => (float[2,3,1,5] y,
        float[2,1,5] last) { y, last = GRU<hidden_size=5, layout=1>(x, w, r, , , h) }""")  # fmt: skip
    inputs = random_inputs(model)
    wanted = ReferenceEvaluator(model).run(None, inputs)  # onnxruntime lacks this layout
    for got, want in zip(run_onnx(converted(model, tmp_path, opset=13), inputs), wanted, strict=True):
        assert_close(got, want)


@needs("onnxruntime", "1.32", "opset 28")
def test_a_newer_reduction_is_refused(tmp_path):
    graph = '(float[3] x, int64[2] at, float[2] u) => (float[3] y) { y = ScatterElements<reduction="mean">(x, at, u) }'
    with pytest.raises(UnsupportedModelError, match="no reduction='mean'"):
        converted(parse(29, graph), tmp_path, opset=28)


@needs("onnxruntime", "1.32", "a sound Attention")
def test_rows_with_no_key_give_zeros_as_in_onnxruntime(tmp_path):
    model = parse(23, "(float[1,2,s,4] q, float[s,s] mask) => (float[1,2,s,4] y) { y = Attention(q, q, q, mask) }")
    lowest = np.finfo(np.float32).min
    mask = np.array([[-np.inf] * 3, [lowest, -np.inf, lowest], [0, lowest, -np.inf]], np.float32)
    assert_same_answers(model, converted(model, tmp_path, opset=21), {"mask": mask})


def test_plain_attention_takes_five_nodes(tmp_path):
    model = parse(23, "(float[n,2,s,4] q) => (float[n,2,s,4] y) { y = Attention(q, q, q) }")
    assert sorted(operators(check(model, 21, tmp_path))) == ["MatMul", "MatMul", "Mul", "Softmax", "Transpose"]


@pytest.mark.parametrize("shapes", [((0, 5), (3, 0, 2)), ((2, 0), (0, 0, 7)), ((2, 6), (3, 2, 2))])
def test_reshape_keeps_its_zeros(shapes, tmp_path):
    model = parse(14, "(float[n,s] x, int64[3] to) => (float[?,?,?] y) { y = Reshape<allowzero=1>(x, to) }")
    inputs = {"x": np.ones(shapes[0], np.float32), "to": np.array(shapes[1])}
    assert run_onnx(converted(model, tmp_path, opset=13), inputs)[0].shape == shapes[1]


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("dims", ["h,w", "5,8"])
def test_ceil_mode_counts_the_same_windows(opset, dims, tmp_path):
    window = "kernel_shape=[2,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1"
    model = parse(22, f"""(float[1,2,{dims}] x) => (float[1,2,?,?] a, int64[1,2,?,?] i, float[1,2,?,?] b,
        float[1,2,?,?] c, float[1,2,?,?] d, float[1,2,?,?] e) {{
        a, i = MaxPool<{window}>(x)  b = AveragePool<{window}>(x)  c = AveragePool<{window}, count_include_pad=1>(x)
        d = LpPool<{window}>(x)
        e = MaxPool<kernel_shape=[2,2], strides=[4,4], dilations=[2,2], ceil_mode=1>(x) }}""")  # fmt: skip
    path = converted(model, tmp_path, opset=opset)
    for size in range(3, 10) if dims == "h,w" else [5]:
        inputs = random_inputs(model, h=size, w=size + 3)
        for got, want in zip(run_onnx(path, inputs), answers(model, inputs), strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scattering_with_repeated_indices(reduction, tmp_path):
    model = parse(18, f"""(float[4,3] x, int64[n,s] at, float[n,s] u, int64[n,s,1] rows, float[n,s,3] v)
        => (float[4,3] a, float[4,3] b) <int64 one={{1}}> {{ signed = Sub(at, one)
        a = ScatterElements<axis=1, reduction="{reduction}">(x, signed, u)
        b = ScatterND<reduction="{reduction}">(x, rows, v) }}""")  # fmt: skip
    path = converted(model, tmp_path, opset=13)
    for n, s in ((4, 3), (1, 1), (2, 0)):
        assert_same_answers(model, path, random_inputs(model, n=n, s=s))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sampling(padding, aligned, tmp_path):
    common = f'padding_mode="{padding}", align_corners={aligned}'
    model = parse(20, f"""(float[n,2,h,w] x, float[n,s,4,2] g, float[n,1,3,h,w] volume, float[n,2,s,4,3] points)
        => (float[n,2,s,4] a, float[n,2,s,4] b, float[n,2,s,4] c, float[n,1,2,s,4] d) {{
        a = GridSample<mode="nearest", {common}>(x, g)  b = GridSample<{common}>(x, g)
        c = GridSample<mode="cubic", {common}>(x, g)  d = GridSample<{common}>(volume, points) }}""")  # fmt: skip
    check(model, 13, tmp_path)


def test_a_refusal_lists_all_problems_and_the_lowest_opset(tmp_path):
    model = parse(20, """(float[1,4,2] x, int64[1] axes) => (float[?,?,?] y) {
        ["spectrum"] s = DFT(x)  ["largest"] y = ReduceMax(s, axes) }""")  # fmt: skip
    with pytest.raises(UnsupportedModelError, match="--opset 18, the lowest opset that works") as caught:
        converted(model, tmp_path, opset=13)
    found = [(problem.name, problem.operator, problem.hint) for problem in caught.value.problems]
    assert found == [("spectrum", "DFT", "--opset 17"), ("largest", "ReduceMax", "--opset 18")]
    check(model, 18, tmp_path)


def test_new_nodes_keep_the_origin(tmp_path):
    model = parse(20, '(float[n] x) => (float[n] y) { ["first"] m = Mish(x)  ["second"] y = Gelu(m) }')
    nodes = onnx.load(check(model, 13, tmp_path)).graph.node
    origins = {entry.value for node in nodes for entry in node.metadata_props if entry.key == ORIGINS}
    assert origins == {'[["Mish", "first"]]', '[["Gelu", "second"]]'} and all(node.metadata_props for node in nodes)


def test_every_changed_default_or_operand_has_a_rule():
    """New attributes, inputs at the end and types are checked for every node. All else needs a rule."""
    history = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        history.setdefault((schema.domain, schema.name), []).append(schema)
    for (domain, name), schemas in history.items():
        for old, new in itertools.pairwise(schemas) if domain == "" else ():
            version, shared = new.since_version, old.attributes.keys() & new.attributes.keys()
            redefined = any(old.attributes[key].default_value != new.attributes[key].default_value for key in shared)
            moved = {formal.name for formal in new.inputs} & (old.attributes.keys() - shared)
            if version > 6 and (redefined or moved or new.deprecated):
                assert name in UP[version], (name, version)
                assert version <= 13 or name in DOWN[version], (name, version)


def test_a_range_gets_scalar_bounds(tmp_path):
    body = "<int64 zero={0}, int64 one={1}> { s = Shape<end=1>(x)  y = Range(zero, s, one) }"
    model = parse(21, f"(float[n,4] x) => (int64[n] y) {body}")
    assert_same_answers(model, converted(model, tmp_path, optimize=True))


@pytest.mark.parametrize(
    ("node", "opset", "kernel"),
    [
        ("RMSNormalization(s, k)", 21, "SimplifiedLayerNormalization"),
        ("LayerNormalization(s, k, k)", 21, "LayerNormalization"),
        ("LayerNormalization(s, k, k)", 13, "LayerNormalization"),
        ('Gelu<approximate="tanh">(s)', 17, "FastGelu"),
    ],
)
def test_onnxruntime_finds_its_fast_kernel_for_what_is_spelled_out(tmp_path, node, opset, kernel):
    body = f"<float[4] k={{1,2,3,4}}> {{ s = Add(x, z)  r = {node}  y = Neg(r) }}"
    model = parse(23, f"(float[n,t,4] x, float[n,t,4] z) => (float[n,t,4] y) {body}")
    path = converted(model, tmp_path, opset=opset, optimize=True)
    assert_same_answers(model, path)
    assert fused_operators(path)[1:] == [kernel, "Neg"]


@pytest.mark.parametrize(("x", "ones"), [("4", "1,1,1,1"), ("n,1", "1")])
@needs("onnxruntime", "1.32", "RMSNormalization of one number")
def test_a_normalization_that_onnxruntime_would_fuse_wrongly_still_runs(tmp_path, x, ones):
    body = f"<float[{x[-1]}] k={{{ones}}}> {{ r = RMSNormalization(x, k)  y = Mul(r, z) }}"
    model = parse(23, f"(float[{x}] x, float[4] z) => (float[{x[:-1]}4] y) {body}")
    session, inputs = rewriting_session(converted(model, tmp_path, opset=21, optimize=True)), random_inputs(model)
    assert_close(session.run(None, inputs)[0], answers(model, inputs)[0])


@pytest.mark.parametrize("bug", [AssertionError, AttributeError, TypeError])
def test_a_bug_in_a_rule_is_not_blamed_on_the_model(bug, monkeypatch, tmp_path):
    def broken(*arguments):
        raise bug("in a rule")

    monkeypatch.setitem(down(20).rules, "Gelu", broken)
    with pytest.raises(converter.ConversionError, match="a bug in convert") as caught:
        converter.convert(parse(20, "(float[2] x) => (float[2] y) { y = Gelu(x) }"), tmp_path / "m.onnx", opset=19)
    assert caught.value.exit_status == 1 and isinstance(caught.value.__cause__, bug)
