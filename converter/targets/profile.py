"""What a profile says about a runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

import onnx_ir as ir

from converter.opsets.tables import Results
from converter.options import DEFAULT_OPSET, LOWEST_OPSET, NEWEST_OPSET, CompressionOptions
from converter.passes import Pass
from converter.targets.engines import Engine

# Takes a builder, a node and the node's inputs. Returns values that equal the node's outputs, or `None` if it cannot.
Substitute = Callable[..., Results]


@dataclass(frozen=True)
class Limit:
    """A kind of node that a runtime lacks or gets wrong."""

    operators: str  # separated by spaces; "*" is every operator
    reason: str  # follows the runtime's name in a sentence, as in "has no antialiasing"
    applies: Callable[[ir.Node], object] = lambda node: True
    instead: Substitute | None = None
    hint: str | None = None  # the user's next step, if the node cannot be replaced
    # Whether `instead` uses the same operator again, in a way that is safe. The limit then passes over that node.
    wraps: bool = False


@dataclass(frozen=True)
class Profile:
    name: str  # as `--target` takes it
    runtime: str  # as messages name it
    opset: int = DEFAULT_OPSET
    newest_opset: int = NEWEST_OPSET
    oldest_opset: int = LOWEST_OPSET
    # The operators that it runs, as `Conv` or `com.microsoft.Attention`. `None` is all of them.
    operators: Set[str] | None = None
    limits: Sequence[Limit] = ()
    # Whether a node that does not fit runs on the CPU instead. If so, it is reported, and otherwise refused.
    falls_back: bool = False
    needs_fixed_sizes: bool = False
    enforces_checks: bool = False
    inline_weights: bool = False  # unless --data is given, or the model is too large for one file
    # What the report warns of, if the model's inputs or outputs have this type.
    notes: Mapping[ir.DataType, str] = field(default_factory=dict)
    # Rewrites to the forms that it runs fastest. They follow the optimiser, and are skipped with it.
    passes: Callable[[CompressionOptions], Sequence[Pass]] = lambda compression: ()
    passes_after_compression: Callable[[CompressionOptions], Sequence[Pass]] = lambda compression: ()
    # Edits of the whole model, just before it is written.
    last_steps: Sequence[Callable[[ir.Model], None]] = ()
    engine: Engine | None = None  # runs a model in this runtime, where that is installed

    @property
    def opsets(self) -> range:
        return range(self.oldest_opset, self.newest_opset + 1)
