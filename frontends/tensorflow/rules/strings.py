"""Strings. ONNX can split and concatenate them, so replacing a text is splitting at it and joining the pieces."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis
from converter.ops.tensors import arange, filled, transposed

from .sparse import row_lengths, row_splits
from .table import rule
from .tensor_utils import axis_of, bounded, constants, int64, merge_leading, reshape, trailing

STRING = DataType.STRING
_OTHER_WHITESPACE = "\t\n\v\f\r"
# Regular expressions that match one text, or one of a list of characters.
_ESCAPE = r"\\[^0-9A-Za-z]|\\[tnvfr]"
_LITERAL = re.compile(rf"(?:[^\\.^$*+?()\[\]{{}}|]|{_ESCAPE})+")
_CHARACTERS = re.compile(rf"(\[(?!\^)(?!.*\[:)(?!.*-[^\x00-\x7f])(?:[^\\\]]|{_ESCAPE}|\\d)+\]|\\d)(\+?)", re.DOTALL)


@rule("AsString")
def as_string(
    b: Builder,
    x: Value,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Value:
    if b.dtype(x) == DataType.BOOL:
        return b.Gather(b.const([b"false", b"true"]), int64(b, x), axis=0)
    if b.dtype(x).is_floating_point() or width != -1:
        raise Refusal("ONNX cannot format floats or pad numbers to a width")
    return b.cast(x, STRING)


@rule("StringToNumber")
def to_number(b: Builder, x: Value, *, out_type: DataType = DataType.FLOAT) -> Value:
    return b.cast(x, out_type)


@rule("StringJoin")
def join(b: Builder, *parts: Value, separator: str = "") -> Value:
    def joined(left: Value, right: Value) -> Value:
        return b.StringConcat(b.StringConcat(left, b.const(separator)) if separator else left, right)

    return functools.reduce(joined, parts)


def _rows_joined(b: Builder, pieces: Value, separator: str, counts: Value | None = None) -> Value:
    """Join each row of a matrix. If `counts` says how many pieces each row has, the others must be empty."""
    rows, columns = b.shape(pieces)

    def step(column: Value, text: Value) -> list[Value]:
        if separator:
            between = b.Greater(column, 0) if counts is None else b.And(b.Greater(column, 0), b.Less(column, counts))
            text = b.StringConcat(text, b.Where(between, b.const(separator), b.const("")))
        text = b.StringConcat(text, b.Gather(pieces, column, axis=1))
        return [b.const(True), b.assume_shape(text, [rows])]

    return b.assume_shape(b.loop(columns, None, [filled(b, [rows], 0, STRING)], step)[0], [rows])


@rule("ReduceJoin")
def reduce_join(b: Builder, x: Value, axes: Value, *, keep_dims: bool = False, separator: str = "") -> Value:
    chosen = [axis_of(b, x, axis) for axis in constants(b, axes, "axis")]
    for axis in chosen:
        moved = move_axis(b, x, axis, -1)
        joined = _rows_joined(b, merge_leading(b, moved, b.rank(x) - 1), separator)
        x = reshape(b, joined, [1 if at == axis else size for at, size in enumerate(b.shape(x))])
    return x if keep_dims or not chosen else b.Squeeze(x, sorted(chosen))


@rule("StaticRegexFullMatch")
def full_match(b: Builder, x: Value, *, pattern: str) -> Value:
    return b.RegexFullMatch(x, pattern=pattern)


def _case_changed(b: Builder, x: Value, action: str, encoding: str) -> Value:
    if encoding:
        raise Refusal("it changes the case of letters outside ASCII, for which ONNX depends on the system's locales")
    # The locale "C" changes only ASCII letters. onnxruntime takes no empty vector, so add an element.
    padded = b.Concat(b.Reshape(x, [-1]), b.const([""]), axis=0)
    changed = b.StringNormalizer(padded, case_change_action=action, is_case_sensitive=1, locale="C")
    return reshape(b, b.Slice(changed, [0], [-1]), b.shape(x))


@rule("StringLower")
def lower(b: Builder, x: Value, *, encoding: str = "") -> Value:
    return _case_changed(b, x, "LOWER", encoding)


@rule("StringUpper")
def upper(b: Builder, x: Value, *, encoding: str = "") -> Value:
    return _case_changed(b, x, "UPPER", encoding)


def _pieces(b: Builder, x: Value, delimiter: str | None, most_cuts: int | None = None) -> tuple[Value, Value]:
    """Split a vector of strings into a matrix, whose rows are padded with empty strings, and the rows' lengths."""
    pieces, counts = b.node("StringSplit", [x], {"delimiter": delimiter, "maxsplit": most_cuts}, 2)
    return b.assume_shape(pieces, [b.dims(x)[0], None]), b.assume_shape(counts, b.dims(x))


