"""The code of a TorchScript method, as plain instructions."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from ..graph.nodes import user_location

_MODULE_CALL = "convert::CallModule"


@dataclass(eq=False)
class Instruction:
    kind: str  # `aten.add` or `prim.If`
    inputs: list[int]
    outputs: list[int]
    blocks: list[Block]
    node: Any  # PyTorch's node, for the few instructions that need its attributes or types

    @functools.cached_property
    def schema(self) -> Any:
        """The operator's schema, or `None` if it has none, as for a call back into Python."""
        text = self.node.schema()
        return None if text == "(no schema)" or "(...)" in text else _parsed(text)

    @property
    def operator(self) -> str:
        """The operator's name with its overload, such as `aten.add.Tensor`."""
        return f"{self.kind}.{(self.schema and self.schema.overload_name) or 'default'}"

    @property
    def location(self) -> str | None:
        return user_location(self.node.sourceRange().partition("Serialized")[0])


@dataclass(eq=False)
class Block:
    inputs: list[int]
    instructions: list[Instruction]
    outputs: list[int]

    @functools.cached_property
    def always_raises(self) -> bool:
        return any(instruction.kind == "prim.RaiseException" for instruction in self.instructions)

    @property
    def error_message(self) -> str:
        """The constant parts of the message that the block raises."""
        text = next(x for x in self.instructions if x.kind == "prim.RaiseException").node.inputsAt(0)
        parts, pending = [], [text]
        while pending:
            text = pending.pop()
            if isinstance(constant := text.toIValue(), str):
                parts.append(constant)
            elif text.node().kind() in ("aten::add", "aten::format"):
                pending += [x for x in text.node().inputs() if x.type().kind() == "StringType"][::-1]
        return "".join(parts)


@functools.cache
def _parsed(text: str) -> Any:
    return torch._C.parse_schema(text)


class Code:
    """A graph with its functions inlined. Module calls are kept, so that each instruction's module path is known."""

    def __init__(self, graph: Any, module_types: Collection[str]) -> None:
        self._graph = graph = graph.copy()  # keep the graph alive, since it owns the nodes
        for call in graph.findAllNodes("prim::CallMethod"):
            if call.inputsAt(0).type().annotation_str in module_types:
                hidden = graph.create(_MODULE_CALL, list(call.inputs()), 1).s_("name", call.s("name"))
                hidden.insertBefore(call).output().setType(call.output().type())
                call.replaceAllUsesWith(hidden)
                call.destroy()
        torch._C._jit_pass_inline(graph)
        while graph.findNode("prim::fork"):
            torch._C._jit_pass_inline_fork_wait(graph)
            torch._C._jit_pass_inline(graph)
        self.body = _read_block(graph)


def _read_block(block: Any) -> Block:
    instructions = [
        Instruction(
            node.kind().replace(_MODULE_CALL, "prim::CallMethod").replace("::", "."),
            [value.unique() for value in node.inputs()],
            [value.unique() for value in node.outputs()],
            [_read_block(inner) for inner in node.blocks()],
            node,
        )
        for node in block.nodes()
    ]
    return Block([x.unique() for x in block.inputs()], instructions, [y.unique() for y in block.outputs()])
