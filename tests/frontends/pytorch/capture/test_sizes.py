"""Dynamic sizes and values, used as Python numbers."""

import functools
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from converter.ir import symbols
from converter_frontends.pytorch.capture.algebra import Algebra
from tests.frontends.pytorch.modules import check, numbers


@functools.cache
def ramp(length):
    return torch.arange(length)


def as_numbers(x):
    height, width = int(x.shape[1]), len(x[0, 0])
    scale = 12 / float(max(height, width, 5))
    resized = F.interpolate(x[None], size=(round(height * scale) + 1, math.ceil(width * scale)), mode="bilinear")
    return (
        resized / math.sqrt(width) + np.log(height) + math.log2(x.shape[1:].numel()),
        F.avg_pool2d(x, x.shape[1:]),
        torch.linspace(0, 1, steps=width) * ramp(width),
        torch.tensor([[height, width], [2, x.size(0)]]),
        torch.FloatTensor(height, 2).fill_(np.prod(x.shape)),
        x[x.size(0) - 1, -min(height, 3) :, width // 2],
        x.as_strided((height, width), x.stride()[1:]),
    )


@pytest.mark.parametrize("sample", [(2, 4, 6), (1, 1, 1)])
def test_sizes_stay_dynamic(sample):
    code, others = as_numbers.__code__, [(numbers(3, 7, 5),), (numbers(1, 1, 2),)]
    check(as_numbers, (numbers(*sample),), *others, shapes=["batch,height,width"])
    assert as_numbers.__code__ is code


def test_values_stay_dynamic():
    def from_values(x):
        low, high = x.aminmax()
        first, second = x[0, :2].tolist()
        return torch.arange(int(high * 3) + 9) * float(low), x * first + second, max(low, -high), x.new_tensor([low, 1])

    check(from_values, (numbers(2, 3),), (numbers(4, 3) * 2,), shapes=["rows,3"])


def test_a_dict_may_cache_by_size():
    class Cached(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.masks = {}

        def forward(self, x):
            if x.size(1) not in self.masks:
                self.masks[x.size(1)] = torch.ones(x.size(1), x.size(1)).tril()
            return x @ self.masks[x.size(1)]

    check(lambda x, layer: layer(x), (numbers(2, 3),), (numbers(1, 5),), shapes=["rows,length"], layer=Cached())


def test_proofs_hold_at_every_small_size():
    generator, algebra = random.Random(0), Algebra()
    sizes = [algebra.named("a"), algebra.named("b"), 1, 3]
    formulas = [symbols.add, symbols.subtract, algebra.minimum, algebra.maximum]
    points = [{"a": a, "b": b} for a in range(7) for b in range(7)]
    for _ in range(120):
        left, right, divisor = *generator.sample(sizes, 2), generator.choice((2, 3))
        quotient = algebra.floor_divide(left, divisor)
        made = generator.choice(formulas)(symbols.multiply(quotient, generator.choice((1, divisor))), right)
        if any(algebra.value(size, points[0]) is None for size in (quotient, made)):
            continue
        assert all(algebra.value(quotient, at) == algebra.value(left, at) // divisor for at in points)
        for relation, holds in (("ge", lambda n: n >= 0), ("eq", lambda n: n == 0)):
            proven = algebra.compare(relation, made)
            assert proven is None or {holds(algebra.value(made, at)) for at in points} == {proven}
        sizes[4:] = [*sizes[4:][-3:], made]


def test_the_first_and_last_chunk_need_no_check():
    runs = [(numbers(2, length),) for length in (8, 9, 1)]
    assert check(lambda x: (x.chunk(4, 1)[0], x.chunk(4, 1)[-1]), *runs, shapes=["2,length"]).checks == []


def test_windows_and_diagonals_of_dynamic_size():
    def pooled(x):
        tall = x[0].clone().fill_diagonal_(3, wrap=True)
        return F.avg_pool2d(x, x.size(2)), F.max_pool2d(x, (2, x.size(2) // 2)), tall

    check(pooled, (numbers(2, 4, 4),), (numbers(2, 11, 5),), shapes=["2,height,width"])
