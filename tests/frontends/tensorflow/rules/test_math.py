"""Arithmetic, reductions, matrices, signals and quantization, against TensorFlow."""

import itertools

import numpy as np
import pytest

from converter import convert
from tests.support import operators, run_onnx

tf = pytest.importorskip("tensorflow")
ops = tf.raw_ops


def test_functions_of_floats(agrees, normal):
    unary = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan Log Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"  # noqa: E501
    binary = "Add AddV2 ApproximateEqual Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul MulNoNan NotEqual RealDiv SquaredDifference Sub TruncateMod Xdivy Xlog1py Xlogy"  # noqa: E501

    def model(x, y):
        results = {name: getattr(ops, name)(x=x) for name in unary.split()}
        results |= {name: getattr(ops, name)(x=x, y=y) for name in binary.split()}
        results |= {
            name: getattr(ops, name)(features=x * 4)
            for name in ("Elu", "Relu", "Relu6", "Selu", "Softplus", "Softsign", "LeakyRelu")
        }
        results |= {name: getattr(ops, name)(gradients=y, features=x * 4) for name in ("ReluGrad", "Relu6Grad")}
        return results | {
            "pow": tf.abs(x) ** y,
            "gelu": tf.nn.gelu(x),
            "tail": tf.math.log(tf.math.erfc(tf.abs(x) + 5)),
            "clip": ops.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25),
            "sum": tf.add_n([x, y, x]),
            "tanh gradient": ops.TanhGrad(y=x, dy=y),
            "select": ops.Select(condition=x[:, 0] > 0, x=x, y=y),
            "select flags": tf.where(x > 0, y > 0, ~(x > -1) | (y < 1) & (y > 0)),
        }

    special = np.float32([[0, 0.5, 1.5, -2.5], [0, 0, 2, -1]])
    agrees(model, (special, special[::-1].copy()), (normal(5, 3), normal(5, 3)))


