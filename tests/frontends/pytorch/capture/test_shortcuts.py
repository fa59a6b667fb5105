"""The shortcuts of capture change nothing but its time."""

import torch
from torch import nn
from torch.fx.experimental import proxy_tensor

from frontends.pytorch.capture import shortcuts
from frontends.pytorch.capture.export import capture
from frontends.pytorch.graph.input_sizes import interface_of
from frontends.pytorch.live.calls import Call, Method
from tests.frontends.pytorch.modules import Function, check, numbers


def layers(x, y, layer):
    for _ in range(3):
        x = layer(x + y).transpose(0, 1).contiguous().transpose(0, 1).float()
        x[:, 1:].mul_(2)
        x = x * torch.tensor(2.0) + x[x > 0].sum() + (x > 0) * 1 + (x > 0) * 1.0
        y = (y * 2).unsqueeze_(0)[0]
    return x


def test_the_graph_is_the_same_from_fewer_traced_calls(monkeypatch):
    method = Method(Function(layers, layer=nn.Linear(3, 3)), None)
    call = Call(method, method.bind((numbers(2, 3), numbers(2, 3)), {}))
    shapes = dict.fromkeys(call.sample, ("rows", 3))
    trace, traced = proxy_tensor.proxy_call, []
    monkeypatch.setattr(proxy_tensor, "proxy_call", lambda *arguments: traced.append(None) or trace(*arguments))

    def captured():
        traced.clear()
        export = capture(call, call.sample, shapes)
        graph = export.graph
        places = {name: place for place, name in enumerate(graph.declared)}  # names are numbered with those of sizes
        nodes = [
            (x.operator, x.module, [*map(places.get, x.reads())]) for x in graph.nodes if places.keys() & x.outputs
        ]
        return (
            nodes,
            [(x.dtype, x.layout) for x in graph.declared.values()],
            interface_of(export, shapes).constraints,
        ), len(traced)

    short, few = captured()
    monkeypatch.setattr(shortcuts, "RELEASE", "none")
    full, many = captured()
    assert short == full
    assert few < many * 0.7


def test_results_that_are_alike_share_no_memory():
    def chosen(x):
        return torch.cond(x.sum() > 0, lambda a, b: a + b, lambda a, b: a - b, (x.sin(), x.cos().sin()))

    check(chosen, (numbers(2, 3),), (-numbers(2, 3),), shapes=["rows,3"])
