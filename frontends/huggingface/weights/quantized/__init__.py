"""Reads checkpoints that are already quantized, without the libraries that made them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from onnx_ir import DataType
from transformers.pytorch_utils import Conv1D

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter.ir.weights import Weight

from ..integers import Integers, quantized_matrix
from ..naming import Naming
from . import packed_integers, small_floats
from .layer import Layer

# For each method, its settings that choose a layout, and the layouts that we read.
_LAYOUTS: dict[str, dict[str, tuple[str, ...]]] = {
    "gptq": {"checkpoint_format": ("gptq", "gptq_v2"), "format": ("gptq", "gptq_v2"), "is_marlin_format": ()},
    "awq": {"version": ("gemm",), "format": ("gemm",), "bits": ("4",)},
    "compressed-tensors": {
        "format": (
            "dense", "pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision",
            "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized",
        ),
        "quantization_status": ("compressed", "frozen"),
        "transform_config": (),
    },
    "fp8": {},
    "fbgemm_fp8": {},
    "mxfp4": {},
    "modelopt": {"quant_algo": ("fp8", "nvfp4")},
    "bitsandbytes": {"load_in_8bit": ()},
}  # fmt: skip
# For rounding activations and the cache, which we keep in floats.
_ACTIVATION_SETTINGS = re.compile(
    r".*[._]((input|output|activation)_(global_)?(scale|scale_ub|zero_point)|(k|v|kv|q|prob)_(scale|zero_point))"
)


class Quantization:
    def __init__(self, name: str, settings: Any) -> None:
        """`settings` is the `quantization_config` of the repository `name`."""
        if not isinstance(settings, dict):
            raise UnreadableModelError(f"the quantization_config of {name} is not an object", "correct config.json")
        self._settings, method = settings, str(settings.get("quant_method")).lower()
        hint = "convert the model that it was made from, with --quantize"
        if method not in _LAYOUTS:
            raise UnsupportedModelError(f"{name} is quantized with {method}; we read {', '.join(_LAYOUTS)}", hint)
        for key, known in _LAYOUTS[method].items():
            if (value := settings.get(key)) and str(value).lower() not in known:
                raise UnsupportedModelError(f"{name} is quantized with {method} and {key}={value}", hint)
        self._method = method
        groups = [group for group in (settings.get("config_groups") or {}).values() if isinstance(group, dict)]
        self._schemes = [group["weights"] for group in groups if group.get("weights")]
        self.notes = [f"the checkpoint is quantized with {method}; activations are computed in floats"]

    def decoded(self, saved: Mapping[str, Weight], naming: Naming) -> dict[str, Weight]:
        """The checkpoint as if it held floats."""
        saved = {key: weight for key, weight in saved.items() if not _ACTIVATION_SETTINGS.fullmatch(key)}
        decoded: dict[str, Weight] = {}
        for key in list(saved):
            for ending, weight_suffix, decode in self._decoders():
                if key in saved and key.endswith(ending):
                    layer = Layer(saved, key.removesuffix(ending))
                    name = layer.prefix + weight_suffix
                    decoded[name] = _as_weight(decode(layer), layer, naming.name_of(name)[0], naming)
        for key, weight in saved.items():  # casting these to floats would silently give nonsense
            own = naming.own.get(naming.name_of(key)[0])
            if weight.dtype.bitwidth <= 8 and own is not None and own.is_floating_point():
                raise Layer(saved, key).damaged("it has no scale")
        return saved | decoded

    def _decoders(self) -> list[tuple[str, str, Callable[[Layer], Weight | Integers]]]:
        """The end of a key that marks a quantized layer, the end of its weight's name, and what reads it."""
        settings, size = self._settings, self._settings.get("group_size")
        match self._method:
            case "gptq":
                first = (settings.get("checkpoint_format") or settings.get("format") or "gptq").lower() == "gptq"
                return [("qweight", "weight", lambda layer: packed_integers.gptq(layer, size, zeros_too_low=first))]
            case "awq":
                return [("qweight", "weight", lambda layer: packed_integers.awq(layer, size))]
            case "mxfp4":
                return [("_blocks", "", small_floats.mxfp4_experts)]
            case "bitsandbytes":
                return [
                    (".quant_state.bitsandbytes__nf4", "", lambda layer: small_floats.bitsandbytes4(layer, "nf4")),
                    (".quant_state.bitsandbytes__fp4", "", lambda layer: small_floats.bitsandbytes4(layer, "fp4")),
                ]
        return [("_scale_inv", "", self._block_floats), ("weight_scale", "weight", self._scaled)]

    def _block_floats(self, layer: Layer) -> Weight:
        values = layer.take("")
        layer.require(values.dtype in small_floats.FLOAT8)
        block = self._settings.get("weight_block_size") or (128, 128)
        return small_floats.scaled(layer, values, layer.take("_scale_inv"), [block])

    def _scaled(self, layer: Layer) -> Weight | Integers:
        """A layer with a `weight_scale`. The type of its values tells the layout."""
        key = "weight_packed" if layer.prefix + "weight_packed" in layer.saved else "weight"
        dtype, sizes = layer.peek(key).dtype, [scheme.get("group_size") for scheme in self._schemes]
        if dtype == DataType.INT32:
            return packed_integers.compressed_words(layer, [x.get("num_bits", 8) for x in self._schemes], sizes)
        if dtype == DataType.INT8:
            return packed_integers.compressed_bytes(layer, sizes)
        values, scales = layer.take(key), layer.take("weight_scale")
        if dtype == DataType.UINT8:
            values = small_floats.float4(values)
        elif dtype not in small_floats.FLOAT8:
            raise layer.damaged("it has a scale, and its values are not compressed; save it with save_compressed=True")
        layer.require(
            not (zeros := layer.optional("weight_zero_point")) or not zeros.cast(DataType.FLOAT).numpy().any()
        )
        times, over = (layer.optional(key) for key in ("weight_scale_2", "weight_global_scale"))
        factor = (times.numpy().item() if times else 1) / (over.numpy().item() if over else 1)
        blocks = [scheme.get("block_structure") or (1, scheme.get("group_size")) for scheme in self._schemes]
        return small_floats.scaled(layer, values, scales, blocks, factor)


def _as_weight(decoded: Weight | Integers, layer: Layer, name: str, naming: Naming) -> Weight:
    """`name` is the model's own name for the weight."""
    module = naming.layer_of(name) if name in naming.own else None
    inputs_first = isinstance(module, Conv1D)  # the libraries replace it by a linear layer
    bias = layer.saved.get(layer.prefix + "bias")
    if bias and naming.name_of(layer.prefix + "bias")[0] not in naming.own and not bias.numpy().any():
        layer.take("bias")  # AutoGPTQ saved zeros for layers that have none
    if isinstance(decoded, Integers):
        return quantized_matrix(decoded, inputs_first=inputs_first)
    return decoded.transposed([1, 0]) if inputs_first else decoded
