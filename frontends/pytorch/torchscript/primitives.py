"""Constants, attributes, `with` blocks, and queries about tensors and the environment."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import torch
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir import symbols
from converter.ir.builder import Value
from converter.ir.sizes import Size
from converter.ops.complex import COMPLEX_PARTS, real_part, type_of

from ..graph.guards import Condition
from ..graph.nodes import Placement, Ref, flatten
from ..live.tensors import argument, element_type
from ..lowering.control.heap import UNDEFINED, Box
from ..rules import rule
from .attributes import CPU, Member, Module
from .containers import numbers_as_tensor
from .table import DECLINED, Machine, operation
from .tensors import numbered_type, type_number

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "TensorType": (Ref,), "IntType": (int, Size), "FloatType": (float,), "BoolType": (bool,), "StringType": (str,),
    "NoneType": (type(None),), "DeviceObjType": (Placement,),
}  # fmt: skip

# Instructions with a constant result, given that all tensors are dense and on the CPU.
_ALWAYS = {
    **{f"prim.is_{name}": False for name in ("nested", "sparse", "sparse_csr", "quantized", "mkldnn")},
    **{f"prim.is_{name}": False for name in ("cuda", "meta", "mps", "xla", "xpu", "vulkan", "mtia")},
    **dict.fromkeys(("aten.is_autocast_enabled", "aten.is_autocast_cpu_enabled", "aten.has_torch_function"), False),
    **dict.fromkeys(("prim.is_cpu", "aten.is_scripting"), True),
    **dict.fromkeys(("prim.device", "aten.device"), CPU),
    "prim.type": "cpu",
    "prim.layout": 0,
    "prim.Uninitialized": UNDEFINED,
    # This only guards the nested-tensor path of `nn.TransformerEncoder`, which is refused if it is taken.
    "aten._nested_tensor_from_mask_left_aligned": True,
    **dict.fromkeys(("prim.Print", "aten.warn"), None),
}
for _kind, _answer in _ALWAYS.items():
    operation(_kind, moves=True)(lambda m, *_, answer=_answer: answer)


@operation("prim.Constant")
def constant(m: Machine) -> Any:
    node = m.instruction.node
    return UNDEFINED if node.output().type().kind() == "FunctionType" else m.attributes.constant(node)


@operation("prim.unchecked_cast", "prim.unchecked_unwrap_optional", "aten._unwrap_optional", moves=True)
@operation("aten.cpu", "aten.cuda", "prim.data", "aten.detach_", "aten.requires_grad_")
def same(m: Machine, x: Any, *_: Any) -> Any:
    return x


@operation("prim.GetAttr")
def get_attribute(m: Machine, owner: Module | Box) -> Any:
    name = m.instruction.node.s("name")
    return m.attributes.get(owner, name, m.instruction.node) if isinstance(owner, Module) else m.heap.read(owner)[name]


@operation("prim.SetAttr")
def set_attribute(m: Machine, owner: Module | Box, x: Any) -> None:
    name = m.instruction.node.s("name")
    if isinstance(owner, Module):
        m.attributes.assign(owner, name, x)
    else:
        m.heap.write(owner, m.heap.read(owner) | {name: x})


@operation("prim.ModuleContainerIndex")
def submodule(m: Machine, container: Module, key: Any) -> Any:
    if isinstance(key, Size):
        raise Refusal("which module it calls is known only when the model runs", "loop over the modules with an `if`")
    if isinstance(key, int):
        key = torch._C.ModuleDict(container.script).items()[key][0]
    return m.attributes.get(container, key)


@operation("prim.CreateObject")
def new_object(m: Machine) -> Box:
    return m.heap.box({})


@operation("prim.EnumValue", "prim.EnumName")
def enum_part(m: Machine, member: Member) -> Any:
    return getattr(member, m.instruction.kind.removeprefix("prim.Enum").lower())


@operation("prim.Enter")
def enter(m: Machine, manager: Box) -> None:
    name = m.instruction.node.input().type().annotation_str.rpartition(".")[2]
    m.gradients.append(m.gradients[-1] and name != "no_grad")
    if name not in ("no_grad", "record_function"):
        raise Refusal(f"a `with {name}` block is not supported", "remove it; for autocast, use --precision")


@operation("prim.Exit")
def leave(m: Machine, manager: Box) -> None:
    m.gradients.pop()


@operation("aten.is_grad_enabled")
def is_grad_enabled(m: Machine) -> bool:
    """True outside `no_grad`, as in an ordinary call. This keeps transformer layers off their fused path."""
    return m.gradients[-1]


@operation("prim.requires_grad")
def requires_grad(m: Machine, x: Ref) -> bool:
    return x in m.attributes.trainable


@operation("aten.__is__", "aten.__isnot__")
def is_same(m: Machine, left: Any, right: Any) -> bool:
    if isinstance(left, bool) != isinstance(right, bool) and any(isinstance(x, Value) for x in (left, right)):
        raise Refusal("it uses `is` on a boolean that is known only when the model runs", "use == in its place")
    return m.heap.is_same(left, right) == (m.instruction.kind == "aten.__is__")


@operation("prim.isinstance")
def is_instance(m: Machine, x: Any) -> bool:
    return any(_is_a(m, x, kind) for kind in m.instruction.node.tys("types"))


def _is_a(m: Machine, x: Any, kind: Any) -> bool:
    name, parts = kind.kind(), kind.containedTypes()
    if name in _PYTHON_TYPES:
        own = (bool if x.dtype == DataType.BOOL else float) if isinstance(x, Value) else type(x)
        return own in _PYTHON_TYPES[name]
    if name in ("TupleType", "AnyTupleType"):
        fits = isinstance(x, tuple) and (name == "AnyTupleType" or len(x) == len(parts))
        return fits and all(_is_a(m, *pair) for pair in zip(x, parts, strict=False))
    if name in ("ListType", "AnyListType"):
        content = m.heap.read(x) if isinstance(x, Box) else {}
        elements = content if isinstance(content, tuple) else [Ref("")]
        return not isinstance(content, dict) and all(_is_a(m, y, part) for y in elements for part in parts)
    if not isinstance(x, Box | Module | tuple) and name in ("DictType", "ClassType"):
        return False
    raise Refusal(f"a test for the type {kind} is not supported")


def _about_type(answer: Callable[[DataType], Any]) -> Callable[..., Any]:
    return lambda m, x: answer(type_of(m.b, m.heap.read(x)))


operation("prim.dtype")(_about_type(type_number))
operation("aten.is_floating_point")(_about_type(DataType.is_floating_point))
operation("aten.is_complex")(_about_type(COMPLEX_PARTS.__contains__))
operation("aten.element_size")(_about_type(lambda dtype: argument(dtype).itemsize))


@operation("aten.promote_types")
def promote_types(m: Machine, *numbers: int) -> int:
    return type_number(element_type(torch.promote_types(*(argument(numbered_type(number)) for number in numbers))))


@operation("aten.dim")
def rank(m: Machine, x: Ref) -> int:
    return m.b.rank(real_part(m.heap.read(x)))


@operation("prim.shape")
def shape(m: Machine, x: Ref) -> Box:
    return m.heap.box(tuple(m.b.shape(real_part(m.heap.read(x)))))


@operation("prim.abs")
def absolute(m: Machine, x: Any) -> Any:
    return m.heap.tensor(rule.apply("aten.abs", m.b, [m.heap.read(x)], {})) if isinstance(x, Ref) else DECLINED


@operation("prim.NumToTensor")
def number_to_tensor(m: Machine, number: Any) -> Ref:
    return m.heap.tensor(numbers_as_tensor(m, number))


@operation("aten.tensor", "aten.as_tensor")
def tensor(m: Machine, data: Any, dtype: int | None = None, *_: Any) -> Ref:
    if isinstance(data, Ref):
        x = m.heap.read(data)
        if dtype is None or numbered_type(dtype) == type_of(m.b, x):
            return data
    else:
        x = numbers_as_tensor(m, data)
        if dtype is None:
            is_float = x.dtype == DataType.DOUBLE or "float" in str(m.instruction.node.inputsAt(0).type())
            return m.heap.tensor(m.b.cast(x, DataType.FLOAT) if is_float else x)
    return m.heap.tensor(rule.apply("aten.to", m.b, [x, numbered_type(dtype)], {}))


@operation("prim.tolist")
def to_list(m: Machine, tensor: Ref, *_: Any) -> Any:
    def listed(x: Value) -> Any:
        if not m.b.rank(x):
            return rule.apply("aten.item", m.b, [x], {})
        return m.heap.box(tuple(listed(m.b.Gather(x, index)) for index in range(m.b.dim(x, 0))))

    return listed(m.heap.read(tensor))


@operation("aten.squeeze", "aten.squeeze_")
def note_squeezed(m: Machine, x: Ref, *axes: Any) -> Any:
    dims = m.b.dims(real_part(m.heap.read(x)))
    named = [dims[axis] for axis in flatten(m.heap.plain(axes))] if axes and dims else dims
    sizes = [size for size in named if isinstance(size, str) and not symbols.is_ours(size)]
    m.squeezed += [Condition(ast.Compare(ast.Name(size), [ast.NotEq()], [ast.Constant(1)])) for size in sizes]
    return DECLINED
