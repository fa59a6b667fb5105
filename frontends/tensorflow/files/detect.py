"""Tells TensorFlow's graph formats apart by their first bytes."""

from __future__ import annotations

import re
from pathlib import Path

from converter.system.source import Source

SAVED_MODEL, GRAPH, META_GRAPH, FUNCTION = "saved_model", "graph_def", "meta_graph", "tf.function"

HEAD_BYTES = 1 << 16  # a text file may start with a long licence
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_BINARY = {
    SAVED_MODEL: rb"\x08\x01\x12" + _LENGTH + rb"\x0a",
    # The first node, which starts with its name and its operator.
    GRAPH: rb"\x0a" + _LENGTH + rb"\x0a" + _LENGTH + rb"[\w./>-]+\x12[\x01-\x7f][A-Za-z_]",
    # The MetaInfoDef: an optional version string, then the list of operators or the tags.
    META_GRAPH: rb"\x0a"
    + _LENGTH
    + rb"(\x0a"
    + _LENGTH
    + rb"[ -~]*)?(\x12"
    + _LENGTH
    + rb"\x0a|[\x22\x2a][\x01-\x1f])",
}
_TEXT = {
    SAVED_MODEL: rb"saved_model_schema_version\s*:|meta_graphs\s*:?\s*[{<]",
    GRAPH: rb"(node|library|versions)\s*:?\s*[{<].*\bop\s*:",
    META_GRAPH: rb"(meta_info_def|graph_def)\s*:?\s*[{<]",
}
_FUNCTION_CLASSES = {"PolymorphicFunction", "ConcreteFunction"}


def recognise(source: Source) -> str | None:
    if source.text is None:
        names = {base.__name__ for base in type(source.model).__mro__ if base.__module__.startswith("tensorflow.")}
        return FUNCTION if names & _FUNCTION_CLASSES else None
    if source.path is not None and source.path.is_dir():
        return SAVED_MODEL if saved_model_file(source.path).is_file() else None
    head = source.head(HEAD_BYTES)
    return text_format_of(head) or _first_match(_BINARY, head)


def text_format_of(head: bytes) -> str | None:
    return _first_match(_TEXT, re.sub(rb"\A(\xef\xbb\xbf)?(\s|#[^\r\n]*)*+", b"", head))


def saved_model_file(folder: Path) -> Path:
    binary, text = folder / "saved_model.pb", folder / "saved_model.pbtxt"
    return text if text.exists() and not binary.exists() else binary


def _first_match(patterns: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in patterns.items() if re.match(pattern, head, re.DOTALL)), None)
