"""Reads a YAML file, and reports its mistakes with their line numbers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from converter.errors import UnreadableModelError, UsageError, suggest
from converter.system.source import read_text

M = TypeVar("M", bound=pydantic.BaseModel)
T = TypeVar("T")
Place = Sequence[str | int]  # the keys and indices that lead to a value
AnyCase = Annotated[T, pydantic.BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)]


class Strict(pydantic.BaseModel):
    """Refuses keys that it does not know."""

    model_config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """`key:` with nothing after it means the default."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._mistakes: list[tuple[int, str]] = []
        if not path.is_file():
            raise UsageError(f"the manifest {path} does not exist", "check the path")
        try:
            text = read_text(path)
            self._root, self.data = yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text)
        except UnreadableModelError as error:
            raise UsageError(error.message, error.hint) from error
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
            where = f"{path}:{mark.line + 1}" if mark else path
            raise UsageError(
                f"{where}: not valid YAML: {problem}", "check the quotes, and indent with spaces, not tabs"
            ) from error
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
            raise self._error() from error

    def mistake(self, place: Place, message: str, hint: str | None) -> None:
        self._add(self._follow(place)[0], f"{'.'.join(map(str, place)) or 'the file'}: {message}", hint)

    def check(self) -> None:
        """Raise one error for all the mistakes."""
        if self._mistakes:
            raise self._error()

    def _add(self, line: int, message: str, hint: str | None) -> None:
        self._mistakes.append((line, f"\n  {self.path}:{line}: {message}" + (f"\n    try: {hint}" if hint else "")))

    def _error(self) -> UsageError:
        count = f"{len(self._mistakes)} mistake{'s' * (len(self._mistakes) > 1)}"
        return UsageError(
            f"{self.path} has {count}; nothing was converted" + "".join(text for _, text in sorted(self._mistakes))
        )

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
