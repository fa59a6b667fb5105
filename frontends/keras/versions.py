"""The releases of Keras 3 that changed what a saved model computes. We follow the release that saved the model."""

from __future__ import annotations

from .model import Layer, Version

LISTS_KEEP_MASKS = (3, 4)  # layers that take a list pass a mask on, and merge layers skip masked steps
HEADS_STRIP_MASKS = (3, 8)  # MultiHeadAttention removes the masks of its inputs
SOFTMAX_ZEROES_MASKED = (3, 10)
ATTENTION_ZEROES_MASKED = (3, 16)
TIME_DROPS_MASKS = (3, 16)  # recurrent layers and TimeDistributed no longer pass a mask on
# From this release on, a `training=True` saved with a call takes effect. Earlier, `training=False` overrode it, and
# preprocessing layers were always saved with `True`.
SAVED_TRAINING_COUNTS = (3, 16)

_MASK_CHANGES = (
    LISTS_KEEP_MASKS,
    HEADS_STRIP_MASKS,
    SOFTMAX_ZEROES_MASKED,
    ATTENTION_ZEROES_MASKED,
    TIME_DROPS_MASKS,
)


def changes_affecting(model: Layer) -> list[Version]:
    """The releases that may have changed this model's results."""
    layers = list(model.walk())
    calls = [call for layer in layers if layer.graph for call in layer.graph.calls.values()]
    is_masked = any(layer.kind == "Masking" or layer.settings.get("mask_zero") for layer in layers)
    is_training = any(call.kwargs.get("training") for call in calls)
    return [*(_MASK_CHANGES if is_masked else ()), *([SAVED_TRAINING_COUNTS] if is_training else ())]
