"""Divides the weights that a file lists for a quantization-aware wrapper between it and the layer inside.

In both formats the wrapper's list has weights of that layer, then its count of training steps, then its ranges.
"""

from __future__ import annotations

from collections.abc import Sequence

from converter.ir.weights import Weight

from ..common.checks import expect
from .model import Layer


def divide_weights(wrapper: Layer, listed: Sequence[Weight], *, has_own_list: bool) -> None:
    """A `.keras` file also gives the inner layer its own list, which is already bound, and which lacks its kernel."""
    inner = expect(wrapper.settings["layer"], Layer, "a wrapped layer")
    step = [weight.dtype.is_integer() for weight in listed].index(True)
    before, wrapper.weights = list(listed[:step]), list(listed[step + 1 :])
    if not expect(wrapper.settings["quantize_config"], Layer, "a quantize_config").settings.get("weight_attrs"):
        inner.weights = inner.weights if has_own_list else before
    elif has_own_list:
        inner.weights = [*before[-1:], *inner.weights]
    else:  # the first version of the wrapper lists the kernel after the bias
        inner.weights = sorted(before, key=lambda weight: len(weight.dims) == 1)
