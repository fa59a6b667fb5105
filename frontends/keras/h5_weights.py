"""Assigns weights from an `.h5` file to layers. The file has one flat list for each layer of the outermost model.

For a nested model or a wrapper, the list holds all trainable weights first, and then the non-trainable ones.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from converter.errors import UnsupportedModelError
from converter.ir.weights import Weight

from ..common.hdf5 import Contents
from .model import QUANTIZING_WRAPPERS, Layer
from .quantized_weights import divide_weights


class _Slot(NamedTuple):
    layer: Layer
    index_in_layer: int


def listed_names(contents: Contents, group: str, attribute: str) -> list[str]:
    """Read a list of names. Keras splits a long list over numbered attributes."""
    attributes = contents.groups[group]
    keys = [attribute, *(f"{attribute}{number}" for number in range(len(attributes)))]
    return [name for key in keys for name in attributes.get(key, ())]


def layers_with_weights(contents: Contents, root: str) -> list[str]:
    """The names of the layers that the file has weights for. A dropout layer's seed is not a weight."""
    return [
        name
        for name in listed_names(contents, root, "layer_names")
        if any("seed_generator" not in x for x in listed_names(contents, f"{root}/{name}".lstrip("/"), "weight_names"))
    ]


def bind_weights(model: Layer, contents: Contents, root: str) -> None:
    """`root` is the group that lists the layers."""
    for name in listed_names(contents, root, "layer_names"):
        group = f"{root}/{name}".lstrip("/")
        names = listed_names(contents, group, "weight_names")
        weights = [contents.datasets[f"{group}/{weight}"] for weight in names]
        layer = model.graph.layers.get(name) if model.graph else None
        if layer and layer.kind in QUANTIZING_WRAPPERS:
            divide_weights(layer, weights, has_own_list=False)
        elif layer and layer.parts():
            _distribute(layer, names, weights)
        elif layer:
            layer.weights = weights


def _distribute(layer: Layer, names: Sequence[str], weights: Sequence[Weight]) -> None:
    trainable, rest = _slots(layer, Counter(owner for name in names for owner in name.split("/")[-2:-1]))
    # The weights of a sublayer that is used several times are listed only once.
    keys = {slot: (slot.layer.shared_id or slot.layer, slot.index_in_layer) for slot in [*trainable, *rest]}
    positions = {key: position for position, key in enumerate(dict.fromkeys(keys.values()))}
    if len(positions) != len(weights):
        raise UnsupportedModelError(
            f"the file lists {len(weights)} weights for '{layer.name}', and the layers in it have {len(positions)}",
            "save the model as .keras, or export a SavedModel, and convert that",
        )
    for slot in sorted(keys, key=lambda slot: slot.index_in_layer):
        slot.layer.weights.append(weights[positions[keys[slot]]])


def _slots(layer: Layer, owners: Counter[str]) -> tuple[list[_Slot], list[_Slot]]:
    """The slots for the trainable weights, and for the non-trainable ones, of a layer and its sublayers."""
    trainable_count, other_count = _own_counts(layer, owners)
    own = [_Slot(layer, index) for index in range(trainable_count + other_count)]
    trainable, rest = own[:trainable_count], own[trainable_count:]
    for part in layer.parts():
        more_trainable, more_rest = _slots(part, owners)
        trainable += more_trainable
        rest += more_rest
    if layer.trainable:
        return trainable, rest
    if layer.dialect == 2:
        return [], trainable + rest
    order = {part: position for position, part in enumerate(layer.walk())}
    return [], sorted(trainable + rest, key=lambda slot: (order[slot.layer], slot.index_in_layer))


def _own_counts(layer: Layer, owners: Counter[str]) -> tuple[int, int]:
    """How many trainable weights a layer has, and how many others."""

    def count(*flags: str) -> int:
        return sum(bool(settings.get(flag)) for flag in flags)

    kind, settings = layer.kind, dict[str, Any](layer.settings)
    if layer.is_operation or (layer.parts() and kind != "SpectralNormalization"):
        return 0, 0
    if re.fullmatch(r"(Ternary)?Dense|(Depthwise)?Conv\dD(Transpose)?|LocallyConnected\dD|EinsumDense", kind):
        return 1 + count("use_bias", "bias_axes"), 0
    if re.fullmatch(r"SeparableConv\dD|(SimpleRNN|GRU|LSTM)(Cell)?|ConvLSTM\dD", kind):
        return 2 + count("use_bias"), 0
    match kind:
        case "CuDNNGRU" | "CuDNNLSTM":
            return 3, 0
        case "BatchNormalization" | "BatchNormalizationV1" | "SyncBatchNormalization":
            return count("scale", "center"), 2 + 3 * count("renorm")
        case "LayerNormalization" | "GroupNormalization":
            return 1 if settings.get("rms_scaling") else count("scale", "center"), 0
        case "MultiHeadAttention" | "GroupedQueryAttention":
            return (4 + count("use_gate")) * (1 + count("use_bias")), 0
        case "Attention" | "AdditiveAttention":
            return count("use_scale") + (settings.get("score_mode") == "concat"), 0
        case "Embedding" | "ReversibleEmbedding" | "PReLU" | "RMSNormalization" | "LayerScale":
            return 1 + (settings.get("tie_weights") is False), 0
        case "STFTSpectrogram":
            return 1 if settings["mode"] in ("real", "imag") else 2, 0
        case "Normalization":
            return 0, 3 if settings.get("mean") is None else 0
        case "SpectralNormalization":
            return 0, 1
    # Any other layer either has no weights or is custom. Count the weights that are named after it.
    return owners[layer.name], 0
