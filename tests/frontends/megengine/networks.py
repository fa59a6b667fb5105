"""Small networks, each with many operators. This runs in MegEngine's own Python; see `record.py`."""

# ruff: noqa: B008 - a default is an example input, made once

from functools import partial

import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine import quantization as Q
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.quantization.quantize import quantize, quantize_qat

CASES = {}


def floats(*shape):
    return np.random.randn(*shape).astype("float32")


def integers(low, high, *shape):
    return np.random.randint(low, high, shape).astype("int32")


class Network(M.Module):
    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)
        for name, tensor in self.named_tensors():
            if "observer" not in name:
                values = 0.4 * floats(*tensor.shape)
                tensor[...] = np.abs(values) + 0.5 if name.endswith("running_var") else values
        self.eval()


def case(*forms, **layers):
    """Registers `forward` as a network; its defaults make the example inputs, and `layers` its layers."""

    def register(forward):
        inputs, forward.__defaults__ = forward.__defaults__, None
        kind = type(forward.__name__, (Network,), {"forward": forward})
        CASES[forward.__name__] = (lambda: kind(**{name: make() for name, make in layers.items()}), inputs, forms)

    return register


def mode(name, *operands):
    return apply(builtin.Elemwise(name), *operands)[0]


np.random.seed(0)
EVERY = ("tm", "kept", "default", "v1")