def replaced(b: Builder, x: Value, texts: Sequence[str], rewrite: str, *, once: bool = False) -> Value:
    """Replace each of the texts in turn."""
    flat = merge_leading(b, x, b.rank(x))
    for text in texts:
        pieces, counts = _pieces(b, flat, text, 1 if once else None)
        flat = _rows_joined(b, pieces, rewrite, counts)
    return x if not texts else flat if b.rank(x) == 1 else reshape(b, flat, b.shape(x))


@rule("StaticRegexReplace")
def regex_replace(b: Builder, x: Value, *, pattern: str, rewrite: str, replace_global: bool = True) -> Value:
    if "\\" not in rewrite and _LITERAL.fullmatch(pattern):
        return replaced(b, x, [re.sub(_ESCAPE, _unescaped, pattern)], rewrite, once=not replace_global)
    listed = _CHARACTERS.fullmatch(pattern)
    if listed and "\\" not in rewrite and replace_global and not (listed[2] and rewrite):
        members = re.compile(re.sub(r"\\.|(?<!^)([\[&~|])", _escaped, listed[1]), re.ASCII)
        characters = [each for each in sorted({*map(chr, range(128)), *pattern}) if members.fullmatch(each)]
        characters = [each for each in characters if each != rewrite]
        if set(characters).isdisjoint(rewrite):
            return replaced(b, x, characters, rewrite)
    raise Refusal(
        f"ONNX cannot replace by the regular expression {pattern!r}, but only a plain text or a list of characters",
        "prepare the text before the model, and start the graph after this node with --input-tensor",
    )


def _unescaped(escape: re.Match[str]) -> str:
    return dict(zip("tnvfr", _OTHER_WHITESPACE, strict=True)).get(escape[0][1], escape[0][1])


def _escaped(found: re.Match[str]) -> str:
    """Python warns of brackets and doubled signs inside a list, which RE2 takes as they are."""
    return "\\" + found[0] if found[1] else found[0]


def words(b: Builder, x: Value) -> tuple[Value, Value]:
    """Split a vector of strings at whitespace. onnxruntime splits at spaces only."""
    return _pieces(b, replaced(b, x, _OTHER_WHITESPACE, " "), None)


def _as_sparse(b: Builder, pieces: Value, kept: Value) -> tuple[Value, Value, Value]:
    """The kept pieces, moved to the start of their rows, as the parts of a sparse tensor."""
    flat, counts = b.Reshape(kept, [-1]), b.ReduceSum(int64(b, kept), [1], keepdims=0)
    rows = b.Gather(b.NonZero(kept), 0, axis=0)
    positions = b.Sub(arange(b, b.dim(rows, 0)), b.Gather(row_splits(b, counts), rows, axis=0))
    longest = b.ReduceMax(b.Concat(counts, [0], axis=0))
    values = b.assume_shape(b.Compress(b.Reshape(pieces, [-1]), flat, axis=0), b.dims(rows))
    indices = transposed(b, b.Concat(b.Unsqueeze(rows, [0]), b.Unsqueeze(positions, [0]), axis=0), [1, 0])
    return indices, values, b.const([b.dim(pieces, 0), longest])


def _text_of(b: Builder, x: Value, what: str) -> str:
    return bytes(b.array(x, what).item()).decode()


def in_rows(b: Builder, pieces: Value, counts: Value) -> Value:
    """Which elements of a padded matrix are pieces."""
    return b.Less(arange(b, b.dim(pieces, 1)), trailing(b, counts, 1))


