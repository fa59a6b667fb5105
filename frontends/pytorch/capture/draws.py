"""The random numbers that a call draws from PyTorch's generators."""

from __future__ import annotations

import pickle
import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from . import frames

Key = tuple[str, int]  # the line that draws, and how many such calls it made before


def python_generators() -> tuple[Any, ...]:
    """The state of Python's and NumPy's generators, whose draws cannot be recorded."""
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


class Draws:
    def __init__(self, constant: frozenset[Key], earlier: Mapping[Key, Any]) -> None:
        """The `constant` draws give the same numbers in each call. The `earlier` ones are repeated here."""
        self.constant, self._earlier = constant, earlier
        self.states: dict[Key, Any] = {}  # of the generator, before each draw
        self._counts: Counter[str] = Counter()

    def run(self, compute: Callable[[], Any], generator: Any) -> tuple[Any, Key | None]:
        """Run an operator that may draw. Returns its result, and a key if it did."""
        generator, line = generator or torch.default_generator, frames.location()
        key, state = (line, self._counts[line]), generator.get_state()
        self._counts[line] += 1
        repeats = key in self._earlier and not state.equal(self._earlier[key])
        if repeats:
            generator.set_state(self._earlier[key])
        result = compute()
        if repeats:
            generator.manual_seed(hash(state.numpy().tobytes()) % 2**31)  # or the next draw would look seeded
        elif state.equal(generator.get_state()):
            return result, None
        self.states[key] = state
        return result, key

    def saved(self) -> Callable[[], None]:
        """A function that undoes the draws from now on."""
        states, counts, state = dict(self.states), self._counts.copy(), torch.default_generator.get_state()

        def restore() -> None:
            self.states, self._counts = dict(states), counts.copy()
            torch.default_generator.set_state(state)

        return restore

    def same_in(self, later: Draws) -> frozenset[Key]:
        """The draws whose numbers the next call uses again: it seeds its generator alike, or it kept them."""
        return frozenset(key for key, state in self.states.items() if state.equal(later.states.get(key, state)))
