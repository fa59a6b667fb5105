"""All passes together, on seeded random graphs."""

import numpy as np
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st

from converter.formats.onnx_writer import to_proto
from converter.ir.builder import Builder
from tests.converter.passes.support import optimised, optimize, read


class RandomGraph:
    """Each step adds a few nodes to a value, mostly a recent one. Sizes repeat, so that a wrong axis still fits."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.b = Builder(self.pick([11, 13, 18, 21, 23]))
        self.values = [self.b.input("x", ir.DataType.FLOAT, [self.pick([1, 3, "N"]), 3, self.pick([3, 1, "H"]), 3])]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def weight(self, *dims):
        return self.rng.uniform(0.5, 1.5, dims).astype(np.float32)

    def axis(self, x):
        return int(self.rng.integers(-self.b.rank(x), self.b.rank(x)))

    def alike(self, x):
        return self.pick([other for other in self.values if self.b.dims(other) == self.b.dims(x)])

    def model(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")] + [self.add_transpose] * 4
        for _ in range(self.rng.integers(4, 20)):
            x = self.values[-min(self.rng.geometric(0.75), len(self.values))]
            y = self.pick(steps)(self.b, x)
            if y is not None and 2 <= self.b.rank(y) <= 5:
                self.values.append(y)
        return self.b.finish({"y0": self.values[-1], "y1": self.pick(self.values)})

    def add_transpose(self, b, x):
        usual = self.pick([[0, 2, 3, 1], [0, 3, 1, 2], None]) if b.rank(x) == 4 else None
        return b.Transpose(x, perm=usual or self.rng.permutation(b.rank(x)))

    def add_unary(self, b, x):
        return b.node(self.pick(["Relu", "Neg", "Identity", "Tanh", "Abs"]), [x])[0]

    def add_constant(self, b, x):
        dims = [self.pick([1, size]) if isinstance(size, int) else 1 for size in b.dims(x)]
        other = self.pick([1, self.weight(), self.weight(*dims[self.axis(x) :])])
        return b.node(self.pick(["Add", "Sub", "Mul", "Div"]), [x, other])[0]

    def add_binary(self, b, x):
        return b.node(self.pick(["Add", "Mul", "Max"]), [x, self.alike(x)])[0]

    def add_broadcast(self, b, x):
        small = b.ReduceMax(self.alike(x), axes=[0], keepdims=self.pick([0, 1]))
        return b.Add(x, self.pick([small, b.Expand(small, b.Shape(x))]))

    def add_softmax(self, b, x):
        return b.Softmax(x, axis=self.axis(x))

    def add_reduction(self, b, x):
        axes = sorted({self.axis(x) % b.rank(x) for _ in range(2)})
        return b.node(self.pick(["ReduceMean", "ReduceSum"]), [x], {"axes": axes, "keepdims": self.pick([0, 1])})[0]

    def add_concat(self, b, x):
        return b.Concat(x, self.alike(x), axis=self.axis(x))

    def add_slice(self, b, x):
        start, end, step = self.pick([(0, 2, 1), (-2, 2**62, 1), (0, 2**62, 1), (-1, -(2**62), -1), (0, 9, 2)])
        return b.Slice(x, [start], [end], [self.axis(x)], [step])

    def add_pad(self, b, x):
        pads = self.rng.integers(0, 2, (2, b.rank(x)))
        pads[:, :2] *= self.pick([0, 0, 1])
        return b.Pad(x, pads.reshape(-1))

    def add_unit_axis(self, b, x):
        ones = [axis for axis, size in enumerate(b.dims(x)) if size == 1]
        return b.Squeeze(x, axes=[self.pick(ones)]) if ones else b.Unsqueeze(x, axes=[self.axis(x)])

    def add_reshape(self, b, x):
        first, second, *rest = b.shape(x)
        return b.Reshape(x, self.pick([[0, -1], [first * second, *rest], [second, first, *rest], [first, 1, -1]]))

    def add_regrouping(self, b, x):
        y, axis = self.add_transpose(b, x), self.axis(x) % b.rank(x)
        sizes = b.shape(y)
        if isinstance(sizes[axis], int) and sizes[axis] % 3 == 0:
            sizes[axis : axis + 1] = [3, sizes[axis] // 3]
        elif axis:
            sizes[axis - 1 : axis + 1] = [sizes[axis - 1] * sizes[axis]]
        return self.add_transpose(b, b.Reshape(y, sizes))

    def add_flat_dense(self, b, x):
        *leading, features = b.shape(x)
        if not isinstance(features, int):
            return None
        rows = b.Gemm(b.Reshape(x, [-1, features]), self.weight(3, features) / features, self.weight(3), transB=1)
        return b.Reshape(rows, [*self.pick([leading, leading[::-1], [-1, 1]]), 3])

    def add_conv(self, b, x):
        if b.rank(x) > 2 and isinstance(channels := b.dims(x)[1], int):
            return b.Conv(x, self.weight(3, channels, *[1] * (b.rank(x) - 2)), self.pick([None, self.weight(3)]))
        return None

    def add_batch_norm(self, b, x):
        channels = b.dims(x)[1]
        return b.BatchNormalization(x, *self.weight(4, channels)) if isinstance(channels, int) else None

    def add_dense(self, b, x):
        features = b.dims(x)[-1]
        return b.MatMul(x, self.weight(features, 3) / features) if isinstance(features, int) else None


SEEDS = st.integers(0, 2**32)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(SEEDS)
def test_answers_stay_and_transposes_do_not_multiply(seed):
    model = RandomGraph(seed).model()
    before = sum(node.op_type == "Transpose" for node in model.graph)
    assert optimised(model, tolerance=1e-3).split().count("Transpose") <= before


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(SEEDS)
def test_the_result_is_the_same_after_a_round_trip(seed):
    def outline(model):
        optimize(model)
        numbers = {}
        return [
            (
                node.op_type,
                str(sorted(node.attributes.items())),
                [numbers.setdefault(x, len(numbers)) for x in node.inputs],
            )
            for node in model.graph
        ]

    direct = RandomGraph(seed).model()
    stored = read(to_proto(direct))
    assert outline(direct) == outline(stored)
