"""`--weights`: matches a checkpoint's tensors to a module's, and loads them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from converter.errors import UsageError, first_line
from converter.ir.weights import Weight
from frontends.pytorch.files.checkpoints import read_weights
from frontends.pytorch.live.tensors import to_tensor

_WRAPPERS = ("state_dict.", "model_state_dict.", "model.")


def load_weights(module: Any, path: Path, prefix: str | None) -> list[str]:
    """Load the checkpoint into the module. Returns notes for the user."""
    saved = {key.replace("_orig_mod.", ""): weight for key, weight in read_weights(path).items()}
    own = module.state_dict(keep_vars=True)
    prefix = _inferred_prefix(saved, own, path) if prefix is None else _given_prefix(saved, prefix, path)
    matched = _under(saved, prefix)
    on_meta = any(getattr(tensor, "is_meta", False) for tensor in own.values())
    tensors = {key: to_tensor(weight.numpy()) for key, weight in matched.items()}
    # Tied tensors are often saved once.
    loaded = {id(own[key]): tensor for key, tensor in tensors.items() if key in own}
    tensors |= {key: loaded[id(tensor)] for key, tensor in own.items() if key not in tensors and id(tensor) in loaded}
    try:
        missing, extra = module.load_state_dict(tensors, strict=False, assign=on_meta)
    except RuntimeError as error:
        reason = " ".join(str(error).split("\n")[1:2]).strip() or first_line(error)
        raise UsageError(f"{path} does not fit the model: {reason}", "build the model as it was trained") from error
    if missing:
        raise UsageError(
            f"{path} lacks {len(missing)} of the model's {len(own)} tensors: {first_few(missing)}",
            f"its keys are {first_few(saved)}; check that it is this model's, or give --weights-prefix",
        )
    wrapper = next((wrapper for wrapper in _WRAPPERS if prefix.startswith(wrapper)), prefix)
    extra += [key for key in _under(saved, wrapper) if not (wrapper + key).startswith(prefix)]
    return [f"{path.name} has {len(extra)} tensors that the model does not use: {first_few(extra)}"] if extra else []


def _under(saved: Mapping[str, Weight], prefix: str) -> dict[str, Weight]:
    return {key.removeprefix(prefix): weight for key, weight in saved.items() if key.startswith(prefix)}


def _given_prefix(saved: Mapping[str, Weight], prefix: str, path: Path) -> str:
    prefix = prefix.replace("_orig_mod.", "").rstrip(".")
    for candidate in (wrapper + prefix + "." * bool(prefix) for wrapper in (*_WRAPPERS, "")):
        if _under(saved, candidate):
            return candidate
    raise UsageError(f"no key of {path} starts with '{prefix}'", f"its keys are {first_few(saved)}")


def _inferred_prefix(saved: Mapping[str, Weight], own: Collection[str], path: Path) -> str:
    starts = ((key, at) for key in saved for at in range(len(key)) if at == 0 or key[at - 1] == ".")
    matches = Counter(key[:at] for key, at in starts if key[at:] in own)
    most = max(matches.values(), default=0)
    best = [prefix for prefix, count in matches.items() if count == most]
    best = [""] if "" in best else [prefix for prefix in best if prefix.startswith("state_dict.")] or best
    if len(best) > 1:
        raise UsageError(
            f"{path} holds weights for this model more than once, under {first_few(best)}",
            "choose with --weights-prefix",
        )
    return best[0] if best else ""


def first_few(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in list(names)[:4]) + ", ..." * (len(names) > 4) or "none"
