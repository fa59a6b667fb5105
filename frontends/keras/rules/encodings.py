"""Layers that turn numbers and strings into categories, and categories into vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.indices import require_in_range, require_not_negative

from ...common.checks import expect_each
from ...tensorflow.rules.tensor_utils import bounded
from ..model import Layer, element_type
from ..table import keeps_type, rule
from .shapes import one_hot


def _encoded(
    b: Builder, ids: Value, mode: str, depth: int, dtype: DataType, sparse: bool, weights: Value | None = None
) -> Value:
    """Encode ids in one of Keras's output modes. An id outside `range(depth)` is ignored."""
    if mode == "int":
        return b.cast(ids, dtype)
    if mode == "one_hot":
        ids = b.Squeeze(ids, [-1]) if b.rank(ids) > 1 and b.dims(ids)[-1] == 1 else ids
        return b.cast(one_hot(b, ids, depth, sparse=sparse), dtype)
    hot = one_hot(b, ids, depth, sparse=sparse)
    hot = hot if weights is None else b.Mul(hot, b.Unsqueeze(b.cast(weights, DataType.FLOAT), [-1]))
    counts = b.ReduceSum(hot, [min(1, b.rank(ids) - 1)], keepdims=0)
    return b.cast(b.Min(counts, 1) if mode in ("multi_hot", "binary") else counts, dtype)


@rule("CategoryEncoding")
def category_encoding(
    b: Builder,
    layer: Layer,
    ids: Value,
    count_weights: Value | None = None,
    *,
    num_tokens: int,
    output_mode: str,
    sparse: bool = False,
) -> Value:
    if layer.dialect == 2:
        require_in_range(b, ids, num_tokens, f"ids from 0 to {num_tokens - 1} at '{layer.name}'")
    elif output_mode == "count":
        require_not_negative(b, b.cast(ids, DataType.INT64), f"no negative id at '{layer.name}'")
    return _encoded(b, ids, output_mode, num_tokens, layer.dtype, sparse, count_weights)


@rule("Discretization")
@keeps_type
def discretization(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    bin_boundaries: Sequence[float] | None,
    num_bins: int | None,
    epsilon: float,
    output_mode: str = "int",
    sparse: bool = False,
) -> Value:
    if bin_boundaries is None:
        raise Refusal("its boundaries were adapted, and are not in the file", "export a SavedModel and convert that")
    x = x if b.dtype(x).is_floating_point() else b.cast(x, DataType.DOUBLE)
    reached = b.Not(b.Less(b.Unsqueeze(x, [-1]), [float(boundary) for boundary in bin_boundaries]))
    bins = b.ReduceSum(b.cast(reached, DataType.INT64), [-1], keepdims=0)
    dtype = DataType.INT32 if output_mode == "int" and layer.dialect == 3 else element_type(layer.policy)
    return _encoded(b, bins, output_mode, len(bin_boundaries) + 1, dtype, sparse)


@rule("IntegerLookup", "StringLookup")
def lookup(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    vocabulary: Any,
    invert: bool,
    num_oov_indices: int,
    oov_token: Any,
    mask_token: Any,
    output_mode: str,
    max_tokens: int | None,
    pad_to_max_tokens: bool,
    sparse: bool = False,
    idf_weights: Sequence[float] | None = None,
    oov_method: str = "floormod",
    encoding: str | None = None,
    vocabulary_size: int | None = None,
    vocabulary_dtype: str | None = None,
    has_input_vocabulary: bool = False,
    salt: object = None,
) -> Value:
    of_strings = layer.kind == "StringLookup"
    masks = [mask_token] if mask_token is not None and output_mode == "int" else []
    special = [*masks, *[oov_token] * bounded(num_oov_indices, "unknown tokens")]
    tokens = vocabulary_of(layer, vocabulary, special)
    first = len(special)
    if invert:
        ids = [*range(len(masks)), *range(first, first + len(tokens))]
        return _mapped(b, b.cast(x, DataType.INT64), ids, [*masks, *tokens], oov_token)
    if num_oov_indices > 1 and (of_strings or oov_method != "floormod"):
        raise Refusal("it hashes unknown tokens, and ONNX has no such hash", "rebuild it with num_oov_indices=1")
    x = x if of_strings else b.cast(x, DataType.INT64)
    table = dict(zip(tokens, range(first, first + len(tokens)), strict=True))
    if mask_token is not None:
        table[mask_token] = 0 if masks else -2
    ids_found = _mapped(b, x, list(table), list(table.values()), len(masks) if num_oov_indices == 1 else -1)
    if num_oov_indices == 0:
        b.require(b.Not(b.Equal(ids_found, -1)), f"only tokens that are in the vocabulary of '{layer.name}'")
    if num_oov_indices > 1:
        ids_found = b.Where(b.Equal(ids_found, -1), b.Add(b.Mod(x, num_oov_indices), len(masks)), ids_found)
    depth = max_tokens if pad_to_max_tokens and max_tokens else first + len(tokens)
    in_floats = output_mode == "tf_idf" or (output_mode != "int" and layer.dialect == 2)
    y = _encoded(b, ids_found, output_mode, depth, DataType.FLOAT if in_floats else DataType.INT64, sparse)
    return weighted_by_idf(b, layer, y) if output_mode == "tf_idf" else y


def weighted_by_idf(b: Builder, layer: Layer, counts: Value) -> Value:
    if not layer.weights:
        raise Refusal("the file lacks its tf-idf weights", "save the model as .keras")
    return b.Mul(counts, b.const(layer.weights[-1], DataType.FLOAT))


def vocabulary_of(layer: Layer, vocabulary: Any, special: Sequence[Any]) -> list[Any]:
    """The vocabulary, without the special tokens that it may start with."""
    listed = layer.vocabulary if vocabulary is None or isinstance(vocabulary, str) else vocabulary
    if listed is None:
        raise Refusal(
            "its vocabulary is not in the model's file", "give the layer a list, and save the model as .keras"
        )
    listed = expect_each(np.asarray(listed, object).tolist(), str | bytes | int | float, "a vocabulary")
    tokens = [str(token) if layer.kind == "StringLookup" else int(token) for token in listed]
    return tokens[len(special) :] if tokens[: len(special)] == special else tokens


def _mapped(b: Builder, x: Value, keys: Sequence[Any], values: Sequence[Any], default: Any) -> Value:
    key_kind, value_kind = ("string" if isinstance(first, str) else "int64" for first in (keys[0], values[0]))
    settings = {f"keys_{key_kind}s": keys, f"values_{value_kind}s": values, f"default_{value_kind}": default}
    return b.assume_shape(b.node("LabelEncoder", [x], settings, domain="ai.onnx.ml")[0], b.dims(x))
