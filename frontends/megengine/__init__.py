"""MegEngine: dumped graphs (.mge) and traced modules (.tm), read without MegEngine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from converter.frontend.contract import Format, Frontend
from converter.ir.rule_table import RuleTable
from converter.options import SourceOptions
from converter.system.source import Source

if TYPE_CHECKING:
    from converter.ir.program import Program

_GRAPH_HEADERS = (b"mgbtest0", b"MGBC", b"MGBS", b"mgb000", b"packed_model")
_PICKLE_HEADERS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_PYTORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def _recognise(source: Source) -> str | None:
    head = source.head()
    if head.startswith(_GRAPH_HEADERS) or head[8:12] == b"mgv2":
        return "mge"
    if head.startswith(_PICKLE_HEADERS) and _PYTORCH_MAGIC not in head[:32]:
        # A MegEngine checkpoint names only NumPy. Accept it too, so that `load` can explain how to save a graph.
        return "tm" if b"megengine" in head or b"torch" not in head else None
    return None


def _load(source: Source, options: SourceOptions) -> Program:
    from .loading import load

    return load(source, options, _recognise(source))


def _rule_tables() -> Sequence[RuleTable]:
    from . import rules
    from .traced import rules as traced_rules

    return rules.rule, rules.mode, traced_rules.rule


_FORMATS = {
    "mge": Format("a MegEngine graph", ("input_shapes", "input_tensors", "output_tensors")),
    "tm": Format("a traced module", ("input_shapes",), "leave it out; to cut the graph, dump it as .mge first"),
}
frontend = Frontend("megengine", "megengine", _FORMATS, _recognise, _load, _rule_tables)