@case(*EVERY)
def elementwise(self, x=floats(2, 6), y=floats(6), i=integers(-40, 40, 2, 6), j=integers(1, 5, 6)):
    unit, positive = F.tanh(x), F.abs(x) + 0.1
    unary = (F.ceil, F.floor, F.cos, F.sin, F.tan, F.atan, F.exp, F.expm1, F.sinh, F.cosh, F.asinh, F.sign, F.square)
    activations = (F.nn.relu6, F.nn.hsigmoid, F.nn.hswish, F.nn.silu, F.nn.gelu, F.nn.softplus, F.nn.logsigmoid)
    binary = (F.maximum, F.minimum, F.atan2, F.logaddexp, F.floor_div, F.mod, F.nn.prelu, F.greater, F.not_equal)
    return [
        *(function(x * 3) for function in (*unary, *activations)),
        *(function(unit) for function in (F.acos, F.asin, F.atanh, F.log1p)),
        *(function(x, y) for function in binary),
        *(F.log(positive), F.sqrt(positive), F.acosh(positive + 1), positive**y, 2**x, F.round(i / 2)),
        *(F.clip(x, -0.5, 0.7), F.clip(x, y, 0.2), F.clip(x, upper=0.1), F.nn.leaky_relu(x, 0.2)),
        *(i // j, i % j, i // -j, i % -j, i << j, i >> j, i + 0.5, i / j, i * x, 7 - i, abs(i), i >= j, F.relu(i)),
        *((x > 0) & (y < 0), (x > 0) | (y <= 0), (x > 0) ^ ~(y > 0), F.where(x > 0, x, i), F.isnan(F.log(x))),
        *(F.isinf(x / (i * 0)), x.astype("int32"), x.astype("float16") * 2, (x > 0) * 3),
    ]


@case("tm", "kept")
def operator_modes(self, x=floats(2, 8), y=floats(8)):
    unit = F.tanh(x * 2) * 0.9999
    return [
        *(mode(name, x) for name in ("ERF", "ERFC", "FAST_TANH")),
        *(mode("ERFINV", unit), mode("ERFINV", unit * 1e-4), mode("ERFCINV", unit + 1), mode("ERFCINV", F.exp(x - 20))),
        *(mode(name, x, y) for name in ("SWITCH_GT0", "LT", "FUSE_ADD_TANH", "FUSE_ADD_SIGMOID", "FUSE_ADD_H_SWISH")),
        *(mode(name, x, y, unit) for name in ("COND_LEQ_MOV", "COND_LT_MOV")),
        mode("FUSE_MUL_ADD4", x, unit, x, x),
    ]


@case(*EVERY)
def reductions(self, x=floats(2, 3, 4), ties=integers(0, 3, 2, 9)):
    return [
        *(x.sum(), x.mean(1), x.max((0, 2)), x.min(-1, True), x.prod(0), F.var(x, 1), F.std(x), ties.mean(1)),
        *((x > 0).sum(1), F.norm(x, 1, 2), F.norm(x, axis=1), F.normalize(x, axis=1), F.logsumexp(x, 1)),
        *(F.softmax(x), F.softmax(x, [1, 2]), F.logsoftmax(x, 2), F.cumsum(x, 1), F.argmax(x), F.argmin(x, 1, True)),
        *(F.argmax(ties, 1), F.argsort(ties), *F.sort(ties, descending=True), *F.topk(ties, 4)),
        *(*F.topk(ties, 3, descending=False), *F.topk(x[0], 2, kth_only=True), *F.topk(x.flatten(), 5)),
        *(x.astype("float16").mean(1), ties.astype("uint8").max(0)),
    ]


@case(*EVERY)
def shapes(self, x=floats(2, 4, 3, 5)):
    n, c = x.shape[0], x.shape[1]
    return [
        *(x.reshape(n, c // 2, -1), F.flatten(x, 1, 2), x.transpose(0, 2, 3, 1), x[0, 0].T, F.swapaxes(x, 1, 3)),
        *(F.squeeze(F.expand_dims(x, (0, 3)), 3), F.broadcast_to(x[:, :1], x.shape), F.stack([x, x * 2], -1)),
        *(*F.split(x, 2, 3), *F.split(x, [1, 3], 1), F.repeat(x, 2, 1), F.tile(x, (2, 1, 1, 2)), F.roll(x, -2, 3)),
        *(F.roll(x, 7), F.nn.pixel_shuffle(x, 2), F.nn.pad(x, ((0, 0), (1, 0), (2, 1), (0, 2)), "reflect")),
        *(F.nn.pad(x, ((0, 1), (1, 0)), constant_value=2.0), F.nn.pad(x, ((0, 0), (0, 0), (1, 2)), "edge")),
        *(F.zeros_like(x) + F.ones((n, 1, 1, 1)), F.full((n, 2), 3), F.arange(n), F.arange(1, 3, 0.3) * n),
        *(
            F.linspace(-1, 1, c),
            F.eye(n, 3, device="xpux"),
            F.diag(x[0, 0], 1),
            F.diag(x[0, 0, 0], -2),
            F.concat([x, x + 1], -2),
        ),
        *(F.stack([x.max(), x.min()]), mge.Tensor(x) * np.float32(2), F.broadcast_to(x[:, :1], (None, 2, None, None))),
        *F.meshgrid(x[0, 0, 0], x[:, 0, 0, 0]),
    ]


@case(*EVERY)
def indexing(self, x=floats(3, 4, 5), i=integers(-3, 3, 2), j=integers(0, 4, 3, 4)):
    boxed, stepped, picked, masked = x * 1, x * 2, x * 3, x * 4
    boxed[1, 1:3] = 7.0
    stepped[:, ::2, ::-2] += x[:, :2, :3]
    picked[mge.Tensor([0, 2]), :, mge.Tensor([1, -1])] = x[0, :, 0]
    masked[x > 0] = x[x > 0] * 5
    return [
        *(x[1], x[..., None, -1], x[::-1, 3:0:-2], x[:, 1:100], x[i], x[:, i, i], x[i, :, i], x[1, :, i], x[i, 1:3]),
        *(x[[0, 2]], x[:, j], x[x > 0], *F.cond_take(x < 0, x), x[:, : x.shape[0]], x[0, 1, 2], x[i[0]]),
        *(boxed, stepped, picked, masked, F.gather(x[..., 0], 1, j), F.nn.one_hot(j, 4), F.indexing_one_hot(x, j, 2)),
        F.scatter(x[0] * 5, 0, mge.Tensor([[1, 0], [3, 2]]), x[1, :2, :2]),
    ]


@case(
    *EVERY,
    dilated=lambda: M.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    fused=lambda: M.ConvBnRelu2d(4, 2, 3, padding=1, padding_mode="replicate"),
    up=lambda: M.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    grouped_up=lambda: M.ConvTranspose2d(4, 6, 2, 2, groups=2),
    line=lambda: M.Conv1d(4, 2, 3, 2, 1),
    volume=lambda: M.Conv3d(1, 2, 2, (1, 2, 1), 1),
    volume_up=lambda: M.ConvTranspose3d(1, 2, 2, 2),
    dense=lambda: M.LinearRelu(6, 3),
)
def convolutions(self, x=floats(2, 4, 5, 6)):
    volume = F.expand_dims(x[:, :2, :3], 1) * 2
    return [
        *(self.dilated(x), self.fused(x), self.up(x), self.grouped_up(x[:, :, :2] * 2), self.line(x[:, :, 0] * 2)),
        *(self.volume(volume), self.volume_up(volume), self.dense(x), F.matmul(x, x, transpose_a=True)),
        *(F.conv2d(x, x[:, :, :2, :3] * 2), x @ x[0, 0, 0], F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (3, 2), 1, 1)),
        *(F.avg_pool2d(x, 3, 2, 1, "average"), F.adaptive_avg_pool2d(x, (2, 4)), F.adaptive_max_pool2d(x, 3)),
        F.sliding_window(x[:, :1], (2, 3), 1, 2, (2, 1)),
    ]


@case(
    "tm",
    "kept",
    "v1",
    batch=lambda: M.BatchNorm2d(4),
    frozen=lambda: M.BatchNorm2d(4, freeze=True, affine=False),
    layer=lambda: M.LayerNorm((3, 5)),
    plain_layer=lambda: M.LayerNorm(5, affine=False),
    group=lambda: M.GroupNorm(2, 4),
    instance=lambda: M.InstanceNorm(4),
    general=lambda: M.GeneralNorm((4, 3), (1, 2)),
    local=lambda: M.LocalResponseNorm(3, 1.5, 0.2, 0.6),
)
def normalizations(self, x=floats(2, 4, 3, 5)):
    return [
        *(self.batch(x), self.frozen(x), self.layer(x), self.plain_layer(x), self.group(x)),
        *(self.instance(x), self.general(x), self.local(x)),
    ]


@case(*EVERY)
def resizing(self, x=floats(2, 2, 4, 5), bend=floats(2, 3, 3), points=3 * floats(2, 3, 4, 2)):
    matrix = F.eye(3, device="xpux") + bend * mge.Tensor([[0.2, 0.2, 2.0], [0.2, 0.2, 2.0], [0.01, 0.01, 0.0]])
    picture = x.transpose(0, 2, 3, 1) * 2
    borders = ("replicate", "constant", "reflect", "reflect_101")
    return [
        *(F.nn.interpolate(x, (7, 3), mode=name) for name in ("nearest", "bilinear", "bicubic")),
        *(F.nn.interpolate(x, scale_factor=1.5, mode="nearest"), F.nn.interpolate(x, (6, 7), align_corners=True)),
        *(
            F.nn.interpolate(x[:, 0], 8, mode="linear"),
            F.nn.interpolate(F.expand_dims(x, 1), (3, 3, 6), mode="trilinear"),
        ),
        *(F.vision.warp_perspective(x, matrix, (3, 6), border_mode=name, border_val=0.5) for name in borders),
        F.vision.warp_perspective(x, matrix, (3, 3), mge.Tensor([1, 1])),
        F.vision.warp_perspective(picture, matrix, (3, 4), format="NHWC"),
        *(
            F.vision.warp_affine(picture, matrix[:, :2] * 1.1, (3, 4), interp_mode=name)
            for name in ("linear", "nearest")
        ),
        F.vision.warp_affine(x, matrix[:, :2] * 1.1, (3, 4), format="NCHW"),
        *(F.vision.remap(x, points, "constant", 1.0), F.vision.remap(x, points, interp_mode="nearest")),
    ]


@case("tm", "kept", "v1", deformable=lambda: M.DeformableConv2d(2, 2, 2))
def detection(self, x=floats(2, 2, 4, 5), corners=np.abs(floats(6, 4)), scores=floats(6), bend=floats(2, 12, 3, 4)):
    boxes = F.concat([corners[:, :2] * 2 - 1, corners[:, :2] * 2 + corners[:, 2:] + 2], 1)
    rois = F.concat([F.expand_dims(scores > 0, 1).astype("float32"), boxes], 1)
    return [
        *(F.vision.roi_align(x, rois, 2), F.vision.roi_align(x, rois, (2, 3), "max", 0.8, (1, 2), aligned=False)),
        F.vision.roi_pooling(x, rois, (2, 3), scale=0.7),
        *(F.vision.nms(boxes, scores, 0.3, 6), self.deformable(x, bend[:, :8], bend[:, 8:])),
    ]


@case(
    "tm",
    "kept",
    "v1",
    lstm=lambda: M.LSTM(3, 2, 2, batch_first=True, bidirectional=True),
    unbiased=lambda: M.LSTM(3, 3, bias=False),
    rnn=lambda: M.RNN(3, 2, 2, bidirectional=True),
    cell=lambda: M.LSTMCell(3, 2),
    plain_cell=lambda: M.RNNCell(3, 2, nonlinearity="relu"),
)
def recurrent(self, x=floats(4, 2, 3)):
    y, (h, c) = self.lstm(x)
    given, _ = self.unbiased(x, (x[:1], x[1:2]))
    return [y, h, c, given, *self.rnn(x), *self.cell(x[0]), self.plain_cell(x[1])]


@case("tm", untracked=lambda: M.BatchNorm2d(4, track_running_stats=False), synced=lambda: M.SyncBatchNorm(4))
def undumpable(self, x=floats(2, 4, 3, 5)):
    return [self.untracked(x), self.synced(x[:, :, 0])]


RESIDUAL = {
    "stem": lambda: M.ConvBnRelu2d(3, 8, 3, padding=1),
    "depthwise": lambda: M.ConvRelu2d(8, 8, 3, padding=1, groups=8),
    "widen": lambda: M.ConvBn2d(8, 16, 1),
    "grouped": lambda: M.Conv2d(16, 16, 1, groups=2),
    "head": lambda: M.Linear(16, 3),
}


@case("nchw44", "nchw88", "tested", "unnamed", **RESIDUAL)
def packed(self, x=floats(1, 3, 6, 6)):
    y = self.stem(x)
    y = self.widen(F.max_pool2d(y + self.depthwise(y), 2))
    y = self.grouped(F.nn.interpolate(y * F.sigmoid(y), scale_factor=2))
    return [F.concat([y, y * 2], 1), self.head(y.mean((2, 3)))]


@case(
    "inner",
    "tm",
    first=lambda: M.Sequential(M.Conv2d(3, 4, 3, padding=1), M.BatchNorm2d(4), M.ReLU()),
    second=lambda: M.Conv2d(4, 8, 3, 2),
    head=lambda: M.Linear(8, 5),
)
def layers(self, data=floats(1, 3, 8, 8)):
    y = F.tanh(self.second(F.max_pool2d(self.first(data), 2)))
    return [F.softmax(self.head(F.flatten(F.adaptive_avg_pool2d(y, 1), 1)), 1)]


class Quantizable(Network):
    def __init__(self):
        ends = {
            "enter": M.QuantStub(),
            "leave": M.DequantStub(),
            "add": M.Elemwise("fuse_add_relu"),
            "join": M.Concat(),
        }
        super().__init__(
            **ends, **{name: make() for name, make in RESIDUAL.items()}, up=M.ConvTranspose2d(8, 4, 2, 2, bias=False)
        )

    def forward(self, x):
        y = self.stem(self.enter(x))
        y = F.max_pool2d(self.add(y, self.depthwise(y)), 2)
        z = self.grouped(self.join([self.widen(y), self.widen(y)], 2))
        pooled = F.avg_pool2d(z, 2)
        scores, resized = self.head(F.flatten(pooled[:, :, :1, :1], 1)), F.nn.interpolate(y, scale_factor=2)
        return [self.leave(part) for part in (z, pooled, scores, self.up(y), resized)]


def calibrated(finish):
    network = quantize_qat(Quantizable(), qconfig=Q.min_max_fakequant_qconfig)
    Q.enable_observer(network)
    network(mge.Tensor(1.1 * IMAGE))
    network.eval()
    network = finish(network)
    network.eval()
    return network


class Coarse(Network):
    """Four bits. With a step of 1, the inputs are ties."""

    def __init__(self):
        super().__init__(enter=M.QuantStub(), first=M.ConvRelu2d(2, 3, 1), second=M.Conv2d(3, 3, 1))

    def forward(self, x):
        y = self.enter(x)
        return [y, self.second(self.first(y))]


def coarse(dtype, mode):
    quantizers = (partial(Q.FakeQuantize, dtype=kind) for kind in ("qint4", dtype))
    observers = partial(Q.MinMaxObserver, dtype="qint4"), partial(Q.MinMaxObserver, dtype=dtype, mode=mode)
    network = quantize_qat(Coarse(), qconfig=Q.QConfig(*observers, *quantizers))
    Q.enable_observer(network)
    network(mge.Tensor(HALVES))
    # As observed, a step is a simple fraction of the one before, and a convolution's last bit would decide the ties.
    for observer, factor in ((network.first.act_observer, 1.0317), (network.second.act_observer, 1.0713)):
        observer.min_val *= factor
        observer.max_val *= factor
    network.eval()
    return network


IMAGE = floats(1, 3, 8, 8)
HALVES = np.resize(np.arange(-7.5, 8, 0.5, dtype="float32"), (1, 2, 8, 8))
CASES["four_bits"] = (partial(coarse, "qint4", Q.QuantMode.SYMMERTIC), (HALVES,), ("tm", "default"))
CASES["four_unsigned_bits"] = (partial(coarse, "quint4", Q.QuantMode.ASYMMERTIC), (HALVES,), ("tm5",))
CASES["qat"] = (lambda: calibrated(lambda network: network), (IMAGE,), ("tm", "default"))
CASES["qat_tqt"] = (
    lambda: calibrated(lambda network: Q.reset_qconfig(network, Q.tqt_qconfig)),
    (IMAGE,),
    ("tm", "kept"),
)
CASES["int8"] = (lambda: calibrated(quantize), (IMAGE,), ("tm", "default", "v1", "nchw44", "nchw44_dot"))


class Writer(Network):
    def __init__(self):
        super().__init__(drop=M.Dropout(), copy=M.Identity())

    def forward(self, added, assigned, dropped, copied, scattered):
        added += 1
        assigned[0] = 0
        dropped, copied = self.drop(dropped), self.copy(copied)
        dropped *= 2
        copied *= 2
        return added + assigned + dropped + copied + F.scatter(scattered, 0, mge.Tensor([[1, 0]]), added[:1, :2])


@case("tm", writer=Writer)
def writes(self, x=floats(2, 3)):
    arguments = [x * factor for factor in range(1, 6)]
    return [self.writer(*arguments), *(-argument for argument in arguments)]


@case("tm", cache=lambda: mge.Tensor(np.zeros((4, 3), "float32")))
def stateful(self, x=floats(3), position=integers(0, 4, 1)):
    cache = self.cache
    cache[position] = x
    return [cache.sum(0)]
