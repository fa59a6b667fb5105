"""The optimiser: one rewrite a file, and the list that orders them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from converter.ir.editing import remove_unused

# A pass takes the main graph, also rewrites its subgraphs, and says whether it changed anything.
Pass = Callable[[ir.Graph], bool]

PASSES: Sequence[Pass] = (remove_unused,)


def optimize(model: ir.Model, after_pass: Callable[[str], None] | None = None) -> None:
    """Run the passes. `after_pass` is told the name of each one that changed the model, which is valid then."""
    for rewrite in PASSES:
        if rewrite(model.graph) and after_pass:
            after_pass(rewrite.__name__)
