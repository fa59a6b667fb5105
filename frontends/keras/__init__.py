"""Keras models: `.keras` and `.h5` files of Keras 2 and Keras 3, read without Keras, and live models."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from converter.errors import ConversionError
from converter.frontend.contract import Format, Frontend
from converter.system.archive import Archive
from converter.system.source import Source

from ..common import hdf5

if TYPE_CHECKING:
    from converter.ir.program import Program
    from converter.ir.rule_table import RuleTable
    from converter.options import SourceOptions

_ARCHITECTURE = rb'(?s)(\xef\xbb\xbf)?\s*\{\s*".*?\bclass_name"\s*:\s*"(Functional|Model|Sequential)"'
_KERAS_PACKAGES = ("keras", "tf_keras")


def recognise(source: Source) -> str | None:
    if source.text is None:
        bases = type(source.model).__mro__
        is_model = any(base.__name__ == "Model" and base.__module__.split(".")[0] in _KERAS_PACKAGES for base in bases)
        return "keras model" if is_model else None
    if source.path is None:
        return None
    if source.path.is_dir():
        return "keras" if (source.path / "model.weights.h5").is_file() else None
    head = source.head()
    if head.startswith(hdf5.MAGIC):
        return None if hdf5.is_from_caffe(head) else "h5"
    if re.match(_ARCHITECTURE, head):
        return "keras json"
    if not head.startswith(b"PK"):
        return None
    try:
        return "keras" if {"config.json", "metadata.json"} <= Archive(source.path).entries.keys() else None
    except ConversionError:  # the archive is truncated, but its first entry still identifies it
        return "keras" if b'metadata.json{"keras_version"' in head else None


def load(source: Source, options: SourceOptions) -> Program:
    form = recognise(source) or "keras"
    if source.text is None:
        from .live import load_live

        return load_live(source, options, form)
    from .loading import load_file

    return load_file(source, options, form)


def rule_tables() -> list[RuleTable]:
    from .rules import rule

    return [rule]


_GRAPH_OPTIONS = ("input_shapes", "input_tensors", "output_tensors")
_FORMATS = {
    **dict.fromkeys(("keras", "h5", "keras model"), Format("this Keras model", _GRAPH_OPTIONS)),
    "keras json": Format("this Keras model", (*_GRAPH_OPTIONS, "weights", "ignore_weights")),
}
frontend = Frontend("keras", "tensorflow", _FORMATS, recognise, load, rule_tables, wraps_others=True)
