"""Reads a pickle as data. Nothing is imported or called: a global stays a name, and a call becomes a record of it.

Python's own unpickler would copy every array into memory, and allocate whatever size the file declares.
"""

from __future__ import annotations

import io
import mmap
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from converter.errors import BAD_VALUE_ERRORS, UnreadableModelError, UnsupportedModelError, first_line

from .checks import expect

Stream = mmap.mmap | io.BytesIO


@dataclass(frozen=True)
class Global:
    """A class or a function that the pickle names."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(frozen=True)
class Span:
    """The position of a `bytes` object in the stream. Its contents are not read."""

    offset: int
    length: int


@dataclass(eq=False, repr=False)
class Record:
    """The object that calling `kind` would have created. Records can form cycles, and are hashed by identity."""

    kind: Global
    args: tuple[Any, ...]
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)  # of a mapping, such as an OrderedDict
    elements: list[Any] = field(default_factory=list)  # of a subclass of list

    def __repr__(self) -> str:
        return f"<{self.kind}>"


# The kind of a record that holds a persistent id as its only argument. PyTorch refers to storages this way.
PERSISTENT = Global("pickle", "persistent_id")
# The kind of a record whose callee is itself a record, such as a nested class that `getattr` finds. The callee is its
# first argument.
CALL = Global("operator", "call")


def unpickle(stream: Stream, allowed: Callable[[Global], bool], what: str) -> Any:
    """Read the pickle at the stream's position, and leave the stream just after it. `what` names the file in errors.

    The result is made of `Record`, `Global`, `Span`, dict, list (also for a set), tuple, str, numbers and `None`.
    """
    try:
        return _Machine(stream, allowed, what).run()
    except BAD_VALUE_ERRORS as error:
        raise UnreadableModelError(
            f"{what} is truncated or corrupt: its pickle is invalid at byte {stream.tell():,} ({first_line(error)})",
            "download or save it again",
        ) from error


_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_LITERALS = _BYTES | {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "BINSTRING",
    "SHORT_BINSTRING", "STRING", "UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "NONE",
}  # fmt: skip
_LARGEST_KEY = 64


class _Machine:
    def __init__(self, stream: Stream, allowed: Callable[[Global], bool], what: str) -> None:
        self.stream, self.allowed, self.what = stream, allowed, what
        self.size = len(stream.getbuffer() if isinstance(stream, io.BytesIO) else stream)
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        while True:
            opcode = _OPCODES.get(self.stream.read(1))
            if opcode is None:
                raise ValueError("expected an opcode")
            if opcode.name == "STOP":
                return self.stack.pop()
            self._step(opcode.name, opcode.arg and self._argument(opcode.name, opcode.arg))

    def _argument(self, name: str, encoding: pickletools.ArgumentDescriptor) -> Any:
        if width := _LENGTH_BYTES.get(encoding.n):
            start = self.stream.tell()
            span = Span(start + width, int.from_bytes(self.stream.read(width), "little"))
            if span.offset + span.length > self.size:
                raise ValueError(f"a value of {span.length:,} bytes runs past the end")
            if name in _BYTES:
                self.stream.seek(span.offset + span.length)
                return span
            self.stream.seek(start)
        return encoding.reader(self.stream)  # type: ignore[arg-type]

    def _step(self, name: str, argument: Any) -> None:
        match name:  # the commonest first
            case "GET" | "BINGET" | "LONG_BINGET":
                self.stack.append(self.memo[argument])
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[len(self.memo) if argument is None else argument] = self.stack[-1]
            case _ if name in _LITERALS:
                self.stack.append(argument)
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self.below_marks.append(self.stack)
                self.stack = []
            case "POP":
                self.stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if name == "APPEND" else self._pop_to_mark()
                target = expect(self.stack[-1], Record | list, "the target of an append")
                (target.elements if isinstance(target, Record) else target).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if name == "SETITEM" else self._pop_to_mark()
                target = expect(self.stack[-1], Record | dict, "the target of an item assignment")
                (target.entries if isinstance(target, Record) else target).update(_pairs(items))
            case "BUILD":
                state = self.stack.pop()
                expect(self.stack[-1], Record, "an object that is given a state").state = state
            case _:
                made = self._new_value(name, argument)
                self.stack.append(made)

    def _new_value(self, name: str, argument: Any) -> Any:
        match name:
            case "NEWTRUE" | "NEWFALSE":
                return name == "NEWTRUE"
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "EMPTY_TUPLE":
                return ()
            case "LIST" | "FROZENSET":
                return self._pop_to_mark()
            case "DICT":
                return _pairs(self._pop_to_mark())
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(name[-1])))
            case "GLOBAL":
                return self._global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._global(*self._pop(2))
            case "BINPERSID":
                return Record(PERSISTENT, (self.stack.pop(),))
            case "REDUCE" | "NEWOBJ":
                return self._call(*self._pop(2))
            case "NEWOBJ_EX":
                return self._call(*self._pop(3)[:2])
            case "OBJ":  # an instance of a Python 2 class that does not derive from `object`
                callee, *args = self._pop_to_mark()
                return self._call(callee, tuple(args))
        raise ValueError(f"the opcode {name} is not supported")

    def _call(self, callee: object, args: object) -> Record:
        arguments = expect(args, tuple, "a call's arguments")
        if isinstance(callee, Record) and self.allowed(CALL):
            return Record(CALL, (callee, *arguments))
        return Record(expect(callee, Global, "a called object"), arguments)

    def _global(self, module: object, name: object) -> Global:
        if not isinstance(module, str) or not isinstance(name, str):
            raise ValueError("a global has no name")
        if not self.allowed(found := Global(module, name)):
            raise UnsupportedModelError(
                f"{self.what} is a pickle that names {str(found)[:200]!r}, which is not allowed: it could run code",
                "save the model again, with nothing in it but the framework's own classes and plain data",
            )
        return found

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.below_marks.pop()
        return items


def _pairs(items: list[Any]) -> dict[Any, Any]:
    for key in (key for key in items[::2] if not isinstance(key, str)):
        # Hashing a deeply nested tuple overflows the stack, and hashing one with shared parts takes exponential time.
        parts = [key]
        for part in parts:
            if isinstance(part, list | dict):
                raise ValueError("a dictionary's key is not hashable")
            parts.extend(part if isinstance(part, tuple) else ())
            if len(parts) > _LARGEST_KEY:
                raise ValueError("a dictionary's key is too large")
    return dict(zip(items[::2], items[1::2], strict=True))
