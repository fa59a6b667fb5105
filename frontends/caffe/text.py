"""Parses protobuf's text format without a schema, since forks of Caffe add fields of their own."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from converter.errors import UnreadableModelError
from converter.system import limits

_TOKEN = re.compile(
    r"""(?:\s+|\#[^\n]*)*+
    (?: (?P<word>[A-Za-z_]\w*)
      | (?P<number>\.?\d(?:[eE][-+]|[\w.])*)
      | (?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
      | (?P<end>\Z)
      | (?P<mark>.) )""",
    re.VERBOSE | re.ASCII,
)
_INTEGER = re.compile(r"0[xX][\da-fA-F]{1,16}|(?P<octal>0[0-7]{0,22})|[1-9]\d{0,19}")
_FLOAT = re.compile(r"(?!0\d)(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?[fF]?")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([\da-fA-F]{1,2})|(u[\da-fA-F]{4}|U[\da-fA-F]{8})|(.))")
_ESCAPED = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
_LAYER = re.compile(r"layers?\s*+:?\s*+[{<]")
_CLOSERS = {"{": "}", "<": ">"}


class Word(str):
    """A value without quotes: an enum's name, `true` or `inf`."""


class Message(dict[str, list[Any]]):
    """Each field's values, in order: numbers, strings, `Word`s or messages."""

    line = 1
    span = slice(0, 0)  # its position in the text, including the brackets


def read_prototxt(path: Path) -> str:
    limits.check(f"the size of {path}", path.stat().st_size, limits.PARSED_BYTES)
    # Caffe allows any bytes in a comment, and many are in GBK or Latin-1. The parser still refuses invalid UTF-8
    # outside comments.
    return path.read_text(encoding="utf-8-sig", errors="replace")


def parse(text: str, name: str) -> Message:
    """Parse a prototxt. `name` is the file name to show in errors."""
    # Parsing millions of layers would take minutes, so count them first.
    limits.check(f"the number of layers in {name}", sum(1 for _ in _LAYER.finditer(text)), limits.NODES)
    return _Parser(text, name).fields(Message(), "", 0)


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._tokens = _TOKEN.finditer(text)
        self._kind, self._token, self._start, self._line = "", "", 0, 1
        self._advance()

    def _advance(self) -> str:
        passed, match = self._token, next(self._tokens)
        kind = str(match.lastgroup)
        self._line += self._text.count("\n", self._start, match.start(kind))
        self._kind, self._token, self._start = kind, match[kind], match.start(kind)
        if "\ufffd" in self._token:
            raise self._error("this is not UTF-8 text", "save it as UTF-8")
        return passed

    def _accept(self, mark: str) -> bool:
        return self._token == mark and bool(self._advance())

    def fields(self, message: Message, closer: str, depth: int) -> Message:
        limits.check(f"the nesting in {self._name}", depth, limits.NESTING)
        while self._token != closer:
            if self._kind != "word":
                closing = f", or the '{closer}' that closes line {message.line}" if closer else ""
                raise self._expected(f"a field's name{closing}")
            name = self._advance()
            colon = self._accept(":")
            if not colon and self._token not in ("{", "<", "["):
                raise self._expected(f"':' or '{{' after '{name}'")
            message.setdefault(name, []).extend(self._list(depth) if self._accept("[") else [self._value(depth)])
            if self._token in (",", ";"):
                self._advance()
        return message

    def _list(self, depth: int) -> list[Any]:
        values: list[Any] = []
        while not self._accept("]"):
            if values and not self._accept(","):
                raise self._expected("',' or ']'")
            values.append(self._value(depth))
        return values

    def _value(self, depth: int) -> Any:
        if self._token in _CLOSERS:
            message, start = Message(), self._start
            message.line = self._line
            self.fields(message, _CLOSERS[self._advance()], depth + 1)
            message.span = slice(start, self._start + 1)
            self._advance()
            return message
        if self._kind == "string":
            return self._string()
        sign = "-" if self._accept("-") else ""
        if self._kind == "word":
            return Word(sign + self._advance())
        if integer := _INTEGER.fullmatch(self._token):
            return int(sign + self._advance(), 8 if integer["octal"] else 0)
        if _FLOAT.fullmatch(self._token):
            return float(sign + self._advance().rstrip("fF"))
        raise self._expected("a closing quote on this line" if self._token in ("'", '"') else "a value")

    def _string(self) -> str:
        """Read a string, joining adjacent literals. Escapes are bytes, so one character can span several."""
        parts = []
        try:
            while self._kind == "string":
                parts.append(_ESCAPE.sub(_unescaped, self._token[1:-1].encode()))
                self._advance()
            return b"".join(parts).decode()
        except (KeyError, ValueError) as error:
            raise self._error("a string has an escape that is unknown, or is not UTF-8") from error

    def _expected(self, what: str) -> UnreadableModelError:
        found = repr(self._token[:40]) if self._token else "the end of the file"
        return self._error(f"expected {what}, and found {found}")

    def _error(self, why: str, hint: str = "correct the text at or just before that place") -> UnreadableModelError:
        column = self._start - self._text.rfind("\n", 0, self._start)
        return UnreadableModelError(f"{self._name}, line {self._line}, column {column}: {why}", hint)


def _unescaped(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if code_point:
        return chr(int(code_point[1:], 16)).encode()
    return bytes([_ESCAPED[letter[0]] if letter else int(octal, 8) if octal else int(hexadecimal, 16)])
