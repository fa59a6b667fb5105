"""A frontend's rules, by the name of the operator that each one lowers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from converter.errors import Refusal, is_ours, plugin_errors

if TYPE_CHECKING:
    from converter.ir.builder import Builder

Rule = TypeVar("Rule", bound=Callable[..., Any])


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
            module = getattr(function, "func", function).__module__  # a functools.partial has no module of its own
            rule = function if is_ours(module) else plugin_errors(module)(function)
            self.rules.update(dict.fromkeys(operators, rule))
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
        try:
            return function(b, *inputs, **attributes)
        except (AssertionError, AttributeError, TypeError) as error:
            # Checking every call would be slow. After a crash, the annotations tell a bad file from a bug of ours.
            if complaint := _wrong_type(function, [b, *inputs], attributes):
                raise Refusal(complaint, "the model is invalid or damaged: save it again") from error
            raise


@functools.cache
def keywords_of(function: Callable[..., Any]) -> frozenset[str]:
    """The keyword-only parameters that a rule names."""
    parameters = inspect.signature(function).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)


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


def _wrong_type(function: Callable[..., Any], inputs: Sequence[Any], attributes: Mapping[str, Any]) -> str | None:
    """Describes the first argument that does not have the type that the rule declares for it."""
    import pydantic

    signature = inspect.signature(function, eval_str=True)
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, strict=True)
    for name, given in signature.bind(*inputs, **attributes).arguments.items():
        parameter = signature.parameters[name]
        if parameter.annotation is parameter.empty or parameter.kind is parameter.VAR_KEYWORD:
            continue
        for value in given if parameter.kind is parameter.VAR_POSITIONAL else [given]:
            try:
                # Inside a list, since pydantic takes no config for a bare dataclass.
                pydantic.TypeAdapter(list[parameter.annotation], config=config).validate_python([value])  # type: ignore[name-defined]
            except pydantic.ValidationError:
                found = "missing" if value is None else f"of the wrong type ({type(value).__name__})"
                return f"'{name}' is {found}"
    return None
