"""Reads our `.fbs` schemas, which use only tables, structs, enums and unions.

The accessors that flatc would generate check no offset, so `flatbuffer` walks a file by these descriptions instead.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from importlib.resources import files

_DECLARATION = re.compile(r"(table|struct|enum|union)\s+(\w+)\s*(?::\s*(\w+)\s*)?\{(.*?)\}", re.DOTALL)
_FIELD = re.compile(r"(\w+)\s*:\s*(\[?)(\w+)\]?\s*(?:=\s*([-.\w]+)\s*)?(?:\((\w+)\))?\s*;")
_MEMBER = re.compile(r"(?:\w+\s*:\s*)?(\w+)(?:\s*=\s*(\d+))?")


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    repeated: bool
    default: str
    read: bool
    located: bool  # a vector that may be large: only its place in the file is returned


@dataclass
class Declaration:
    kind: str  # table, struct, enum or union
    scalar: str  # the integer type of an enum's value or a union's tag
    fields: list[Field] = field(default_factory=list)
    members: dict[int, str] = field(default_factory=dict)


@functools.cache
def declarations(schema: str) -> dict[str, Declaration]:
    text = re.sub("//.*", "", files("converter._schemas").joinpath(schema).read_text(encoding="utf-8"))
    found = {}
    for kind, name, scalar, body in _DECLARATION.findall(text):
        found[name] = declaration = Declaration(kind, scalar or "ubyte")
        if kind in ("table", "struct"):
            declaration.fields = [
                Field(label, of, bool(bracket), default, mark != "deprecated", mark == "located" or of == "ubyte")
                for label, bracket, of, default, mark in _FIELD.findall(body)
            ]
        else:
            number = -1
            for member, given in _MEMBER.findall(body):
                number = int(given) if given else number + 1
                declaration.members[number] = member
    return found