def _split_keeping_empty(b: Builder, x: Value, separator: str, most_cuts: int | None = None) -> tuple[Value, Value]:
    """An empty string gives one empty piece, where ONNX gives none."""
    pieces, counts = _pieces(b, x, separator, most_cuts)
    return b.Concat(pieces, filled(b, [b.dim(x, 0), 1], 0, STRING), axis=1), b.Max(counts, 1)


@rule("StringSplitV2")
def split(b: Builder, x: Value, sep: Value, *, maxsplit: int = -1) -> tuple[Value, Value, Value]:
    if separator := _text_of(b, sep, "sep"):
        pieces, counts = _split_keeping_empty(b, x, separator, maxsplit if maxsplit > 0 else None)
    elif maxsplit > 0:
        raise Refusal("'maxsplit' needs a separator", "split at a space")
    else:
        pieces, counts = words(b, x)
    return _as_sparse(b, pieces, in_rows(b, pieces, counts))


@rule("StringSplit")
def split_at_any(b: Builder, x: Value, delimiter: Value, *, skip_empty: bool = True) -> tuple[Value, Value, Value]:
    """Each character of the delimiter separates."""
    characters = _text_of(b, delimiter, "delimiter")
    if not characters or not characters.isascii():
        raise Refusal("ONNX cannot split a string into its bytes")
    pieces, counts = _pieces(
        b, replaced(b, x, sorted(set(characters[1:]) - {characters[0]}), characters[0]), characters[0]
    )
    return _as_sparse(b, pieces, b.Not(b.Equal(pieces, b.const(""))) if skip_empty else in_rows(b, pieces, counts))


@rule("StringNGrams")
def ngrams(
    b: Builder,
    tokens: Value,
    splits: Value,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Value, Value]:
    """Takes and returns the values and the row splits of a ragged matrix. Each row lists its n-grams by width."""
    counts = row_lengths(b, int64(b, splits))
    starts, lengths = trailing(b, b.Slice(int64(b, splits), [0], [-1]), 1), trailing(b, counts, 1)
    longest, total = b.size(b.ReduceMax(b.Concat(counts, [0], axis=0))), b.const(b.dim(tokens, 0))

    def token_at(position: Value, before: str, after: str) -> Value:
        inside = b.Where(b.Less(position, lengths), b.Add(starts, position), b.Add(total, 1))
        padded = b.Concat(tokens, b.const([before, after]), axis=0)
        return b.Gather(padded, b.Where(b.Less(position, 0), total, inside), axis=0)

    grams, present = [], []
    for width in ngram_widths:
        pad = min(width - 1 if pad_width < 0 else pad_width, width - 1)
        places = arange(b, longest + 2 * pad)
        parts = [token_at(b.Add(places, at - pad), left_pad, right_pad) for at in range(bounded(width, "words"))]
        grams.append(join(b, *parts, separator=separator))
        present.append(b.Less(places, b.Add(lengths, 2 * pad - width + 1)))
    if preserve_short_sequences:  # a row that is too short for any n-gram becomes one
        whole = trailing(b, _rows_joined(b, token_at(arange(b, longest), "", ""), separator, counts), 1)
        pad = bounded(max(pad_width, 0), "words of padding")
        grams.append(join(b, *[b.const(left_pad)] * pad, whole, *[b.const(right_pad)] * pad, separator=separator))
        found = b.ReduceSum(int64(b, b.Concat(*present, axis=1)), [1])
        present.append(b.And(b.Equal(found, 0), b.Greater(lengths, 0)))
    kept = b.And(b.Concat(*present, axis=1), b.Greater(total, 0))  # without any token, TensorFlow pads nothing
    values = b.Compress(b.Reshape(b.Concat(*grams, axis=1), [-1]), b.Reshape(kept, [-1]), axis=0)
    return values, b.cast(row_splits(b, b.ReduceSum(int64(b, kept), [1], keepdims=0)), b.dtype(splits))


@rule("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def hash_bucket(b: Builder, x: Value, *, num_buckets: int, key: Sequence[int] = ()) -> Value:
    if num_buckets != 1:
        raise Refusal(
            "it hashes strings, and ONNX cannot read their bytes",
            "use one bucket for unknown words, or start the graph after this node with --input-tensor",
        )
    return filled(b, b.Shape(x), 0, DataType.INT64)
