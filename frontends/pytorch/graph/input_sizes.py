"""The input shapes of a captured model: its dynamic sizes, under the user's names, and the conditions on them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from converter.errors import UnsupportedModelError, UsageError
from converter.options import Dims

from ...common.inputs import check_fixed_sizes, check_rank
from .guards import Condition, axis_key, essential, is_incidental, solved
from .needless_guards import layout_tests, loose_cuts
from .nodes import Export, Graph, flatten


@dataclass
class Interface:
    shapes: dict[str, Dims]  # by the user's name of each tensor
    conditions: list[Condition]
    sampled: dict[str, int]  # what each dynamic size was when the model was captured
    squeezed: list[Condition]  # that no squeezed size is 1; the rule for `squeeze` checks these itself
    stated: list[Condition] = field(default_factory=list)  # conditions that always apply, even if they look incidental
    state: dict[str, Dims] = field(default_factory=dict)  # the shapes of further inputs, which hold the model's state

    @property
    def checked(self) -> list[Condition]:
        """The conditions that become run-time checks."""
        return list({str(condition): condition for condition in [*essential(self.conditions), *self.stated]}.values())

    def admits(self, sizes: Mapping[str, int]) -> bool:
        return all(condition.holds(sizes) for condition in [*self.squeezed, *self.stated]) and all(
            condition.holds(sizes) or condition.is_incidental() for condition in self.conditions
        )


def interface_of(export: Export, wanted: Mapping[str, Dims]) -> Interface:
    """`wanted` is `--input-shape`. It can name or fix a dynamic size, but cannot make a fixed size dynamic."""
    declared = {key: export.graph.declared[key] for key in export.inputs if key in export.graph.declared}
    symbols: dict[str, int | str] = {}
    for key, tensor in declared.items():
        name = export.inputs[key]
        if name in wanted:
            _check(name, wanted[name], tensor.sizes)
            for size, given in zip(tensor.sizes, wanted[name], strict=True):
                if isinstance(size, str):
                    symbols.setdefault(size, given)
    shapes: dict[str, Dims] = {}
    sampled: dict[str, int] = {}
    axes: dict[str, int | str] = {}
    texts = list(export.guards)
    derived: dict[str, str] = {}  # symbols that are no axis's size, as `s0` in `32*s0`
    for key, tensor in declared.items():
        name = export.inputs[key]
        shapes[name] = wanted.get(name) or tuple(
            size if isinstance(size, int) else symbols.setdefault(size, f"{name}_dim{axis}")
            for axis, size in enumerate(tensor.sizes)
        )
        for axis, (size, given) in enumerate(zip(tensor.sizes, shapes[name], strict=True)):
            axes[axis_key(key, axis)] = given
            axes.setdefault(axis_key(name, axis), given)
            if isinstance(size, str):
                solution = solved(size, axis_key(key, axis))
                if (
                    solution
                    and not any(solution[0] in other.sizes for other in declared.values())
                    and solution[0] not in derived
                ):
                    derived[solution[0]] = solution[1]
                    texts.append(solution[2])
                else:
                    texts.append(f"{axis_key(key, axis)} == {size}")
            if isinstance(given, str):
                sampled.setdefault(given, tensor.layout.sizes[axis] if tensor.layout else 2)
    for symbol, (lower, upper) in export.ranges.items():
        texts += [f"{symbol} >= {lower}"] * (lower is not None) + [f"{symbol} <= {upper}"] * (upper is not None)

    def read(text: str) -> Condition | None:
        return Condition.read(re.sub(r"\bs\d+\b", lambda found: derived.get(found[0], found[0]), text), symbols | axes)

    conditions = []
    for text in texts:
        condition = read(text)
        if condition and condition.names:
            conditions.append(condition)
        elif condition and not condition.holds({}) and not is_incidental(text):
            raise UsageError(
                f"--input-shape violates a condition that the graph was captured under: {condition} is false",
                "give other sizes, or names; or convert the model's source",
            )

    def on_inputs(text: str) -> Condition | None:
        condition = read(text)
        return condition if condition and condition.names else None

    unsqueezed = [condition for size in _squeezed_sizes(export.graph) if (condition := on_inputs(f"{size} != 1"))]
    needless = _needless(export.graph, conditions, on_inputs)
    conditions = [x for x in conditions if x not in needless]
    return _with_pinned_sizes(Interface(shapes, conditions, sampled, unsqueezed), export, wanted)


def _needless(graph: Graph, conditions: list[Condition], read: Callable[[str], Condition | None]) -> list[Condition]:
    """The conditions that only describe shapes and strides, and the ranges that capture concluded from them."""

    def matching(texts: Iterable[str], among: list[Condition]) -> list[Condition]:
        wanted = list(filter(None, map(read, dict.fromkeys(texts))))
        return [x for x in among if any(map(x.is_same_as, wanted))]

    def with_their_ranges(found: list[Condition]) -> list[Condition]:
        return found + [x for x in conditions if any(guard.implies_bound(x) for guard in found)]

    significant = [x for x in conditions if not x.is_incidental()]
    tests = matching(layout_tests(graph), [x for x in significant if x.excludes()])
    tests += with_their_ranges([x for x in conditions if x.counts_elements()])
    cuts = matching((f"({cut.size}) < ({cut.bound})" for cut in loose_cuts(graph)), significant)
    # Another condition on the same size may be about the slice's result, and hold for it only if nothing is cut.
    others = {name for x in significant if x not in [*tests, *cuts] and not x.bounds() for name in x.names}
    return tests + with_their_ranges([x for x in cuts if not x.names & others])


def _squeezed_sizes(graph: Graph) -> Iterator[str]:
    """The dynamic sizes that are squeezed.

    PyTorch drops such an axis if its size is 1, but an ONNX graph has fixed ranks. Verification avoids those sizes.
    """
    for node in graph.nodes:
        if node.family in ("aten.squeeze", "aten.squeeze_") and (declared := graph.declared.get(node.reads()[0])):
            sizes = declared.sizes
            axes = [axis for axis in flatten(node.args[1:]) if isinstance(axis, int)] or range(len(sizes))
            yield from (size for axis in axes if sizes and isinstance(size := sizes[axis], str))


def _check(name: str, wanted: Dims, captured: Dims) -> None:
    check_rank(name, wanted, captured)
    for axis, (given, size) in enumerate(zip(wanted, captured, strict=True)):
        if isinstance(size, int) and isinstance(given, str):
            raise _cannot_be_dynamic(given, size, f"axis {axis} of '{name}'")
    check_fixed_sizes(name, wanted, captured, "export the model again with that size, or convert its source")


def _with_pinned_sizes(interface: Interface, export: Export, wanted: Mapping[str, Dims]) -> Interface:
    """Replace each dynamic size that a guard fixes, such as `n == 4`, with its number."""
    pins = dict(pin for condition in interface.conditions if (pin := condition.pin()))
    if not pins:
        return interface
    for shape in wanted.values():
        for size in shape:
            if isinstance(size, str) and size in pins:
                raise _cannot_be_dynamic(size, pins[size], "by a guard of its graph")
    shapes = {name: tuple(pins.get(str(size), size) for size in shape) for name, shape in interface.shapes.items()}
    return interface_of(export, shapes)


def _cannot_be_dynamic(name: str, size: int, where: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"the dimension '{name}' cannot be dynamic: the model fixes it at {size} ({where})",
        f"write {size} in place of {name} in --input-shape, or change the code that needs that size "
        "(int(x.shape[0]), a loop over x and sometimes len(x) fix a size; x.shape[0] keeps it dynamic)",
    )
