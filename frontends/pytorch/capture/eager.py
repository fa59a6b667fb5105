"""Runs a live module in plain PyTorch, and leaves it and the process as they were."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from converter.ir.program import Arrays
from converter.system.guest import running_user_code

from ..live import tensors
from ..live.calls import Call
from .snapshot import Snapshot

SEED = 0


def run_eagerly(call: Call, runs: Sequence[Arrays], changed: Sequence[str] = ()) -> list[list[Any]]:
    """The results of consecutive calls. `changed` names the parameters that a call writes to."""
    with inference(call.model):
        held = Snapshot(call.model, largest_copy=sys.maxsize)
        written = [x for path in changed if isinstance(x := held.leaves.get(path), torch.nn.Parameter)]
        copies = [(x, x.data, x.detach().clone()) for x in written]
        torch.default_generator.manual_seed(SEED)  # as in the trace, for numbers that the model draws once and keeps
        try:
            return [[_copied(y) for y in call.forward(input_tensors(call, inputs))] for inputs in runs]
        finally:
            held.restore()
            for x, data, copy in copies:
                x.data = data.copy_(copy)


def _copied(result: Any) -> Any:
    """A result may be a buffer, which the next call changes."""
    return result.clone() if isinstance(result, torch.Tensor) else result


def input_tensors(call: Call, inputs: Arrays) -> list[Any]:
    device = next((tensor.device for tensor in call.model.parameters() if not tensor.is_meta), "cpu")
    return [tensors.to_tensor(inputs[name]).to(device) for name in call.sample]


@contextlib.contextmanager
def inference(module: Any) -> Iterator[None]:
    """Eval mode without compilers, for a while.

    The fused path of transformer layers is off: it puts zeros where the padding is.
    """
    with running_user_code(), tensors.quietly(), contextlib.ExitStack() as undo:
        modes = {part: part.training for part in module.modules()}
        undo.callback(_set_modes, module, modes)
        if any(modes.values()):
            module.eval()
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        undo.enter_context(torch.no_grad())
        undo.enter_context(torch.jit.optimized_execution(False))
        if "torch._dynamo" in sys.modules:  # otherwise nothing was compiled
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _set_modes(module: Any, modes: dict[Any, bool]) -> None:
    if modes[module]:
        module.train()  # which a module may override, to undo what its eval() did
    for part, training in modes.items():
        part.training = training
