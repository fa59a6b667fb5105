"""Gives a checkpoint's tensors the names and shapes that the model has today, by transformers' own rules."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import core_model_loading
from transformers.conversion_mapping import get_model_conversion_mapping

from converter.errors import UnreadableModelError
from converter.ir.weights import Array, Weight, computed

from ...pytorch.live import tensors
from .integers import Integers, QuantizedMatrix, are_alike

# The tensors that one of transformers' weight converters takes: each one's key, the pattern it matched, and its data.
Operands = list[tuple[str, str, Weight]]
# Weights are written by several threads. In a forked process, PyTorch fails if two of them start to use it at once.
_ONE_AT_A_TIME = threading.Lock()


class Naming:
    def __init__(self, model: Any, rules: Sequence[Any] | None = None) -> None:
        """`rules` replace the model's own renamings and converters."""
        self.model, self.own = model, model.state_dict(keep_vars=True)
        rules = get_model_conversion_mapping(model) if rules is None else rules
        self._renamings = [rule for rule in rules if isinstance(rule, core_model_loading.WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, core_model_loading.WeightConverter)]

    def name_of(self, key: str) -> tuple[str, str | None]:
        """The model's name for a saved tensor, and the pattern of the converter that splits or joins it, if any."""
        name, pattern = core_model_loading.rename_source_key(
            key, self._renamings, self._converters, self.model.base_model_prefix, self.own
        )
        return (key, None) if name not in self.own and key in self.own else (name, pattern)

    def renamed(self, saved: Mapping[str, Weight], *, tie: bool = True) -> dict[str, Weight]:
        """The checkpoint as transformers would load it: with current names, split or joined, and tied."""
        weights: dict[str, Weight] = {}
        groups: dict[str, Operands] = {}
        for key in sorted(saved, key=core_model_loading.dot_natural_key):
            name, pattern = self.name_of(key)
            if pattern is None or name not in self.own:
                weights[name] = saved[key]
            else:
                groups.setdefault(name, []).append((key, pattern, saved[key]))
        by_pattern = {pattern: converter for converter in self._converters for pattern in converter.source_patterns}
        for name, operands in groups.items():
            converter = by_pattern[operands[0][1]]
            weights |= _converted_lazily(self.model, converter, name, operands)
            if _stacks_experts(converter) and are_alike([weight for *_, weight in operands]):
                weights[name] = QuantizedMatrix(weights[name], _stacked_integers(self.model, converter, name, operands))
        for keys in self.tied_groups() if tie else ():  # a checkpoint stores a tied tensor under only one name
            if held := [weights[key] for key in keys if key in weights]:
                weights |= {key: held[0] for key in keys if key not in weights}
        return weights

    def tied_groups(self) -> list[list[str]]:
        """The names of each tensor that has several."""
        groups: dict[int, list[str]] = {}
        for key in self.own:
            groups.setdefault(id(self.own[self.model.all_tied_weights_keys.get(key, key)]), []).append(key)
        return [keys for keys in groups.values() if len(keys) > 1]

    def layer_of(self, name: str) -> Any:
        return self.model.get_submodule(name.rpartition(".")[0])


def fitted(saved: Mapping[str, Weight], own: Mapping[str, Any]) -> dict[str, Weight]:
    """The saved weights that the model has a place for, in the model's types. Tied ones stay one object."""
    weights, cast = {}, functools.cache(Weight.cast)
    for key in filter(own.__contains__, saved):
        if (dims := list(saved[key].dims)) != (wanted := list(own[key].shape)):
            raise UnreadableModelError(
                f"the weights do not fit the config: '{key}' is {dims}, and should be {wanted}",
                "check that config.json and the weights come from the same model",
            )
        weights[key] = cast(saved[key], tensors.element_type(own[key].dtype))
    return weights


def _stacks_experts(converter: Any) -> bool:
    """Whether it only stacks the experts' matrices, and perhaps joins the rows of several stacks."""
    steps = [(type(step), getattr(step, "dim", None)) for step in converter.operations]
    stacking, joining = (core_model_loading.MergeModulelist, 0), (core_model_loading.Concatenate, 1)
    return steps in ([stacking], [stacking, joining])


def _stacked_integers(model: Any, converter: Any, name: str, operands: Sequence[tuple[str, str, Any]]) -> Integers:
    def stacked(field: str) -> Any:
        parts = [(key, pattern, getattr(matrix.integers, field)) for key, pattern, matrix in operands]
        return parts[0][2] and _converted_lazily(model, converter, name, parts)[name]

    first: Integers = operands[0][2].integers
    return first._replace(**{field: stacked(field) for field in ("levels", "zeros", "scales", "offsets")})


def _converted_lazily(model: Any, converter: Any, name: str, operands: Operands) -> dict[str, Weight]:
    """Weights that a converter computes lazily. It runs now without data, to get names and shapes."""

    def convert(sources: Sequence[Any]) -> dict[str, Any]:
        fresh = copy.deepcopy(converter)
        for (key, pattern, _), tensor in zip(operands, sources, strict=True):
            fresh.add_tensor(name, key, pattern, tensor)
        results = fresh.convert(name, model=model, config=model.config)
        return {key: x[0] if isinstance(x, list) else x for key, x in results.items()}

    def result(key: str, *arrays: Array) -> Array:
        with _ONE_AT_A_TIME:
            return tensors.to_array(convert([tensors.to_tensor(array) for array in arrays])[key])

    weights = [weight for *_, weight in operands]
    blanks = [torch.empty(weight.dims, dtype=tensors.argument(weight.dtype), device="meta") for weight in weights]
    return {
        key: computed(tensors.element_type(x.dtype), x.shape, functools.partial(result, key), *weights)
        for key, x in convert(blanks).items()
    }
