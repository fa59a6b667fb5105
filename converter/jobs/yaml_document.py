"""Reads a YAML file as it was typed, and reports its mistakes with their line numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import pydantic
import yaml

from converter.errors import UnreadableModelError, UsageError, one_line, suggest
from converter.system.source import read_text

M = TypeVar("M", bound=pydantic.BaseModel)
T = TypeVar("T")
Place = Sequence[str | int]  # the keys and indices that lead to a value
AnyCase = Annotated[T, pydantic.BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)]

_PASTED = {
    r"^ *\t[ \t]*[^\s#]": "line {} is indented with a tab; use spaces",
    r"(^ *|[:,-] ?)\xa0": "line {} has a no-break space; type a plain space there",
    r"^```": "line {} is a Markdown fence; remove it",
}


class Unquoted(str):
    """Text that YAML would read as something else, such as `1.10`, `0123`, `no` or `~`.

    It stays text, unless the schema asks for `as_value`. `value` is the number, the truth value or `None`.
    """

    value: Any


class _Loader(yaml.SafeLoader):
    def construct_unquoted(self, node: yaml.Node) -> Unquoted | None:
        if not (text := Unquoted(self.construct_scalar(cast(yaml.ScalarNode, node)))):
            return None
        if re.fullmatch(r"[-+]?[0-9]+", text):
            text.value = int(text)  # YAML 1.1 takes a leading zero for octal
        elif ":" in text or node.tag.endswith(("timestamp", "value", "merge")):  # and 12:30 for a number in base 60
            text.value = str(text)
        else:
            text.value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return text


for _tag in ("null", "bool", "int", "float", "timestamp", "value", "merge"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_unquoted)
# YAML 1.1 takes 1e-3 for text, unlike JSON and the people who type it.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def as_value(given: Any) -> Any:
    """For a place in the schema that takes a number, a truth value or `None`."""
    return given.value if isinstance(given, Unquoted) else given


class Strict(pydantic.BaseModel):
    """Refuses keys that it does not know."""

    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """`key:` with nothing after it, or with `null` or `~`, means the default."""
        return {key: x for key, x in given.items() if as_value(x) is not None} if isinstance(given, dict) else given


def _pasting_hint(text: str) -> str | None:
    """For a file that was refused: where it has something that editors and web pages add, and YAML does not take."""
    for pattern, hint in _PASTED.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return hint.format(text.count("\n", 0, found.start()) + 1)
    return None


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._mistakes: list[tuple[int, str]] = []
        if not path.is_file():
            raise UsageError(f"the manifest {path} does not exist", "check the path")
        try:
            self._text = text = read_text(path)
            self._root, self.data = yaml.compose(text, yaml.SafeLoader), yaml.load(text, _Loader)
        except UnreadableModelError as error:
            raise UsageError(error.message, error.hint) from error
        except (yaml.YAMLError, LookupError, ValueError, RecursionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
            where = f"{path}:{mark.line + 1}" if mark else path
            message = f"{where}: not valid YAML: {problem}"
            # Not chained: the parser's error quotes the line, which may hold a password.
            raise UsageError(message, _pasting_hint(self._text) or "check the quotes and the indentation") from None
        if self.data is None:
            raise UsageError(f"the manifest {path} is empty", "list the models under the key 'models'")
        self._find_repeated_keys()

    def _find_repeated_keys(self) -> None:
        pending, seen = [self._root], set()
        while pending:
            node = pending.pop()
            if id(node) in seen or not isinstance(node, yaml.CollectionNode):
                continue
            seen.add(id(node))
            pairs, lines = node.value if isinstance(node, yaml.MappingNode) else [], dict[str, int]()
            pending += [value for _, value in pairs] or node.value
            for key, _ in pairs:
                if (line := key.start_mark.line + 1) and str(key.value) in lines:
                    self._add(line, f"'{key.value}' is repeated from line {lines[key.value]}", "keep one of them")
                lines.setdefault(str(key.value), line)

    def validated(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.data)
        except pydantic.ValidationError as error:
            schema = model.model_json_schema()
            known = dict.fromkeys(
                key for part in (*schema.get("$defs", {}).values(), schema) for key in part.get("properties", ())
            )
            reported = set()
            for found in error.errors():
                place, reached = found["loc"], self._follow(found["loc"])[1]
                if found["type"] == "extra_forbidden":
                    others = [key for key in known if key != place[-1]]
                    self.mistake(place, "is not a known key", suggest(str(place[-1]), others))
                elif found["type"] == "missing":
                    self.mistake(place, "is missing", "add it")
                elif reached not in reported:  # a union fails once for each of its members
                    wanted = "should be a mapping of keys" if found["type"] == "model_type" else found["msg"]
                    self.mistake(reached, wanted.removeprefix("Input ").removeprefix("Value error, "), None)
                    reported.add(reached)
            raise self._error() from None  # pydantic's error quotes the values, which may hold a password

    def mistake(self, place: Place, message: str, hint: str | None) -> None:
        self._add(self._follow(place)[0], f"{'.'.join(map(str, place)) or 'the file'}: {message}", hint)

    def check(self) -> None:
        """Raise one error for all the mistakes."""
        if self._mistakes:
            raise self._error()

    def _add(self, line: int, message: str, hint: str | None) -> None:
        message, hint = (one_line(text) for text in (message, hint or ""))
        self._mistakes.append((line, f"\n  {self.path}:{line}: {message}" + (f"\n    try: {hint}" if hint else "")))

    def _error(self) -> UsageError:
        count = f"{len(self._mistakes)} mistake{'s' * (len(self._mistakes) > 1)}"
        listed = "".join(text for _, text in sorted(self._mistakes))
        return UsageError(f"{self.path} has {count}; nothing was converted{listed}", _pasting_hint(self._text))

    def _follow(self, place: Place) -> tuple[int, tuple[str | int, ...]]:
        """Follow `place` as far as the file has it. Returns the line reached, and the steps taken."""
        node, line, reached = self._root, 1, []
        for step in place:
            children: dict[str, tuple[Any, Any]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {str(key.value): (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {str(index): (item, item) for index, item in enumerate(node.value)}
            if str(step) in children:
                marker, node = children[str(step)]
                line = marker.start_mark.line + 1
                reached.append(step)
        return line, tuple(reached)
