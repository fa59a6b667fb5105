"""Upgrades the `layers` entries of Caffe's V0 and V1 formats to the current `layer` form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from converter.errors import Refusal

from .settings import every, one
from .text import Message, Word

# In the order of the V1 enum. Most older names differ from these only in case and underscores.
_V1_TYPES = (
    "None", "Accuracy", "BNLL", "Concat", "Convolution", "Data", "Dropout", "EuclideanLoss", "Flatten", "HDF5Data",
    "HDF5Output", "Im2col", "ImageData", "InfogainLoss", "InnerProduct", "LRN", "MultinomialLogisticLoss", "Pooling",
    "ReLU", "Sigmoid", "Softmax", "SoftmaxWithLoss", "Split", "TanH", "WindowData", "Eltwise", "Power",
    "SigmoidCrossEntropyLoss", "HingeLoss", "MemoryData", "ArgMax", "Threshold", "DummyData", "Slice", "MVN", "AbsVal",
    "Silence", "ContrastiveLoss", "Exp", "Deconvolution",
)  # fmt: skip
_TYPES = {name.lower(): name for name in _V1_TYPES} | {
    "softmaxloss": "SoftmaxWithLoss", "conv": "Convolution", "pool": "Pooling", "images": "ImageData",
}  # fmt: skip
_V0_BLOCKS = {"InnerProduct": "inner_product_param"}
_V0_SETTINGS = {"biasterm": "bias_term", "kernelsize": "kernel_size"}
_V0_LAYER_FIELDS = ("name", "type", "blobs", "blobs_lr", "weight_decay")


def upgraded(old_layers: Sequence[Message]) -> list[Message]:
    """Upgrade the layers. A V0 `padding` layer is folded into its readers, and stays in the list with no tops."""
    layers = []
    paddings: dict[str, Message] = {}
    for old in old_layers:
        layer = Message(_from_v0(old) if "layer" in old else _from_v1(old))
        layer.line, layer.span = old.line, old.span
        bottoms, tops = every(layer, "bottom", str), every(layer, "top", str)
        if padding := next((paddings[name] for name in bottoms if name in paddings), None):
            _fold_padding(padding, layer)
        for top in tops:
            paddings.pop(top, None)
        if layer.get("type") == ["padding"]:
            paddings.update(dict.fromkeys(tops, Message(layer)))
            layer["top"], layer["bottom"] = [], []
        layers.append(layer)
    return layers


def _type(old: Any) -> Any:
    if isinstance(old, int) and 0 <= old < len(_V1_TYPES):
        return _V1_TYPES[old]
    return _TYPES.get(old.lower().replace("_", ""), str(old)) if isinstance(old, str) else old


def _from_v1(old: Message) -> dict[str, list[Any]]:
    layer = {name: values for name, values in old.items() if name not in ("blobs_lr", "weight_decay")}
    modes = layer.pop("blob_share_mode", [])
    layer["type"] = [_type(kind) for kind in old.get("type", ())]
    layer["param"] = [
        Message(name=[name], share_mode=modes[index : index + 1] or [Word("STRICT")])
        for index, name in enumerate(every(old, "param", str))
    ]
    return layer


def _from_v0(old: Message) -> dict[str, list[Any]]:
    flat = one(old, "layer", Message, Message())
    kind = _type(one(flat, "type", str, ""))
    settings = Message({_V0_SETTINGS.get(name, name): flat[name] for name in flat if name not in _V0_LAYER_FIELDS})
    layer = {name: values for name, values in old.items() if name != "layer"}
    layer |= {name: flat[name] for name in ("name", "blobs") if name in flat}
    return layer | {"type": [kind], _V0_BLOCKS.get(kind, f"{kind.lower()}_param"): [settings]}


def _fold_padding(padding: Message, reader: Message) -> None:
    kind = one(reader, "type", str, "")
    block = one(reader, f"{kind.lower()}_param", Message, Message())
    if kind not in ("Convolution", "Pooling") or len(reader["bottom"]) != 1:
        raise Refusal(f"the {kind} at line {reader.line} reads a padding layer, which only conv and pool may do")
    block["pad"] = one(padding, "padding_param", Message, Message()).get("pad", [0])
    reader["bottom"] = padding.get("bottom", [])
