import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

from converter import convert
from converter.errors import UnsupportedModelError
from tests.frontends.pytorch.modules import Function, check, numbers
from tests.versions import needs

EXPORTS_LOOPS = needs("torch", "2.14", "exporting these loops")


def flow(x, layer):
    chosen = torch.cond(x.sum() > 0, lambda t: layer(t), lambda t: t.cos(), (x,))
    steps, halved = torch.while_loop(lambda n, t: t.abs().max() > 1, lambda n, t: (n + 1, t / 2), (torch.tensor(0), x))
    last, history = scan(lambda total, row: (total * 0.5 + row, total - row), torch.zeros(3), x)
    return chosen, steps, halved, last, history


@pytest.mark.parametrize("saved", [False, pytest.param(True, marks=EXPORTS_LOOPS)])
def test_cond_while_loop_and_scan(saved):
    runs = (numbers(2, 3).abs() * 9,), (-numbers(5, 3).abs() / 9,)
    check(flow, *runs, shapes=["rows,3"], saved=saved, layer=nn.Linear(3, 3))


@pytest.mark.parametrize("saved", [False, pytest.param(True, marks=EXPORTS_LOOPS)])
def test_map(saved):
    def by_row(x, y, shift):
        return map_rows(lambda rows, shift: (rows[0] * rows[1] + shift, rows[0].max()), (x, y), shift)

    runs = [(numbers(rows, 3), numbers(rows, 1), numbers(3)) for rows in (2, 5, 1)]
    check(by_row, *runs, shapes=["rows,3", "rows,1"], saved=saved)


def test_sizes_that_depend_on_data():
    def select(x):
        kept = x[x[:, 0] > 0]
        count = (x[:, 1] > 0).sum().item()
        return kept.reshape(kept.size(0), 1, 3), torch.arange(kept.size(0)), torch.ones(count, 2), x[:count]

    check(select, (numbers(6, 3),), (-numbers(4, 3).abs(),), shapes=["rows,3"])


def test_exported_autocast_is_refused_only_where_it_takes_effect(tmp_path):
    def product(enabled):
        def multiply(x):
            with torch.autocast("cpu", enabled=enabled):
                return (x @ x).float()

        return multiply

    check(product(False), (numbers(2, 2),), saved=True)
    for strict in (False, True):
        program = torch.export.export(Function(product(True)), (numbers(2, 2),), strict=strict)
        with pytest.raises(UnsupportedModelError, match="autocast"):
            convert(program, tmp_path / "m.onnx", verify=False)
