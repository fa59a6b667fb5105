"""Recognises Caffe's files by their content, and finds the matching prototxt or weights file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from converter.errors import UsageError
from converter.system.source import Source

from ..common import hdf5

_WEIGHTS_SUFFIXES = (".caffemodel", ".caffemodel.h5")
_HEAD_BYTES = 1 << 16

_COMMENT = re.compile(rb"""("[^"\n]*"|'[^'\n]*')|\#[^\r\n]*""")
_NET = re.compile(rb"\s*(name|input|input_dim|input_shape|layers?|force_backward|state|debug_info|engine)\s*[:{<]")
_LAYER = re.compile(rb"\blayers?\s*+:?[\s\[]*+[{<]")
_SOLVER = re.compile(rb"^[ \t]*base_lr\s*:\s*[\d.]", re.MULTILINE)
# The fields that can come before the layers in a binary net: its name, input names, other short fields and integers.
_FIELD = re.compile(
    rb"(?:(?P<text>[\n\x1a])|[\x32\x42])(?P<length>[\x00-\x7f])|[\x20\x28\x38][\x80-\xff]{0,9}[\x00-\x7f]"
)
# A `layer` (field 100) starts with its name. An old `layers` entry (field 2) starts with a bottom, a top or a name, or
# in V0 with a nested message that has the name.
_FIRST_LAYER = re.compile(
    rb"(?:\xa2\x06%(length)s\n|\x12%(length)s(?:[\x12\x1a\x22]|\n%(length)s\n))[\x01-\x7f][\x20-\xff]"
    % {b"length": rb"[\x80-\xff]{0,9}[\x00-\x7f]"}
)


def format_of(path: Path) -> str | None:
    """`prototxt`, `solver`, `caffemodel` or `hdf5`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(hdf5.MAGIC):
        return "hdf5" if hdf5.is_from_caffe(head) else None
    if _is_binary_net(head):
        return "caffemodel"
    text = _COMMENT.sub(rb"\1", head.removeprefix(b"\xef\xbb\xbf"))
    if _NET.match(text) and _LAYER.search(text):
        return "prototxt"
    return "solver" if path.suffix == ".prototxt" and _SOLVER.search(text) else None


def _is_binary_net(head: bytes) -> bool:
    """Whether the bytes are a net's header fields, followed by the start of a layer."""
    at = 0
    while field := _FIELD.match(head, at):
        at = field.end() + (field["length"][0] if field["length"] else 0)
        if field["text"] and not head[field.end() : at].decode(errors="replace").isprintable():
            return False
    return bool(_FIRST_LAYER.match(head, at))


def prototxt_for(source: Source, weights: Path) -> Path:
    nets = [path for path in _beside(weights, [".prototxt"]) if format_of(path) == "prototxt"]
    if chosen := _partner(weights, nets):
        return source.beside(weights, chosen.name)
    raise UsageError(
        f"{weights} holds weights, and its prototxt, which holds the net, {_not_found(nets)}",
        f"name both: convert deploy.prototxt --weights {weights}",
    )


def weights_for(source: Source, prototxt: Path) -> Path | UsageError:
    """The weights file. If none is found, return the error to raise later, since a net may need no weights."""
    candidates = _beside(prototxt, _WEIGHTS_SUFFIXES)
    if chosen := _partner(prototxt, candidates):
        return source.beside(prototxt, chosen.name, may_be_empty=True)
    return UsageError(
        f"{prototxt} needs weights, and its .caffemodel {_not_found(candidates)}", "name it with --weights FILE"
    )


def _beside(path: Path, suffixes: Sequence[str]) -> list[Path]:
    found = (other for other in path.parent.iterdir() if other.name.lower().endswith(tuple(suffixes)))
    return sorted(other for other in found if other.is_file() and not other.name.startswith("._"))  # macOS adds those


def _partner(path: Path, candidates: Sequence[Path]) -> Path | None:
    """The only candidate with the same stem. If none has that stem, the only candidate."""
    namesakes = [other for other in candidates if _stem(other) == _stem(path)] or candidates
    return namesakes[0] if len(namesakes) == 1 else None


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".h5")).stem


def _not_found(candidates: Sequence[Path]) -> str:
    return "could be any of " + ", ".join(path.name for path in candidates) if candidates else "is not beside it"
