"""Lowers a graph of ATen calls as it was captured, with its composite operators and in-place writes."""

from __future__ import annotations

import functools
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import dtypes, symbols
from converter.ir.builder import Builder, Skipped, Value
from converter.ir.nodes import dims_of
from converter.ir.sizes import Size
from converter.ir.symbols import Dim
from converter.ops.complex import COMPLEX_PARTS, Complex, Tensor, as_complex, map_parts, real_part
from converter.ops.fourier import pack, unpack

from ..graph import aliasing
from ..graph.expressions import Expressions
from ..graph.needless_guards import false_assertions, loose_cuts, only_reshaped, symbols_in
from ..graph.nodes import Declared, Graph, Node, Ref, flatten, user_location
from ..rules import rule
from ..rules.assertions import located
from .decomposition import decompose, has_decomposition
from .views import Cell, View
from .write_back import write_back

_PLACEMENT = ("layout", "device", "memory_format", "pin_memory", "non_blocking")
_TRUE_DIVISIONS = ("aten.div.Tensor", "aten.div.Scalar", "aten.true_divide.Tensor", "aten.divide.Tensor")
_SAVE_AGAIN = "the model is invalid or damaged: save it again"


def inner_names(graph: Graph, nodes: Sequence[Node]) -> Iterator[tuple[str, str, int]]:
    """Each tensor that these nodes make: its name in the graph, its module's path, and its number in that module."""
    counts: Counter[str] = Counter()
    for node in nodes:
        for name in node.outputs:
            if name in graph.declared:
                yield name, node.name, counts[node.name]
                counts[node.name] += 1


