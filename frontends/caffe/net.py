"""Reads a prototxt as the net that Caffe builds for the test phase: its layers and its inputs."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converter.errors import Refusal, UnreadableModelError, UsageError
from converter.system import limits

from . import legacy
from .settings import Shape, every, one, unknown_setting
from .text import Message, parse, read_prototxt

Dims = Sequence[int]

_NET_FIELDS = (
    "name", "input", "input_shape", "input_dim", "layer", "layers", "state", "force_backward", "debug_info", "engine",
)  # fmt: skip
_LAYER_FIELDS = (
    "name", "type", "bottom", "top", "phase", "param", "blobs", "include", "exclude", "loss_weight", "propagate_down",
    "transform_param", "loss_param", "engine",
)  # fmt: skip
_DATA_LAYERS = ("Data", "ImageData", "HDF5Data", "WindowData", "AnnotatedData", "ImageSegData", "VideoData")

# The `..._param` block of each standard (BVLC) layer. As in Caffe, such a layer ignores other layers' blocks.
_BLOCKS = {
    **{kind: f"{kind.lower()}_param" for kind in (
        "AbsVal", "Accuracy", "ArgMax", "Bias", "BNLL", "Clip", "Concat", "Convolution", "Crop", "Dropout", "Eltwise",
        "ELU", "Embed", "Exp", "Flatten", "Input", "Log", "LRN", "MVN", "Parameter", "Pooling", "Power", "PReLU",
        "Python", "Reduction", "ReLU", "Reshape", "Scale", "Sigmoid", "Slice", "Softmax", "Split", "SPP", "Swish",
        "TanH", "Threshold", "Tile",
    )},
    "BatchNorm": "batch_norm_param", "InnerProduct": "inner_product_param", "DummyData": "dummy_data_param",
    "Deconvolution": "convolution_param", "Im2col": "convolution_param", "LSTM": "recurrent_param",
    "RNN": "recurrent_param",
}  # fmt: skip
_BVLC_BLOCKS = frozenset(_BLOCKS.values())


class Phase(enum.Enum):
    TRAIN = 0
    TEST = 1


@dataclass(frozen=True)
class _Condition:
    """An `include` or `exclude` rule. With the default values, it matches the test phase at level 0."""

    phase: Phase = Phase.TEST
    min_level: int = 0
    max_level: int = 0
    stage: Sequence[str] = ()
    not_stage: Sequence[str] = ()

    def holds(self, stages: set[str]) -> bool:
        staged = stages.issuperset(self.stage) and stages.isdisjoint(self.not_stage)
        return self.phase is Phase.TEST and self.min_level <= 0 <= self.max_level and staged


@dataclass(frozen=True, eq=False)
class Definition:
    """One layer, as the prototxt states it."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    message: Message

    def settings(self) -> Message:
        """The fields of its `..._param` block. For a fork's layer, the fields of all its blocks together."""
        own, settings = _BLOCKS.get(self.type), Message()
        for field in self.message:
            if field == own or (own is None and field.endswith("_param") and field not in _LAYER_FIELDS):
                for name, values in one(self.message, field, Message, Message()).items():
                    settings.setdefault(name, []).extend(values)
            elif field not in _LAYER_FIELDS and field not in _BVLC_BLOCKS:
                raise unknown_setting(field, [own] if own else [])
        return settings

    @property
    def is_scoring(self) -> bool:
        """Whether it compares predictions with labels."""
        return self.type.endswith("Loss") or self.type in ("Accuracy", "DetectionEvaluate")


@dataclass(frozen=True)
class Net:
    text: str
    layer_field: str  # `layer`, or `layers` in the older generations
    stages: list[str]
    layers: list[Definition]  # excluding input and data layers
    inputs: dict[str, Dims | None]
    fed: dict[str, Definition]  # the inputs that a data layer would have read from a data set


def read_net(path: Path) -> Net:
    text = read_prototxt(path)
    root = parse(text, str(path))
    if "base_lr" in root or "net" in root or "train_net" in root:
        raise UsageError(f"{path} is a solver, which holds no layers", "convert the net's own prototxt")
    try:
        return _net(text, root)
    except Refusal as error:
        raise UnreadableModelError(f"{path}: {error.message}", error.hint or "correct the prototxt") from error


