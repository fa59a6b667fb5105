"""Exports the programs below with JAX, and saves their StableHLO and JAX's answers in `recorded.npz`.

    python tests/frontends/tensorflow/stablehlo/record.py

The tests then need neither JAX nor TensorFlow.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps this machine's paths out of the modules
generator = np.random.default_rng(0)
SIZES = [{"b": 2, "n": 6}, {"b": 3, "n": 9}]
PROGRAMS = {}


def normal(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def whole(*shape):
    return generator.integers(-9, 10, shape, np.int32)


def special(*shape):
    return generator.choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, 1, -2.5, 3e9]), shape)


def program(*inputs, platforms=("cpu",)):
    """Each input is a function that makes arrays, and a shape. It is exported with fixed and with symbolic sizes."""
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, inputs, platforms))


W, V, DEPTHWISE = normal(3, 2, 4, 6), normal(6, 5), normal(3, 3, 1, 4)
NHWC = ("NHWC", "HWIO", "NHWC")


@program((normal, "b,n"), (normal, "n"))
def arithmetic(x, y):
    names = "abs ceil floor round sin cos tan tanh exp expm1 sign negative square arctan sinh arcsinh cosh cbrt"
    return [
        *(getattr(jnp, name)(x) for name in names.split()),
        *(f(jnp.abs(x) + 0.1) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, lambda z: z**y)),
        *(f(x, y) for f in (jnp.arctan2, jnp.remainder, jnp.minimum, jnp.logaddexp, jnp.floor_divide)),
        *(f(x) for f in (jax.nn.sigmoid, jax.nn.gelu, jax.nn.elu, jax.nn.softmax, jax.nn.relu6, lax.erf, lax.erfc)),
        jax.nn.gelu(x, approximate=False),
        lax.round(jnp.round(x * 2) / 2),
        lax.clamp(-0.5, x, 0.5),
        (x.astype(jnp.bfloat16) * jnp.bfloat16([2.0])).astype(jnp.float32),
    ]


@program((whole, "b,n"), (whole, "n"), (special, "b,n"))
def integers_and_bits(i, j, x):
    shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    return [
        *(f(i, jnp.broadcast_to(j, i.shape)) for f in (lax.div, lax.rem, *shifts)),
        *(i // 4, i % 4, i & j, i | j, i ^ j, ~i, (i > 0) ^ (j > 0), (i > 0) < (j > 0)),
        *(lax.population_count(i), lax.clz(i), x.astype(jnp.int32), x.astype(jnp.uint8), x.astype(bool)),
        jnp.isfinite(x),
        lax.bitcast_convert_type(i * 123456789, jnp.float32),
    ]


@program((whole, "2"))
def random_numbers(seeds):
    key = jax.random.key(seeds[0])
    return [jax.random.bits(key, (5,)), jax.random.uniform(key, (5,)), jax.random.normal(key, (5,))]


@program((normal, "b,n,4"))
def rearranging(x):
    return [
        *(x.reshape(-1, 2), x.transpose(2, 0, 1), x[:, ::-1], x[:, 1:, ::2], jnp.tile(x, (1, 2, 1))),
        jnp.concatenate([x, x * 2], 1),
        lax.pad(x, 7.0, [(0, 1, 0), (-1, 2, 1), (1, -2, 2)]),
        jnp.arange(x.shape[1]) * x.shape[0],
        jnp.zeros_like(x) + 1,
        lax.broadcast_in_dim(x[0], (x.shape[1], 3, 4), (0, 2)),
        jnp.tril(x),
    ]


@program((normal, "b,n,4"), (whole, "b,3"))
def gathering(x, i):
    return [
        *(x[:, i], x[i[:, 0], :, i[:, 1]], jnp.take(x, i, axis=2), jnp.take_along_axis(x[..., 0], i, 1)),
        jnp.asarray(V)[i],
        jax.vmap(lambda row, at: lax.dynamic_slice(row, (at[0], at[1]), (1, 2)))(x, i),
        lax.dynamic_slice(x[0, :, :], (i[0, 0], 1), (1, 2)),
        lax.dynamic_slice_in_dim(x, i[0, 1], 2, 2),
        lax.dynamic_update_slice(x, x[:, :1, :2] * 3, (0, i[0, 0], i[0, 1])),
    ]


@program((normal, "b,n,4"), (whole, "b,3"))
def scattering(x, i):
    ids = i[0] % 3
    return [
        *(x.at[:, i[0]].add(1.5), x.at[ids, 0, ids].multiply(2.0), x.at[:, :, ids].max(0.2), x.at[0, 1:].set(9.0)),
        *(x.at[:, ids].subtract(1.0), x.at[:, ids].apply(jnp.sin), (x > 0).at[:, ids].set(True)),
        jax.vmap(lambda row, at: row.at[at].min(-0.5))(x, i),
        jax.ops.segment_sum(x[0, :1].T, jnp.int32([2, 0, 2, 7]), 3),
    ]


@program((normal, "b,n,6"))
def products(x):
    counts = (x * 9).astype(jnp.int8)
    return [
        *(x @ V, jnp.einsum("bnk,bmk->bnm", x, x), jnp.einsum("bnk,bnk->k", x, x), jnp.tensordot(x[0], V, 0)),
        lax.dot_general(counts, counts, (((2,), (2,)), ((0,), (0,))), preferred_element_type=jnp.int32),
    ]


@program((normal, "b,n,7,4"))
def convolutions(x):
    def convolve(filters, strides, padding, images=x, **settings):
        return lax.conv_general_dilated(images, filters, strides, padding, dimension_numbers=NHWC, **settings)

    return [
        convolve(W, (2, 2), "SAME"),
        convolve(W, (1, 2), [(-1, 3), (2, 0)], rhs_dilation=(1, 2)),
        convolve(DEPTHWISE, (1, 1), "SAME", feature_group_count=4),
        convolve(W, (2, 1), [(1, 1), (0, 0)], lhs_dilation=(2, 3)),
        convolve(W, (1, 1), [(3, 0), (1, 1)], lhs_dilation=(2, 1)),
        convolve(W, (1, 1), "SAME", jnp.concatenate([x, -x]), batch_group_count=2),
        lax.conv_transpose(x, W, (2, 2), "SAME"),
    ]


@program((normal, "b,n,7,4"))
def windows(x):
    return [
        lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 1), (1, 1, 2, 1), [(0, 0), (0, 0), (3, 1), (0, 0)]),
        lax.reduce_window(x, jnp.inf, lax.min, (1, 1, 2, 2), (1,) * 4, "VALID", (1, 1, 2, 1), (1, 1, 3, 1)),
        lax.reduce_window(x, 1.0, lax.mul, (1, 2, 2, 1), (1, 1, 3, 1), "SAME"),
    ]


@program((normal, "b,n"), platforms=("tpu", "cpu"))
def two_platforms(x):
    return [lax.platform_dependent(x, cpu=jnp.sin, tpu=jnp.cos)]


@program((normal, "b,n"), platforms=("tpu",))
def running_totals(x):
    """For a TPU, these are windows as long as their axis."""
    return [jnp.cumsum(x, 1), lax.cumsum(x, 1, reverse=True), lax.cummax(x, 0), jnp.cumprod(x, 1)]


@program((normal, "b,n"), (special, "b,n"))
def reductions(x, odd):
    return [
        *(x.sum(), x.mean(1), x.prod(0), x.max(1), x.var(0), (x > 0).any(1), (x > -1).all(0), x.min(1, initial=-0.3)),
        *(odd.argmax(1), odd.argmin(0), x.argmax(1), (x > 0).argmax(1), odd.max(1)),
        lax.reduce((x * 99).astype(jnp.int32), 0, lax.bitwise_xor, (1,)),
    ]


@program((special, "b,n"), (whole, "b,n"), (normal, "b,n"))
def sorting(odd, i, x):
    return [
        *(jnp.sort(odd), jnp.argsort(odd, 0), jnp.argsort(i, descending=True), *lax.top_k(x, 3), *lax.top_k(i, 2)),
        *lax.sort([i // 5, x], num_keys=2),
    ]


@program((normal, "n,b,6"))
def control_flow(x):
    def step(hidden, row):
        hidden = jnp.tanh(row @ V + hidden)
        return hidden, hidden * 2

    return [
        *lax.scan(step, jnp.zeros((x.shape[1], 5)), x),
        lax.while_loop(lambda y: jnp.abs(y).sum() > 1, lambda y: y / 2, x),
        *(lax.cond(x.sum() * sign > 0, jnp.sin, jnp.cos, x) for sign in (1, -1)),
        lax.switch((x[0, 0, 0] * 3).astype(int), [jnp.sin, jnp.cos, jnp.abs], x),
    ]


@program((normal, "b,8"))
def fourier(x):
    spectrum = jnp.fft.rfft(x) * np.complex64([1j, 2, 3 - 1j, 4, 5])
    return [jnp.abs(spectrum), jnp.fft.irfft(spectrum), jnp.fft.fft(x)[:, 1:4].conj().sum(1).imag]


@program((normal, "b,8,7,4"))
def cnn(x):
    x = jax.nn.relu(lax.conv_general_dilated(x, W, (1, 1), "SAME", dimension_numbers=NHWC) + V[:, 0])
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = lax.conv_general_dilated(x, np.tile(V[None, None], (2, 2, 1, 1)), (1, 1), "SAME", dimension_numbers=NHWC)
    return [jax.nn.softmax(x.mean((1, 2)))]


@program((normal, "3,3"))
def unsupported(x):
    return [jnp.linalg.eigvalsh(x)]


def record():
    arrays = {}
    for name, (function, inputs, platforms) in PROGRAMS.items():
        runs = [
            [make(*(sizes.get(size) or int(size) for size in shape.split(","))) for make, shape in inputs]
            for sizes in SIZES
        ]
        scope = jax.export.SymbolicScope(["n >= 4"] if any("n" in shape for _, shape in inputs) else [])
        symbolic = [jax.export.symbolic_shape(shape, scope=scope) for _, shape in inputs]
        for form, shapes in (("fixed", [x.shape for x in runs[0]]), ("dynamic", symbolic)):
            specs = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, runs[0], strict=True)]
            exported = jax.export.export(jax.jit(function), platforms=platforms)(*specs)
            arrays[f"{name}/{form}"] = np.frombuffer(exported.mlir_module_serialized, np.uint8)
        arrays[f"{name}/platforms"] = np.char.upper(platforms)
        for index, run in enumerate(runs):
            arrays |= {f"{name}/{index}/in/{at}": x for at, x in enumerate(run)}
            arrays |= {f"{name}/{index}/out/{at}": y for at, y in enumerate(jax.jit(function)(*run))}
    np.savez_compressed(Path(__file__).with_name("recorded.npz"), **arrays)


if __name__ == "__main__":
    record()
