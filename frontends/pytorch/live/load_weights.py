"""`--weights`: matches a checkpoint's tensors to a module's, and loads them."""

from __future__ import annotations

import copy
import re
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from onnx_ir import DataType

from converter.errors import UsageError, first_line
from converter.ir.weights import Weight
from converter.system.source import Source

from ...common.unused_weights import first_few, is_ignored, refuse_unused
from ..files.checkpoints import read_checkpoint
from ..files.storage import UnsupportedTensor
from .tensors import to_tensor

_WRAPPERS = ("state_dict.", "model_state_dict.", "model.")
# Keys that cannot change a result: BatchNorm's counter, the counters that the profiler `thop` leaves in a model, and
# the state of the training loop.
_BOOKKEEPING = re.compile(
    r"(.*\.)?(num_batches_tracked|total_ops|total_params)"
    r"|epoch|(global_)?step|iter(ation)?|(best|val|train)_(loss|acc|accuracy|score)|loss"
    r"|(optimizer|(lr_)?scheduler)(_states?|_state_dict)?\..*|\w*rng_state"
)


def load_weights(
    module: Any, path: Path, prefix: str | None, ignored: Sequence[str] = (), source: Source | None = None
) -> list[str]:
    """Load the checkpoint into the module, and return notes for the user.

    `ignored` is the value of `--ignore-weights`. `source` records the shards, if `path` is an index of them.
    """
    checkpoint = read_checkpoint(path, source or Source(path))
    saved = {_uncompiled(key): weight for key, weight in checkpoint.weights.items()}
    own = module.state_dict(keep_vars=True)
    prefix, rivals = _choose_prefix(saved, own, prefix, path)
    matched = {
        key: weight
        for key, weight in _under(saved, prefix).items()
        if not (is_ignored(key, ignored) or is_ignored(prefix + key, ignored))
        and (key in own or not (_BOOKKEEPING.fullmatch(key) or (prefix + key).startswith(tuple(rivals))))
    }
    unreadable = [key for key, weight in matched.items() if isinstance(weight, UnsupportedTensor) and key not in own]
    refuse_unused(path, unreadable, ())
    tensors = {key: _tensor(weight) for key, weight in matched.items()}
    tensors |= _tied(matched, tensors, own, path)
    recorded = _under({_uncompiled(key): entry for key, entry in checkpoint.metadata.items()}, prefix)
    missing, extra = _load(module, tensors, {key.rstrip("."): entry for key, entry in recorded.items()}, path)
    if missing := [key for key in missing if not key.endswith("num_batches_tracked")]:
        raise UsageError(
            f"{path} lacks {len(missing)} of the model's {len(own)} tensors: {first_few(missing)}",
            f"its keys are {first_few(saved)}; check that it is this model's, or give --weights-prefix",
        )
    refuse_unused(path, [key for key in extra if not _is_already_held(module, key, tensors.get(key))], ())
    # Keys beside the prefix belong to other modules, such as the loss or the teacher in a Lightning checkpoint.
    wrapper = next((wrapper for wrapper in _WRAPPERS if prefix.startswith(wrapper)), prefix)
    beside = [key for key in _under(saved, wrapper) if not (wrapper + key).startswith(prefix)]
    return [f"{path.name} has {len(beside)} tensors of other modules: {first_few(beside)}"] if beside else []


