"""TextVectorization. Its tokens are held as one vector, with the row splits that say which text each belongs to."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.tensors import filled

from ...tensorflow.rules import sparse as ragged_ops
from ...tensorflow.rules import strings
from ...tensorflow.rules.tensor_utils import bounded
from ..model import Layer
from ..table import rule
from .encodings import lookup, vocabulary_of, weighted_by_idf

_STANDARDIZATIONS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")
_UNKNOWN = "[UNK]"


@rule("TextVectorization")
def text_vectorization(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    max_tokens: int | None,
    standardize: Any,
    split: Any,
    ngrams: int | Sequence[int] | None,
    output_mode: str,
    output_sequence_length: int | None,
    pad_to_max_tokens: bool,
    vocabulary: Any = None,
    idf_weights: Sequence[float] | None = None,
    sparse: bool = False,
    ragged: bool = False,
    encoding: str | None = None,
    vocabulary_size: int | None = None,
) -> Value:
    if standardize not in _STANDARDIZATIONS or split not in (None, "whitespace", "character"):
        raise Refusal("it standardizes or splits with custom code", "export a SavedModel and convert that")
    if split == "character":
        raise Refusal("ONNX cannot split a string into its characters", "start after this layer, with --input-tensor")
    if sparse or ragged or output_mode == "one_hot":
        raise Refusal("its result is sparse or ragged", "rebuild it with a dense output")
    if "lower" in (standardize or ""):
        x = strings.lower(b, x)
    if "punctuation" in (standardize or ""):
        x = strings.replaced(b, x, string.punctuation, "")
    is_one_row = b.rank(x) == (0 if split else 1)
    tokens, splits = _tokens(b, x, split)
    if ngrams is not None:
        widths = range(1, bounded(ngrams, "words") + 1) if isinstance(ngrams, int) else ngrams
        tokens, splits = strings.ngrams(
            b, tokens, splits, separator=" ", ngram_widths=widths, left_pad="", right_pad="", pad_width=0,
            preserve_short_sequences=False,
        )  # fmt: skip

    as_lookup = replace(layer, kind="StringLookup")
    known = vocabulary_of(as_lookup, vocabulary, ["", _UNKNOWN] if output_mode == "int" else [_UNKNOWN])
    ids = lookup(
        b, as_lookup, tokens, vocabulary=known, invert=False, num_oov_indices=1, oov_token=_UNKNOWN, mask_token="",
        output_mode="int", max_tokens=None, pad_to_max_tokens=False,
    )  # fmt: skip
    if output_mode == "int":
        shape = b.const([-1, -1 if output_sequence_length is None else output_sequence_length])
        y = ragged_ops.ragged_to_dense(b, shape, ids, b.const(0), splits, row_partition_types=["ROW_SPLITS"])
    else:
        y = _counted(
            b, layer, ids, splits, max_tokens if pad_to_max_tokens and max_tokens else len(known) + 1, output_mode
        )
    return b.Squeeze(y, [0]) if is_one_row else y


def _tokens(b: Builder, x: Value, split: str | None) -> tuple[Value, Value]:
    if b.rank(x) > 2 or not (split or b.rank(x)) or (split and b.dims(x)[1:] not in ((), (1,))):
        raise Refusal(f"it takes a batch of texts, and its input has the shape {list(b.dims(x))}")
    if split is None:
        rows, length = [1, *b.shape(x)][-2:]
        return b.Reshape(x, [-1]), ragged_ops.row_splits(b, filled(b, [rows], length, DataType.INT64))
    pieces, counts = strings.words(b, b.Reshape(x, [b.dim(x, 0) if b.rank(x) else 1]))
    kept = b.Reshape(strings.in_rows(b, pieces, counts), [-1])
    return b.Compress(b.Reshape(pieces, [-1]), kept, axis=0), ragged_ops.row_splits(b, counts)


def _counted(b: Builder, layer: Layer, ids: Value, splits: Value, depth: int, mode: str) -> Value:
    """These modes have no column for the empty string, whose id is 0."""
    dtype = DataType.FLOAT if mode in ("tf_idf", "tf-idf") or layer.dialect == 2 else DataType.INT64
    no_weights, binary = filled(b, [0], 0, dtype), mode in ("multi_hot", "binary")
    counts = ragged_ops.ragged_bincount(b, splits, ids, b.const(depth + 1), no_weights, binary_output=binary)
    counts = b.Slice(counts, [1], [depth + 1], [1])
    return weighted_by_idf(b, layer, counts) if mode in ("tf_idf", "tf-idf") else counts
