"""Data formats and sliding windows, as the attributes of convolutions and poolings give them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.layout import channels_first, channels_last
from converter.ops.padding import fixed, pad_spatial, reach, same_pads

from .tensor_utils import trailing

T = TypeVar("T")
_CHANNEL_AXES = {"NHWC": -1, "NDHWC": -1, "CHANNELS_LAST": -1, "NCHW": 1, "NCDHW": 1, "CHANNELS_FIRST": 1}


class Layout:
    """Tensors keep the source's layout. They are transposed to channels-first only around operators that need it."""

    def __init__(self, data_format: str) -> None:
        if data_format not in _CHANNEL_AXES:
            raise Refusal(f"the data format {data_format} is not supported")
        self.channel_axis = _CHANNEL_AXES[data_format]

    def enter(self, b: Builder, x: Value) -> Value:
        return x if self.channel_axis == 1 else channels_first(b, x)

    def leave(self, b: Builder, x: Value) -> Value:
        return x if self.channel_axis == 1 else channels_last(b, x)

    def spatial(self, per_axis: Sequence[T]) -> list[T]:
        return list(per_axis[2:] if self.channel_axis == 1 else per_axis[1:-1])

    def only_spatial(self, per_axis: Sequence[int], neutral: int = 1) -> list[int]:
        if per_axis[0] != neutral or per_axis[self.channel_axis] != neutral:
            raise Refusal("its window moves over the batch or the channels, which ONNX's cannot")
        return self.spatial(per_axis)

    def per_channel(self, b: Builder, vector: Value, x: Value) -> Value:
        """The vector, shaped to broadcast over `x`."""
        return trailing(b, vector, b.rank(x) - 2) if self.channel_axis == 1 else vector


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int] | None  # `None` for SAME

    @classmethod
    def of(
        cls,
        layout: Layout,
        kernel: Sequence[Int],
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: str,
        explicit: Sequence[int] = (),
    ) -> Window:
        """`kernel` has an entry for each spatial axis. The other sequences also cover the batch and the channels."""
        pads: list[int] | None
        if padding == "EXPLICIT":
            pads = layout.only_spatial(explicit[::2], 0) + layout.only_spatial(explicit[1::2], 0)
        else:
            pads = {"SAME": None, "VALID": [0] * 2 * len(kernel)}[padding]
        spacing = layout.only_spatial(dilations) if dilations else [1] * len(kernel)
        return cls([int(size) for size in kernel], layout.only_spatial(strides), spacing, pads)

    def amounts(self, b: Builder, x: Value) -> Sequence[Int]:
        """The padding of a channels-first `x`."""
        return same_pads(b, x, self.kernel, self.strides, self.dilations) if self.pads is None else self.pads

    def settings(self, b: Builder, x: Value, fill: float | None = None) -> tuple[Value, dict[str, Any]]:
        """The input and ONNX's attributes. If no attribute can express the padding, `x` is padded with `fill`."""
        settings: dict[str, Any] = {"kernel_shape": self.kernel, "strides": self.strides}
        amounts = self.amounts(b, x)
        if (pads := fixed(amounts)) is not None:
            return x, settings | {"pads": pads}
        # onnxruntime refuses `auto_pad` with dilation, and crops the input if a stride exceeds the window.
        spans = map(reach, self.kernel, self.dilations)
        if set(self.dilations) == {1} and all(span >= stride for span, stride in zip(spans, self.strides, strict=True)):
            return x, settings | {"auto_pad": "SAME_UPPER"}
        return pad_spatial(b, x, amounts, fill), settings