def _net(text: str, root: Message) -> Net:
    if unknown := [name for name in root if name not in _NET_FIELDS]:
        raise unknown_setting(unknown[0], _NET_FIELDS)
    if ("layer" in root) == ("layers" in root):
        raise Refusal("it mixes 'layer' and 'layers'" if "layer" in root else "it has no layers")
    messages = every(root, "layer", Message) or legacy.upgraded(every(root, "layers", Message))
    limits.check("the number of layers", len(messages), limits.NODES)
    stages = every(one(root, "state", Message, Message()), "stage", str)
    net = Net(text, "layer" if "layer" in root else "layers", stages, [], _declared_inputs(root), {})
    for message in messages:
        try:
            if _is_kept(message, set(stages)):
                _add(net, message)
        except Refusal as error:
            raise Refusal(f"the layer at line {message.line}: {error.message}", error.hint) from error
    return net


def _is_kept(message: Message, stages: set[str]) -> bool:
    include, exclude = every(message, "include", _Condition), every(message, "exclude", _Condition)
    if include and exclude:
        raise Refusal("it has both 'include' and 'exclude'")
    return any(rule.holds(stages) for rule in include or exclude) == bool(include)


def _add(net: Net, message: Message) -> None:
    kind, tops = one(message, "type", str, ""), every(message, "top", str)
    name = one(message, "name", str, "") or next(iter(tops), kind)
    layer = Definition(name, kind, every(message, "bottom", str), tops, message)
    if not kind or "" in tops:
        raise Refusal("a top has no name" if kind else "it has no type")
    shapes = _input_shapes(layer)
    if shapes is None:
        net.layers.append(layer)
        return
    for top, shape in zip(tops, shapes, strict=False):
        if top in net.inputs:
            raise Refusal(f"'{top}' is an input already")
        net.inputs[top] = shape
        if kind != "Input":
            net.fed[top] = layer


def _declared_inputs(root: Message) -> dict[str, Dims | None]:
    names, sizes = every(root, "input", str), every(root, "input_dim", int)
    shapes = [shape.dim for shape in every(root, "input_shape", Shape)]
    shapes += [sizes[start : start + 4] for start in range(0, len(sizes), 4)]
    if len(sizes) % 4 or len(shapes) not in (0, len(names)) or "" in names:
        raise Refusal("each 'input' needs a name, and one 'input_shape' or four 'input_dim'")
    return dict(zip(names, shapes, strict=True)) if shapes else dict.fromkeys(names)


def _input_shapes(layer: Definition) -> Sequence[Dims | None] | None:
    """For an input or data layer, the shape of each top (`None` if not stated). For other layers, `None`."""
    unstated = [None] * len(layer.tops)
    if layer.type == "Input":
        settings = layer.settings()
        if unknown := [name for name in settings if name != "shape"]:
            raise unknown_setting(unknown[0], ["shape"])
        shapes = [shape.dim for shape in every(settings, "shape", Shape)]
        return one_or_each(shapes, len(layer.tops), "shape") if shapes else unstated
    if layer.type == "MemoryData":
        sizes = [one(layer.settings(), name, int, 0) for name in ("batch_size", "channels", "height", "width")]
        return [sizes, sizes[:1]]
    if layer.type == "DummyData":  # with a random filler it is an input; with constants, an ordinary layer
        fillers = every(one(layer.message, "dummy_data_param", Message, Message()), "data_filler", Message)
        return unstated if any(one(filler, "type", str, "constant") != "constant" for filler in fillers) else None
    return unstated if layer.type in _DATA_LAYERS else None


def one_or_each(values: Sequence[Any], count: int, name: str) -> list[Any]:
    """Expand a setting that is given either once, or once for each of `count` axes or tops."""
    if len(values) not in (1, count):
        raise Refusal(f"'{name}' needs one value{f' or {count}' * (count != 1)}, and has {len(values)}")
    return list(values) * (count if len(values) == 1 else 1)
