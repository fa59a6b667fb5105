"""What a frontend must offer, its table of rules, and discovery through entry points."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeVar

from converter.errors import Refusal, UnreadableModelError, UsageError, suggest
from converter.options import Options
from converter.source import Source

if TYPE_CHECKING:
    from converter.ir.builder import Builder
    from converter.ir.program import Program

Rule = TypeVar("Rule", bound=Callable[..., Any])

# Options that only some frontends can honour. One that a frontend does not list is refused.
SOURCE_OPTIONS = (
    "weights", "weights_prefix", "method", "args", "task", "signature", "input_shapes", "input_tensors",
    "output_tensors",
)  # fmt: skip


class RuleTable:
    """Rules by operator. Calling the table gives the decorator: `@rule("Relu", "Relu6")`.

    A rule's signature is its attribute parser: after the builder come the operator's inputs, then its attributes
    by name. An attribute that the signature does not name is refused.
    """

    def __init__(self, name: str, noun: str = "operator") -> None:
        self.name = name
        self.noun = noun
        self.rules: dict[str, Callable[..., Any]] = {}

    def __call__(self, *operators: str) -> Callable[[Rule], Rule]:
        def register(function: Rule) -> Rule:
            self.rules.update(dict.fromkeys(operators, function))
            return function

        return register

    def __contains__(self, operator: str) -> bool:
        return operator in self.rules

    def require(self, operator: str) -> Callable[..., Any]:
        if operator not in self.rules:
            raise Refusal(f"no rule for this {self.noun}", "add a rule with --plugin FILE.py; see docs/extending.md")
        return self.rules[operator]

    def apply(self, operator: str, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        function = self.require(operator)
        if complaint := _misfit(function, len(inputs), tuple(attributes)):
            raise Refusal(complaint)
        return function(b, *inputs, **attributes)


@functools.cache
def _misfit(function: Callable[..., Any], inputs: int, attributes: tuple[str, ...]) -> str | None:
    signature = inspect.signature(function)
    try:
        signature.bind(*range(inputs + 1), **dict.fromkeys(attributes))
    except TypeError as error:
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        unknown = [name for name in attributes if name not in signature.parameters and not takes_any]
        return f"'{unknown[0]}' is unknown or not supported" if unknown else f"its arguments do not fit: {error}"
    return None


@dataclass(frozen=True)
class Frontend:
    """A source framework. Its package exports one, and imports its readers and rules only when they are called."""

    name: str
    # The name of the format, where the source is this framework's, even one that `load` will only explain.
    recognise: Callable[[Source], str | None]
    load: Callable[[Source, Options], Program]
    rule_tables: Callable[[], Sequence[RuleTable]] = tuple
    honours: frozenset[str] = field(default_factory=frozenset)  # of SOURCE_OPTIONS


@functools.cache
def frontends() -> dict[str, Frontend]:
    found = sorted(entry_points(group="converter.frontends"), key=lambda entry: entry.name)
    return {entry.name: entry.load() for entry in found}


def frontend_named(name: str) -> Frontend:
    if name.lower() not in frontends():
        raise UsageError(f"there is no framework '{name}'", suggest(name.lower(), frontends()))
    return frontends()[name.lower()]


def rules_for(name: str) -> RuleTable:
    """The `@rule` decorator of a frontend (or of `keras` layers), for plugins. A new rule replaces an older one."""
    candidates = [frontends()[name]] if name in frontends() else frontends().values()
    tables = {table.name: table for frontend in candidates for table in frontend.rule_tables()}
    if name not in tables:
        raise UsageError(f"there are no rules for '{name}'", suggest(name, tables))
    return tables[name]


def detect(source: Source, wanted: str | None) -> Frontend:
    """The frontend that reads this source; `wanted` is what `--from` says."""
    chosen = frontend_named(wanted) if wanted else None
    if chosen and chosen.recognise(source):
        return chosen
    found = next((frontend for frontend in frontends().values() if frontend.recognise(source)), None)
    if found and chosen:
        raise UsageError(
            f"{source.name} is a model of {found.name}, not of {chosen.name}",
            f"use --from {found.name}, or leave it out",
        )
    if found:
        return found
    if source.text is None:
        raise UsageError(f"cannot convert an object of type {source.name}", "pass a path, or a framework's model")
    if source.path is None:
        raise UnreadableModelError(f"{source.name} does not exist", "check the path")
    if chosen:
        return chosen  # its reader can say best what is wrong with the file
    raise UnreadableModelError(
        f"{source.name} is not a model in any format that we read, or it is damaged",
        "name its framework with --from, to see what that reader finds wrong",
    )
