"""onnxruntime on a CPU. Without `--target`, models get its workarounds too, but only standard operators."""

from __future__ import annotations

from collections.abc import Sequence

from converter.options import CompressionOptions
from converter.passes import Pass
from converter.targets.onnxruntime.fused import fuse_attention, fuse_low_bit_products
from converter.targets.onnxruntime.kernels import is_unknown, lacks_kernel
from converter.targets.onnxruntime.residuals import keep_residuals_unfused, residuals_as_sums
from converter.targets.profile import Limit, Profile


def standard_passes(compression: CompressionOptions) -> Sequence[Pass]:
    """Those that write only standard operators, which is all that a model without a target may hold."""
    return [residuals_as_sums if compression.quantize else keep_residuals_unfused]


def passes(compression: CompressionOptions) -> Sequence[Pass]:
    """Those of `--target onnxruntime`. Rewrites to onnxruntime's own operators are listed here."""
    return [fuse_attention, *standard_passes(compression)]


PROFILE = Profile(
    "onnxruntime",
    "onnxruntime",
    opset=23,  # the first with Attention and RotaryEmbedding
    oldest_opset=7,
    limits=(
        Limit("*", "does not know this operator", is_unknown, hint="register a library of custom operators"),
        Limit("*", "has no kernel for these types or attributes", lacks_kernel, hint="another --opset, or float32"),
    ),
    enforces_checks=True,
    passes=passes,
    passes_after_compression=lambda compression: [fuse_low_bit_products] if compression.quantize == "int4" else [],
)
WITHOUT_TARGET = Profile("", "onnxruntime", oldest_opset=1, enforces_checks=True, passes=standard_passes)