def test_only_gelu_gives_up_the_tail_of_erfc(agrees):
    x = np.float32([-8, -5, 0, 2])
    assert operators(agrees(lambda x: {"y": tf.nn.gelu(x)}, x)) == ["Gelu"]
    agrees(lambda x: {"y": tf.math.log(0.5 * tf.math.erfc(-x * 0.5**0.5))}, x)
    agrees(lambda x: {"gelu": tf.nn.gelu(x), "atan": tf.atan(x)}, x.astype(np.float64), tolerance=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_totals_of_narrow_integers_wrap(agrees, dtype):
    functions = {"sum": tf.reduce_sum, "max": tf.reduce_max, "running": tf.cumsum, "relu": tf.nn.relu}
    agrees(lambda x: {name: f(x) for name, f in functions.items()}, np.array([30_000, -7, 30_000, 200]).astype(dtype))


def test_an_empty_selection_has_no_mean_and_no_running_product(agrees, normal):
    def model(x):
        return {"mean": tf.reduce_mean(x[x > 0]), "product": tf.math.cumprod(x[x > 0], exclusive=True)}

    agrees(model, normal(9), -np.abs(normal(9)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8, np.int8])
def test_functions_of_integers(agrees, dtype):
    names = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift FloorDiv FloorMod TruncateDiv Maximum Mul Sub"
    x, y = np.array([-128, -7, 7, 0, 100, 127]).astype(dtype), np.array([3, 2, -2, 5, 70, 1]).astype(dtype)
    agrees(
        lambda x, y: {name: getattr(ops, name)(x=x, y=y) for name in names.split()} | {"not": ops.Invert(x=x)}, (x, y)
    )


def test_the_bits_of_floats(agrees, normal):
    edges = [0.0, -0.0, 1, 8, -0.125, np.inf, -np.inf, 2.0**-126, 2.0**100, np.finfo(np.float32).max]
    agrees(
        lambda x: {
            "single": tf.bitcast(x, tf.int32),
            "unsigned": tf.bitcast(x, tf.uint32),
            "half": tf.bitcast(tf.cast(x, tf.float16), tf.int16),
        },
        np.concatenate([np.float32(edges), normal(50) * 1e-3, normal(50) * 1e9]),
    )


def test_reductions(agrees, normal):
    def model(x):
        whole, results = tf.cast(x * 9, tf.int32), {}
        for axes, keep in [([], False), ([0, -1], True), (1, False), ([0, 1, 2], False)]:
            for name, given in [
                *((name, x) for name in ("Sum", "Prod", "Max", "Min", "Mean", "EuclideanNorm")),
                ("Mean", whole),
                ("Any", x > 1),
                ("All", x < 1),
            ]:
                axis = tf.constant(axes, tf.int32)
                results[f"{name} {given.dtype.name} {axes}"] = getattr(ops, name)(
                    input=given, axis=axis, keep_dims=keep
                )
        for name, exclusive, reverse in itertools.product(
            ("Cumsum", "Cumprod", "CumulativeLogsumexp"), (False, True), (False, True)
        ):
            results[f"{name} {exclusive} {reverse}"] = getattr(ops, name)(
                x=x, axis=1, exclusive=exclusive, reverse=reverse
            )
        return results | {
            "l2": tf.nn.l2_loss(x),
            "of nothing": tf.reduce_all(x[:, :0] > 0, 1),
            "argmax": tf.argmax(whole // 9, 1, tf.int32),
            "argmin": tf.argmin(x > 0, -1),
        }

    agrees(model, normal(2, 3, 4), normal(1, 5, 2))


def test_order_and_search(agrees, normal):
    def model(x):
        whole = tf.cast(x * 2, tf.int32)
        found = [
            *tf.math.top_k(whole, 3),
            tf.argsort(x),
            *tf.unique_with_counts(whole[0]),
            *ops.UniqueV2(x=whole[:, :1] // 9, axis=[0]),
            *ops.ListDiff(x=whole[0], y=whole[1, :2]),
            *(ops.NthElement(input=x, n=1, reverse=reverse) for reverse in (False, True)),
            *(tf.searchsorted(tf.sort(whole), whole, side) for side in ("left", "right")),
            tf.math.in_top_k(whole[:, 0], tf.round(x), 3),
            ops.Bucketize(input=whole, boundaries=[-1, 0, 1.5]),
        ]
        return {str(index): y for index, y in enumerate(found)}

    agrees(model, normal(6, 7), normal(9, 4))


def test_products(agrees, normal):
    weights = normal(4, 2, 3)

    def model(x):
        results = {
            f"{a} {c}": tf.matmul(x[0] if a else tf.transpose(x[0]), tf.transpose(x[0]) if c else x[0], a, c)
            for a in (False, True)
            for c in (False, True)
        }
        for equation, *operands in [
            ("abc,cde->abde", x, weights),
            ("abc,adc->bad", x, x),
            ("...c,...c->...", x, x[0, :1]),
            ("abc,dce->b", x, tf.transpose(weights, [1, 0, 2])),
            ("abc,d->dcab", x, weights[0, 0]),
            ("ii->i", weights[:2, :, 0]),
            ("a...->...a", x),
        ]:
            results[equation] = tf.einsum(equation, *operands)
        square = tf.matmul(x, x, adjoint_a=True) + np.eye(4, dtype=np.float32)
        return results | {"det": tf.linalg.det(square), "cross": tf.linalg.cross(x[..., :3], x[..., 1:])}

    agrees(model, normal(2, 3, 4), normal(1, 5, 4))


def test_diagonals(agrees, normal):
    def model(x):
        results = {f"band {band}": tf.linalg.band_part(x, *band) for band in [(0, -1), (-1, 0), (1, 2)]}
        for k, align in [
            (0, "RIGHT_LEFT"),
            (1, "LEFT_RIGHT"),
            ((-1, 2), "RIGHT_LEFT"),
            ((-2, 1), "LEFT_RIGHT"),
            ((-2, -1), "RIGHT_RIGHT"),
        ]:
            part = results[f"part {k}"] = tf.linalg.diag_part(x, k=k, padding_value=7, align=align)
            results[f"set {k}"] = tf.linalg.set_diag(x, part * 2, k=k, align=align)
            results[f"make {k}"] = tf.linalg.diag(part, k=k, padding_value=5, align=align)
        results["wide"] = tf.linalg.diag(x[0, 0], k=-1, num_cols=9)
        results["v2"] = ops.MatrixDiagPartV2(input=x, k=[-2, 2], padding_value=0.0)
        results["v1"] = ops.MatrixSetDiag(input=ops.MatrixDiag(diagonal=x) + 1, diagonal=x)
        return results | {"tensor": (full := ops.Diag(diagonal=x[0])), "tensor part": ops.DiagPart(input=full + 1)}

    agrees(model, normal(2, 3, 4))
    agrees(model, normal(1, 5, 3))
    agrees(lambda x: {"y": tf.linalg.set_diag(x, tf.linalg.diag_part(-x, k=1), k=1)}, normal(3, 4), normal(5, 3))


def test_signals(agrees, normal):
    def model(x):
        z, signal = tf.complex(x, x[:1] * 2), tf.signal
        spectrum = signal.rfft2d(x, [4, 6])
        return {
            "rfft": signal.rfft(x, [7]),
            "irfft": signal.irfft(z, [6]),
            "odd irfft": signal.irfft(z, [5]),
            "rfft2d": spectrum,
            "irfft2d": signal.irfft2d(spectrum * tf.math.conj(spectrum), [4, 6]),
            "fft": signal.fft(z),
            "ifft2d": signal.ifft2d(z / (z + (1 + 2j))),
            "fft3d": signal.fft3d(tf.exp(z) - tf.cast(x, tf.complex64)),
            "polar": tf.abs(z) + tf.math.angle(z),
            "moved": tf.concat(tf.unstack(tf.transpose(z[:1, :2]), 2, 1), 0),
            "product": tf.matmul(z[0], z[0], transpose_b=True),
            "stft": signal.stft(tf.reshape(x, [-1]), 8, 3),
        }

    agrees(model, normal(2, 4, 8), normal(1, 5, 9))


def test_fake_quantization(agrees, normal):
    def model(x):
        quantization, results = tf.quantization, {}
        for bits, narrow in [(8, False), (3, True)]:
            settings = {"num_bits": bits, "narrow_range": narrow}
            for low, high in [(-1.1, 0.93), (0.2, 1.0), (-2.0, -0.5)]:
                results[f"args {bits} {low}"] = quantization.fake_quant_with_min_max_args(x, low, high, **settings)
            results[f"unset {bits}"] = quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0, **settings)
            results[f"channels {bits}"] = quantization.fake_quant_with_min_max_vars_per_channel(
                x, [-1, 0, -0.3], [1.3, 2, 0.4], **settings
            )
            for signed, given in itertools.product((False, True), repeat=2):
                results[f"pair {bits} {signed} {given}"] = quantization.quantize_and_dequantize_v2(
                    x, -0.7, 1.2, signed, range_given=given, **settings
                )
            results[f"axis {bits}"] = quantization.quantize_and_dequantize_v2(
                x, [-1.0] * 3, [1.0] * 3, round_mode="HALF_UP", axis=1, **settings
            )
        return results

    agrees(model, normal(20, 3), normal(7, 3))


@pytest.mark.parametrize(("dtype", "plain"), [(tf.quint8, np.uint8), (tf.qint8, np.int8)])
def test_quantized_weights(agrees, normal, dtype, plain):
    def model(x):
        levels = tf.constant(np.arange(256).astype(plain).reshape(2, -1), dtype)
        cases = [{"mode": mode} for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")] + [
            {"mode": "MIN_FIRST", "min_range": 0.7},
            {"mode": "SCALED", "narrow_range": True, "axis": 0, "min_range": [-1.3, -0.1], "max_range": [0.7, 2]},
        ]
        usual = {"input": levels, "min_range": -1.3, "max_range": 0.7}
        return {str(index): ops.Dequantize(**usual | case) + x for index, case in enumerate(cases)}

    agrees(model, normal(1))


def test_fused_recurrent_cells(agrees, normal):
    weights = {"w": normal(5, 8), "wci": normal(2), "wcf": normal(2), "wco": normal(2), "b": normal(8)}
    gru = {"w_ru": normal(5, 4), "w_c": normal(5, 2), "b_ru": normal(4), "b_c": normal(2)}

    def model(x):
        state = {"cs_prev": x[0, :, :2], "h_prev": x[1, :, :2]}
        found = [
            *ops.LSTMBlockCell(x=x[0], **state, **weights, use_peephole=True, cell_clip=0.5),
            ops.BlockLSTM(seq_len_max=3, x=x, **state, **weights).h,
            *ops.BlockLSTMV2(seq_len_max=tf.shape(x, tf.int64)[0], x=x, **state, **weights, use_peephole=True),
            *ops.GRUBlockCell(x=x[0], h_prev=state["h_prev"], **gru),
        ]
        return {str(index): y for index, y in enumerate(found)}

    agrees(model, normal(4, 2, 3), normal(3, 1, 3))


def test_random_numbers_follow_their_distributions(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None])], autograph=False)
    def model(x):
        shape, logits = tf.shape(x), tf.math.log([[0.25, 0.75]])
        draws = tf.random.uniform(shape), tf.random.normal(shape), tf.random.uniform(shape, -2, 3, tf.int32)
        return *draws, tf.random.shuffle(x), tf.random.categorical(logits, 20_000)

    convert(model, tmp_path / "m.onnx", verify=False)
    x = np.arange(20_000, dtype=np.float32)
    uniform, gaussian, whole, shuffled, classes = run_onnx(tmp_path / "m.onnx", x)
    np.testing.assert_allclose(
        [uniform.mean(), gaussian.mean(), gaussian.std(), classes.mean()], [0.5, 0, 1, 0.75], atol=0.05
    )
    assert set(whole) == {-2, -1, 0, 1, 2}
    assert sorted(shuffled) == list(x) != list(shuffled)


def test_a_signal_shorter_than_one_frame_gives_no_frames(agrees, normal):
    agrees(lambda x: {"magnitude": tf.abs(tf.signal.stft(x, 16, 4))}, normal(2, 30), normal(2, 5))
