"""The model's own tests of its sizes. A graph keeps one side of each, and capture takes no size to be 1."""

from __future__ import annotations

import numpy as np
import torch

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.samples.sizes import at_sizes
from frontends.pytorch import replay
from frontends.pytorch.graph.input_sizes import Interface
from frontends.pytorch.graph.nodes import Export
from frontends.pytorch.program import Eager

_ROUNDING = 1e-4


def settle_branches(export: Export, interface: Interface, inputs: Arrays, eager: Eager) -> None:
    """Tries the other side of each test that a size of 1 turns. Most only save work, and give the same answers.

    Where the model does not run there, or gives other shapes, that is stated. Other numbers are refused.
    """
    for condition, location in interface.branches:
        choices = [*([name] for name in sorted(condition.names)), condition.names, interface.sampled]
        ones = (interface.sampled | dict.fromkeys(names, 1) for names in choices)
        turning = [sizes for sizes in ones if not condition.holds(sizes)]
        sizes = next(filter(interface.admits, turning), None)
        if sizes is None:
            if condition.excludes() or turning:
                interface.stated.append(condition)
            continue
        small = at_sizes(inputs, interface.shapes, sizes)
        wanted, found = _answers(eager, small), _answers(lambda given: replay.replay(export, given)[0], small)
        if wanted is None or (found is not None and [y.shape for y in found] != [y.shape for y in wanted]):
            interface.stated.append(condition)
        elif found is None or not all(map(_agree, found, wanted)):
            name = min(name for name in condition.names if sizes[name] == 1)
            raise UnsupportedModelError(
                f"the model gives other answers where '{name}' is 1, by a branch in Python ({location}), "
                "and a graph would keep only one side",
                f"write the branch with torch.cond, or a number in place of {name} in --input-shape",
            )


def _answers(run: Eager, inputs: Arrays) -> list[Array] | None:
    with torch.random.fork_rng(devices=[]):  # so that both runs draw the same numbers
        try:
            return replay.as_arrays(run(inputs))
        except Exception:  # the model's own code may raise anything
            return None


def _agree(found: Array, wanted: Array) -> bool:
    found, wanted = found.astype(complex), wanted.astype(complex)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return bool(np.allclose(found, wanted, rtol=0, atol=_ROUNDING * largest, equal_nan=True))
