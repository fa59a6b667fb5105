"""The releases of Keras 3 that changed what a saved model computes. A model follows the release that saved it."""

from __future__ import annotations

from frontends.keras.model import Layer, Version

LISTS_KEEP_MASKS = (3, 4)  # layers that take a list hand a mask on, and merging skips masked steps
HEADS_STRIP_MASKS = (3, 8)  # MultiHeadAttention removes those of its inputs
SOFTMAX_ZEROES_MASKED = (3, 10)
ATTENTION_ZEROES_MASKED = (3, 16)
TIME_DROPS_MASKS = (3, 16)  # recurrent layers and TimeDistributed hand none on
# Before, `training=False` overrode what a call was saved with, and preprocessing layers were saved with `True`.
SAVED_TRAINING_COUNTS = (3, 16)

_OF_MASKS = (
    LISTS_KEEP_MASKS,
    HEADS_STRIP_MASKS,
    SOFTMAX_ZEROES_MASKED,
    ATTENTION_ZEROES_MASKED,
    TIME_DROPS_MASKS,
)


def changes_affecting(model: Layer) -> list[Version]:
    """The releases before and after which Keras may give other answers for this model."""
    layers = list(model.walk())
    calls = [call for layer in layers if layer.graph for call in layer.graph.calls.values()]
    is_masked = any(layer.kind == "Masking" or layer.settings.get("mask_zero") for layer in layers)
    is_training = any(call.kwargs.get("training") for call in calls)
    return [*(_OF_MASKS if is_masked else ()), *([SAVED_TRAINING_COUNTS] if is_training else ())]
