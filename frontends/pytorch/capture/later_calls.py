"""Finds out whether later calls of a model compute what its first one does, and what they need from it.

If a call changes the module or draws random numbers, we trace a second call on the same inputs. That tells a cache from
state, and seeded numbers from random ones.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from converter.errors import UnsupportedModelError
from converter.options import Dims

from .numbers import Number, Reach, hint_of
from .questions import SecondCall
from .rewriting import Rewriter
from .run import Plan, Run, first_value
from .snapshot import is_alike
from .sym_numbers import unwrap
from .tensors import Entry, Traced, sample_value


def changed_paths(run: Run) -> list[str]:
    written = run.changed_tensors()
    paths = [*run.before.changes(run.after), *(path for path, x in run.before.leaves.items() if id(x) in written)]
    return [path for path in dict.fromkeys(paths) if path not in run.plan.state]


def better_plan(run: Run, rewriter: Rewriter, *, drew_in_python: bool) -> Plan | None:
    """A plan for tracing again, or `None` if the run's graph is right for every call."""
    plan, changed = run.plan, changed_paths(run)
    state = {path: _loosened(run, path, shape) for path, shape in plan.state.items()}
    if state != plan.state:
        return dataclasses.replace(plan, state=state)
    if not (changed or run.changed_tensors() or run.tracer.draws.states or drew_in_python):
        return None
    first_results = [_copied(y) for y in run.outputs]
    first_values = {path: _copied(_left_by(run, path)) for path in changed}
    run.before.put_back(plan.state)
    questions = SecondCall(plan.call.model, rewriter)
    second = Run(dataclasses.replace(plan, shapes={}, sums={}, state={}), rewriter, questions, run)
    try:
        second.trace()
        drifting = [x for x in changed_paths(second) if not is_alike(first_values.get(x), _value(_left_by(second, x)))]
        repeats = not questions.refusal and _gives(second, first_results) and not questions.reads_earlier_call
    except Exception:  # the model's own code may raise anything
        drifting, repeats = changed, False
    finally:
        second.undo()
    if questions.must_repeat:
        return dataclasses.replace(plan, loads_weights=plan.loads_weights or questions.needs_weights)
    if constant := run.tracer.draws.same_in(second.tracer.draws) - plan.constant_draws:
        return dataclasses.replace(plan, constant_draws=plan.constant_draws | constant)
    # Where the values decide a number, other inputs than the sample may make it drift.
    drifting += [path for path in changed if _follows_values(_left_by(run, path))]
    found = [path for path in changed if (path in drifting or not repeats) and _can_be_state(run, path)]
    if found:
        return dataclasses.replace(
            plan, state=state | {x: tuple(first_value(run.before.leaves[x]).shape) for x in found}
        )
    if not repeats:
        raise _other_answers(changed)
    return None


def _left_by(run: Run, path: str) -> Any:
    return run.tracer.weights.current(run.after.leaves.get(path))


def _follows_values(x: Any) -> bool:
    if isinstance(x, Traced):
        return bool(x.entry.reach >= Reach.VALUES and x.entry.memory.is_conditional)
    return isinstance(number := unwrap(x), Number) and number.reach >= Reach.VALUES


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Entry) else hint_of(sample_value(x))


def _copied(x: Any) -> Any:
    value = _value(x)
    return value.clone() if isinstance(value, torch.Tensor) else value.copy() if hasattr(value, "ndim") else value


def _gives(second: Run, results: list[Any]) -> bool:
    traced = [y for y in [*second.outputs] if isinstance(y, Entry | Number)]
    if len(second.outputs) != len(results) or any(y.reach == Reach.EARLIER for y in traced):
        return False
    return all(map(is_alike, results, map(_value, second.outputs)))


def _can_be_state(run: Run, path: str) -> bool:
    old, new = run.before.leaves.get(path), _value(_left_by(run, path))
    if isinstance(old, torch.Tensor):
        is_alone = sum(x is old for x in run.before.leaves.values()) == 1
        return isinstance(new, torch.Tensor) and (is_alone or run.after.leaves[path] is old)
    if type(old) is bool:
        return type(new) is bool and _follows_values(_left_by(run, path))
    return type(old) in (int, float) and type(new) in (int, float)


def _loosened(run: Run, path: str, shape: Dims) -> Dims:
    """The shape of a piece of state, with a name for each size that a call changes."""
    old, new = run.inputs[path], run.next_state[path]
    if (len(old.dims), old.value.dtype) != (len(new.dims), new.value.dtype):
        if path not in needed_state(run):
            return shape
        raise UnsupportedModelError(
            f"the model keeps '{path}' between calls, and a call changes its type or its number of axes",
            "start it as a tensor of the type and rank that it has later; an axis may have the size 0",
        )
    name = path.replace(".", "_")
    return tuple(size if size == new.dims[axis] else f"{name}_dim{axis}" for axis, size in enumerate(shape))


def needed_state(run: Run) -> list[str]:
    """The pieces of state that an output or a check depends on, in this call or a later one."""
    needed: list[str] = []
    while True:
        read = run.tracer.recording.names_needed_by([*run.outputs, *(run.next_state[path] for path in needed)])
        found = [path for path in run.plan.state if run.inputs[path].name in read]
        if found == needed:
            return needed
        needed = found


def _other_answers(changed: list[str]) -> UnsupportedModelError:
    if not changed:
        return UnsupportedModelError(
            "the model gives other answers when it is called again, by Python's random numbers or a global variable",
            "draw random numbers with torch, and keep state in buffers",
        )
    return UnsupportedModelError(
        f"the model changes '{changed[0]}' each time it runs, and later calls depend on that",
        "start that state as a tensor, so that it can become an input; an axis may have the size 0",
    )
