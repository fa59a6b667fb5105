"""Writes in place, and through views."""

import pytest
import torch

from converter import convert
from converter.errors import UnsupportedModelError
from converter_frontends.pytorch.graph import aliasing
from tests.frontends.pytorch.modules import Function, check, numbers

VIEWS = [
    lambda y: y[1:, ::2],
    lambda y: y[:, -1],
    lambda y: y[:, 3:1],
    lambda y: y[:, -3:-1, 1:],
    lambda y: y.permute(2, 0, 1)[1],
    lambda y: y.mT[:, 0],
    lambda y: y.diagonal(1, 1, 2),
    lambda y: y.unbind(1)[2],
    lambda y: y.split([1, 5], 2)[1],
    lambda y: y.narrow(2, -3, 2),
    lambda y: y.unfold(2, 2, 3),
    lambda y: y.movedim(0, 2)[0],
    lambda y: y.tensor_split(2, 1)[1],
    lambda y: torch.einsum("bii->bi", y[:, :, :4]),
    lambda y: y.reshape(-1, 24)[:, 2:9],
    lambda y: y.contiguous().float().detach(),
    # These copy, so that the write must not reach the base.
    lambda y: y.transpose(1, 2).reshape(-1, 24),
    lambda y: y[:, :, :3].flatten(1),
    lambda y: y.mT.contiguous(),
    lambda y: y.to(torch.float32, copy=True),
    lambda y: y.double(),
]


def through_each_view(x):
    results = []
    for take in VIEWS:
        base = x * 2
        view, sibling = take(base), base[:, 1]
        view.add_(10)
        seen = sibling + 0
        base.mul_(3)
        results += [seen, base, view]
    return results


@pytest.mark.parametrize("saved", [False, True])
def test_a_write_reaches_the_base_and_its_other_views(saved):
    check(through_each_view, (numbers(3, 4, 6),), saved=saved)


def test_writes_on_dynamic_sizes():
    def write(x):
        y = x.clone()
        y[:, 1:, ::2] += x[:, :-1, 1::2]
        y[:, -1] = 0.5
        y[:, y.size(1) // 2].neg_()
        y.flatten(1)[:, 3:5] = x[:, 0, :2]
        return y

    check(write, (numbers(2, 5, 4),), (numbers(1, 3, 4),), shapes=["batch,rows,4"])


def test_other_ways_to_write():
    def write(x):
        shaped = x.clone()
        row = shaped[0]
        shaped.t_().unsqueeze_(0)[0, 1].zero_()
        into = torch.zeros(2, 4)
        torch.add(x[0], x[1], out=into[1])
        flags = x > 0
        flags[0] |= x[1] > 0
        counts = (x * 5).int()
        counts[:, 0].pow_(2).copy_(counts[:, 0] + x[:, 1])
        pairs = torch.view_as_complex(x.reshape(3, 2, 2).clone())
        pairs.imag[0] += 1
        torch.view_as_real(pairs)[1].mul_(2)
        with torch.no_grad():
            x[2].relu_()
        return shaped, row, into, flags, counts, pairs, x

    check(write, (numbers(3, 4),), saved=True)


class Counter(torch.nn.Module):
    def __init__(self, used):
        super().__init__()
        self.used = used
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        y = x + self.calls if self.used else x + 1
        self.calls += 1
        return y


def test_a_buffer_is_state_only_where_the_outputs_depend_on_it(tmp_path):
    program = torch.export.export(Counter(used=True), (numbers(2),), strict=False)
    with pytest.raises(UnsupportedModelError, match="changes 'calls'"):
        convert(program, tmp_path / "m.onnx")
    assert convert(Counter(used=True), tmp_path / "m.onnx", sample=(numbers(2),)).inputs[-1].name == "calls"
    module = Counter(used=False)
    assert convert(module, tmp_path / "m.onnx", sample=(numbers(2),)).verification.status == "passed"
    assert module.calls == 0


@torch.library.custom_op("test_writes::halve", mutates_args=["x"])
def halve(x: torch.Tensor) -> None:
    x.mul_(0.5)


def test_a_custom_operator_that_only_writes_is_not_dropped(tmp_path):
    def write(x):
        y = x + 1
        halve(y[0])
        return y

    with pytest.raises(UnsupportedModelError, match="halve"):
        convert(Function(write), tmp_path / "m.onnx", sample=(numbers(2, 2),), verify=False)


def test_every_view_operator_of_aten_is_known():
    views = {
        schema.name.replace("::", ".")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
        and any(y.alias_info and not y.alias_info.is_write for y in schema.returns)
        and torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
    }
    not_for_dense_tensors = ("indices", "values", "coalesce", "nested", "sparse", "dual", "primal", "_test", "autocast")
    known = aliasing.VIEWS | aliasing.RESHAPES_IF_POSSIBLE | aliasing.SAME_IF_POSSIBLE
    assert [name for name in views - known if not any(word in name for word in not_for_dense_tensors)] == []