class Lowering:
    """Tracks the value of each name while one graph is lowered. `run` lowers the whole graph, and `step` one node."""

    def __init__(self, b: Builder, graph: Graph, outer: Lowering | None = None) -> None:
        self.b = b
        self.graph = graph
        self.decomposes = True  # whether a call that no rule takes is lowered through PyTorch's decomposition
        self.cells: dict[str, Cell] = {}
        # Maps each of PyTorch's symbolic sizes to our dimension. A subgraph's entries are not visible outside it.
        self._sizes: ChainMap[str, Dim] = outer._sizes.new_child() if outer else ChainMap()
        self._decomposing: tuple[str, ...] = outer._decomposing if outer else ()
        # The symbols in declared sizes that hold only under a guard which is not checked.
        self._loose: set[str] = outer._loose if outer else set()
        self._types_are_true: bool = outer._types_are_true if outer else True

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Lower the main graph, collecting refusals and recording intermediate values. Returns its outputs."""
        for name, value in zip(self.graph.inputs, inputs, strict=True):
            self.bind(name, value)
        if not self.graph.sizes_are_proven:
            self._loose.update(symbol for cut in loose_cuts(self.graph) for symbol in symbols_in(cut.size))
        nodes = aliasing.needed_nodes(self.graph)
        records = {name: (path, number) for name, path, number in inner_names(self.graph, nodes)}
        for node in nodes:
            with self.b.lowering(node.operator.removesuffix(".default"), node.name, user_location(node.trace)):
                for made, result in zip(node.outputs, self.step(node), strict=False):
                    if made in records and isinstance(result, Value):
                        self.b.record(result, *records[made])
        outputs: list[Any] = []
        with self.b.lowering("output", "output"):  # reading an output may propagate a write, which adds nodes
            outputs += self.resolve(self.graph.outputs)
        self.b.check()
        return outputs

    def call(self, *inputs: Any) -> list[Any]:
        """Lower this graph as a function, as part of the node that is being lowered."""
        for name, value in zip(self.graph.inputs, inputs, strict=True):
            self.bind(name, value)
        for node in aliasing.needed_nodes(self.graph):
            try:
                self.step(node)
            except Refusal as refusal:
                raise Refusal(f"{node.family}, inside it: {refusal.message}", refusal.hint) from refusal
        return flatten(self.resolve(self.graph.outputs))

    def bind(self, name: str, value: Any) -> None:
        self.cells[name] = Cell(value)
        self.learn_sizes(name)

    def learn_sizes(self, name: str) -> None:
        declared, value = self.graph.declared.get(name), self.cells[name].read()
        if declared and isinstance(value, Value | Complex):
            for text, size in zip(declared.sizes, dims_of(real_part(value)) or (), strict=False):
                if isinstance(text, str):
                    self._sizes.setdefault(text, size)

    def resolve(self, argument: Any) -> Any:
        """Convert an argument to the form that rules take. A subgraph becomes a function from inputs to outputs."""
        if isinstance(argument, list):
            return [self.resolve(part) for part in argument]
        if isinstance(argument, Graph):
            return lambda *inputs: type(self)(self.b, argument, self).call(*inputs)
        return self._cell(argument.name).read() if isinstance(argument, Ref) else argument

    def _cell(self, name: str) -> Cell:
        if name not in self.cells:
            raise Skipped if self.b.problems else Refusal(f"the value '{name}' is read, but no node produces it")
        return self.cells[name]

    def step(self, node: Node) -> list[Any]:
        """Lower one node, give its outputs their values, and return those."""
        plain, targets = aliasing.plain_form(node), aliasing.written(node)
        try:
            args = self.resolve(plain.args)
            kwargs = {key: self.resolve(value) for key, value in plain.kwargs.items() if key not in _PLACEMENT}
        except Skipped:
            if _rule_name(plain) is None and not has_decomposition(plain):
                rule.require(node.operator)
            raise
        if plain.family in ("aten.as_strided", "aten.as_strided_copy"):
            args, kwargs = self._over_memory(plain, args, kwargs)
        made = flatten(self._compute(plain, args, kwargs))
        if len(targets) > len(made) or (targets and not plain.operator.startswith("aten.")):
            raise Refusal("it writes to its arguments in a way that is not supported", "call it out of place")
        results = []
        for position, result in enumerate(made):
            name = node.outputs[position] if position < len(node.outputs) else None
            if result is not None and name in self.graph.declared:
                result = self._as_declared(result, self.graph.declared[name], node)
            if position < len(targets):
                result = self._write(targets[position], result, resizes=not aliasing.is_in_place(node))
                if name:
                    self.cells[name] = self.cells[targets[position]]
            elif name and result is not None:
                self.cells[name] = self._cell_for(node, position, result, args, kwargs)
            results.append(result)
        return results

    def _compute(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self._by_rule(node, args, kwargs)
        except Refusal as refusal:
            if node.operator in self._decomposing or not self.decomposes:
                raise
            try:
                decomposed = decompose(self.b, node, args, kwargs, self.graph)
                if decomposed is not None:
                    graph, inputs = decomposed
                    inner = Lowering(self.b, graph)
                    inner._decomposing = (*self._decomposing, node.operator)
                    return inner.call(*inputs)
            except Refusal as second:
                if _rule_name(node) is None and not self._decomposing:
                    message = (
                        f"{refusal.message}, and PyTorch's decomposition of it cannot be converted: {second.message}"
                    )
                    raise Refusal(message, second.hint or refusal.hint) from second
            raise

    def _by_rule(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            return rule.apply(_rule_name(node) or node.operator, self.b, args, {**kwargs, **self._context(node)})
        except (AttributeError, TypeError) as error:  # what a rule for real tensors raises when it gets a `Complex`
            if any(isinstance(x, Complex) for x in flatten([args, [*kwargs.values()]])):
                raise Refusal("it does not take complex tensors", "compute on the real and imaginary parts") from error
            raise

    def _context(self, node: Node) -> dict[str, Any]:
        """Settings that tell a rule what only the graph around its call shows."""
        if node.family in ("aten.chunk", "aten.unsafe_chunk") and self.graph.nodes:
            return {"parts": len(node.outputs)}
        if node.family == "aten.squeeze" and self._only_reshaped.intersection(node.outputs):
            return {"rank_matters": False}
        if node.family.endswith("_assert_scalar") and self._false_assertions.intersection(node.reads()):
            return {"needed": False}
        if node.family.endswith("_assert_scalar") and str(node.args[1:]).count("Runtime assertion failed"):
            return {"text": located(self.b, self._expressions.text(node.args[0], self._users_name))}
        return {}

    @functools.cached_property
    def _only_reshaped(self) -> set[str]:
        return only_reshaped(self.graph)

    @functools.cached_property
    def _false_assertions(self) -> set[str]:
        return false_assertions(self.graph)

    @functools.cached_property
    def _expressions(self) -> Expressions:
        return Expressions(self.graph)

    def _users_name(self, name: str) -> str:
        number = self._cell(name).read()
        symbol = number.symbol if isinstance(number, Size) else None
        return name if symbol is None or symbols.is_ours(symbol) else str(symbol)

    def _write(self, target: str, result: Tensor, *, resizes: bool) -> Tensor:
        cell = self._cell(target)
        old = cell.read()
        if not isinstance(old, Value | Complex):
            raise Refusal("it writes to an argument that is not a tensor", _SAVE_AGAIN)
        dtype = self.b.dtype(real_part(old))
        result = map_parts(lambda part: self.b.cast(part, dtype), result)
        if not resizes:
            map_parts(lambda part: self.b.assume_shape(part, self.b.dims(real_part(old))), result)
        cell.write(result)
        return result

    def _cell_for(self, node: Node, position: int, result: Any, args: list[Any], kwargs: dict[str, Any]) -> Cell:
        source = aliasing.viewed(node, position) if isinstance(result, Value | Complex) else None
        shares = source is not None and aliasing.shares_memory(node, source, str(node.outputs[position]), self.graph)
        if source is None or shares is False:
            return Cell(result)
        plain = aliasing.plain_form(node)

        def derive(parent: Tensor) -> Any:
            if plain.family == "aten.as_strided":
                raise Refusal("it reads a result of as_strided after a write to its memory", "write out of place")
            given = [_with(parent, source, argument, value) for argument, value in zip(plain.args, args, strict=True)]
            return flatten(self._compute(plain, given, kwargs))[position]

        restore = functools.partial(write_back, self.b, plain.operator, (args[1:], kwargs), derive)
        cell = Cell(result, self.cells[source], View(derive, restore, certain=shares is not None))
        if aliasing.is_in_place(node):  # such as `unsqueeze_`, which changes the tensor's shape but not its memory
            self.cells[source] = cell
        return cell

    def _over_memory(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """`as_strided` indexes its input's underlying memory, so pass its rule the base tensor in memory order."""
        if not isinstance(node.args[0], Ref):
            raise Refusal("its input is not a tensor", _SAVE_AGAIN)
        name = node.args[0].name
        base = self._bases.get(name, name)
        own, whole = (getattr(self.graph.declared.get(key), "layout", None) for key in (name, base))
        order = whole and aliasing.memory_order(whole)
        if own is None or order is None:
            raise Refusal("the memory layout of its input is unknown", "call contiguous() on the input")
        memory = rule.apply("aten.permute", self.b, [self._cell(base).read(), order], {})
        offset = args[3] if len(args) > 3 else kwargs.get("storage_offset")
        if offset is None and own.offset and any(isinstance(size, str) for size in self.graph.declared[base].sizes):
            raise Refusal("its input starts at an offset that may depend on dynamic sizes", "pass storage_offset")
        return [memory, *args[1:3]], {**kwargs, "storage_offset": own.offset if offset is None else offset}

    @functools.cached_property
    def _bases(self) -> dict[str, str]:
        return aliasing.bases(self.graph)

    def _as_declared(self, result: Any, declared: Declared, node: Node) -> Tensor:
        b = self.b
        dtype = COMPLEX_PARTS.get(declared.dtype, declared.dtype)
        if isinstance(result, Complex) and declared.dtype not in COMPLEX_PARTS:
            raise Refusal(f"its rule gives a complex result, and the graph declares {dtypes.name_of(dtype)}")
        if isinstance(result, Value) and declared.dtype not in COMPLEX_PARTS:
            # Some releases of torch declare `integers / 2` as integers, and derive the later types from that mistake.
            if node.operator in _TRUE_DIVISIONS and not dtype.is_floating_point():
                self._types_are_true = False
            dtype = dtype if self._types_are_true else b.dtype(result)
        if not isinstance(result, Complex):
            result = b.const(result, dtype)
            if declared.dtype in COMPLEX_PARTS:
                result = as_complex(b, result)
        return map_parts(lambda part: self._shaped(b.cast(part, dtype), declared, node), result)

    def _shaped(self, x: Value, declared: Declared, node: Node) -> Value:
        dims = dims_of(x) or tuple(symbols.unknown() for _ in declared.sizes if x.shape is None)
        pairs = list(zip(dims, declared.sizes, strict=False))
        if len(dims) != len(declared.sizes) or any(type(a) is type(b) is int and a != b for a, b in pairs):
            found, wanted = ([size if isinstance(size, int) else "?" for size in s] for s in (dims, declared.sizes))
            raise Refusal(f"its rule gives the shape {found}, and the graph declares {wanted}")
        if not any(map(symbols.is_ours, dims)):
            return x
        # Use the declared sizes for dimensions that we could not infer, with three exceptions. The length of a slice
        # with constant bounds on a dynamic axis is right only for sizes near the sample's. So is a size with a loose
        # symbol. A size inherited from an input was already handled at the node that introduced it.
        trusted = self.graph.sizes_are_proven or not (node.family == "aten.slice" and len(node.reads()) == 1)
        inherited = {size for name in node.reads() for size in self._dims(name)}
        assumed = [
            (self._sizes.setdefault(text, size) if isinstance(text, str) else text)
            if trusted and symbols.is_ours(size) and size not in inherited and not symbols_in(text) & self._loose
            else size
            for size, text in pairs
        ]
        return self.b.assume_shape(x, assumed)

    def _dims(self, name: str) -> Sequence[Dim]:
        value = self.cells[name].read()
        return dims_of(real_part(value)) or () if isinstance(value, Value | Complex) else ()


def _with(parent: Tensor, source: str, argument: Any, value: Any) -> Any:
    """A resolved argument, with `parent` wherever it named `source`."""
    if isinstance(argument, list):
        return [_with(parent, source, *pair) for pair in zip(argument, value, strict=True)]
    return parent if argument == Ref(source) else value


def has_rule(node: Node) -> bool:
    return _rule_name(aliasing.plain_form(node)) is not None


def _rule_name(node: Node) -> str | None:
    names = [node.operator, node.family]
    if node.family.removesuffix("_copy") in aliasing.VIEWS:
        names += [node.operator.replace("_copy", "", 1), node.family.removesuffix("_copy")]
    return next((name for name in names if name in rule), None)


def import_tensor(b: Builder, x: Value, dtype: DataType) -> Tensor:
    """Wrap an input of the model. A complex input arrives with a last axis of (real, imag)."""
    return Complex(*unpack(b, x)) if dtype in COMPLEX_PARTS else x


def export_tensor(b: Builder, x: Any) -> Value:
    """Turn a result into an output of the model. A complex result gets a last axis of (real, imag)."""
    return pack(b, x.real, x.imag) if isinstance(x, Complex) else b.const(x)