def copy_for_loading(module: Any) -> Any:
    """A copy of the caller's module, so that the module itself keeps its weights."""
    # Pruning and `weight_norm` keep a computed tensor as an attribute, which `deepcopy` refuses.
    held = (x for part in module.modules() for x in (*vars(part).values(), *part.buffers(recurse=False)))
    copies = {id(x): x.detach().clone() for x in held if isinstance(x, torch.Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy(module, copies)
    except Exception as error:  # a module may hold anything, such as a lock or an open file
        raise UsageError(
            f"weights= loads into a copy of the module, and it cannot be copied: {first_line(error)}",
            "load the weights yourself with load_state_dict, and leave weights= out",
        ) from error


def _uncompiled(key: str) -> str:
    return key.replace("_orig_mod.", "")  # which `torch.compile` adds


def _under(saved: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): entry for key, entry in saved.items() if key.startswith(prefix)}


def _tensor(weight: Weight) -> torch.Tensor:
    is_float8 = weight.dtype.is_floating_point() and weight.dtype.bitwidth == 8
    return to_tensor((weight.cast(DataType.FLOAT) if is_float8 else weight).numpy())


def _choose_prefix(
    saved: Mapping[str, Weight], own: Mapping[str, Any], given: str | None, path: Path
) -> tuple[str, list[str]]:
    """The prefix of the model's keys, and the prefixes of any other sets of weights for it that lie under that one."""
    held: dict[str, set[Hashable]] = {}
    for key in saved:
        for at in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if key[at:] in own and not key.endswith("num_batches_tracked"):
                held.setdefault(key[:at], set()).add(_identity(own[key[at:]]))
    allowed = list(held) if given is None else _meant_by(given, list(held), saved, path)
    most = max((len(held.get(prefix, ())) for prefix in allowed), default=0)
    chosen, *others = [prefix for prefix in allowed if len(held.get(prefix, ())) == most] or [""]
    if not all(_same(saved.get(chosen + key), saved.get(other + key)) for other in others for key in own):
        names = [prefix.rstrip(".") or "." for prefix in (chosen, *others)]
        raise UsageError(
            f"{path} holds weights for this model more than once, under {first_few(names)}",
            "choose with --weights-prefix",
        )
    inner = (prefix for prefix in held if prefix != chosen and prefix.startswith(chosen))
    return chosen, [prefix for prefix in inner if len(held[prefix]) >= most]


def _meant_by(given: str, found: Sequence[str], saved: Mapping[str, Weight], path: Path) -> list[str]:
    """The prefixes that `--weights-prefix` may mean. It may leave out a usual wrapper, and an end such as `module`."""
    name = _uncompiled(given + ".").rstrip(".")
    starts = [wrapper + name + "." * bool(name) for wrapper in ("", *_WRAPPERS)]
    for start in starts:
        if meant := [start] if start in found else [prefix for prefix in found if prefix.startswith(start)]:
            return meant
    if present := [start for start in starts if _under(saved, start)]:
        return present[:1]
    raise UsageError(f"no key of {path} starts with '{name}'", f"its keys are {first_few(saved)}")


def _same(first: Weight | None, second: Weight | None) -> bool:
    if first is None or second is None:
        return first is second
    return (first.dtype, first.dims) == (second.dtype, second.dims) and first.tobytes() == second.tobytes()


def _identity(tensor: Any) -> Hashable:
    """Equal for tied tensors, which are one object, or two views of the same memory."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return (tensor.data_ptr(), tensor.shape, tensor.stride()) if is_plain and tensor.data_ptr() else id(tensor)


def _tied(
    saved: Mapping[str, Weight], tensors: Mapping[str, Any], own: Mapping[str, Any], path: Path
) -> dict[str, Any]:
    """The tensors for the other names of each tied weight, which is often saved under only one."""
    first: dict[Hashable, str] = {}
    for key in filter(saved.__contains__, own):
        other = first.setdefault(_identity(own[key]), key)
        if other != key and not _same(saved[other].cast(saved[key].dtype), saved[key]):
            raise UsageError(
                f"the model ties '{other}' and '{key}' into one weight, and {path} has different values for them",
                "build the model as it was trained, or leave one of the two out with --ignore-weights",
            )
    return {key: tensors[first[_identity(x)]] for key, x in own.items() if key not in saved and _identity(x) in first}


def _load(module: Any, tensors: Mapping[str, Any], metadata: Mapping[str, Any], path: Path) -> Any:
    """Returns the missing keys and the unexpected ones. `metadata` tells each submodule which version saved it."""
    current = module.state_dict(keep_vars=True)
    on_meta = any(getattr(tensor, "is_meta", False) for tensor in current.values())
    # Some modules, such as MNASNet, refuse weights that have no version, and safetensors cannot store one.
    errors = []
    for versions in [metadata] if metadata else [metadata, getattr(current, "_metadata", {})]:
        state: Any = OrderedDict(tensors)
        state._metadata = {name: {**entry, "assign_to_params_buffers": on_meta} for name, entry in versions.items()}
        try:
            return module.load_state_dict(state, strict=False, assign=on_meta)
        except Exception as error:  # a module's own loading code may raise anything
            errors.append(error)
    reason = " ".join(str(errors[-1]).split("\n")[1:2]).strip() or first_line(errors[-1])
    raise UsageError(f"{path} does not fit the model: {reason}", "build the model as it was trained") from errors[-1]


def _is_already_held(module: Any, key: str, tensor: torch.Tensor | None) -> bool:
    """Whether the module computes this very tensor itself, as it does for a buffer that it no longer saves."""
    held = module
    for name in key.split("."):
        held = getattr(held, name, None)
    if tensor is None or not isinstance(held, torch.Tensor) or held.is_meta:
        return False
    return bool(torch.equal(held.to("cpu", tensor.dtype), tensor))
