"""Turns a FlatBuffer into dicts and lists by its schema, checking every offset and length against the buffer."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table

from .flatbuffer_schema import Field, declarations
from .pickles import Span

_SCALARS = {
    "bool": number_types.BoolFlags, "byte": number_types.Int8Flags, "ubyte": number_types.Uint8Flags,
    "int": number_types.Int32Flags, "uint": number_types.Uint32Flags, "ulong": number_types.Uint64Flags,
    "ushort": number_types.Uint16Flags, "long": number_types.Int64Flags,
    "float": number_types.Float32Flags, "double": number_types.Float64Flags,
}  # fmt: skip
_OFFSET_BYTES = 4
_MOST_SLOTS = 64  # more than any table of our schemas has
# If a schema has a table of this name, it stands for all members that its unions do not list.
_UNLISTED = "Unlisted"


class Corrupt(Exception):
    """The bytes do not match the schema."""


def decode(buffer: memoryview, schema: str, root: str, *, size_prefixed: bool = False) -> dict[str, Any]:
    """Decode the root table. A vector of bytes becomes a `Span`, and is not read."""
    try:
        table: dict[str, Any] = _Decoder(buffer, schema).element(root, _OFFSET_BYTES * size_prefixed)
    except (struct.error, TypeError) as error:  # how the flatbuffers library reports an out-of-range position
        raise Corrupt("an offset points outside the file") from error
    return table


class _Decoder:
    def __init__(self, buffer: memoryview, schema: str) -> None:
        self.buffer = buffer
        self.root = Table(buffer, 0)
        self.declarations = declarations(schema)
        self.vtables: dict[int, dict[int, int]] = {}
        self.strings: dict[int, str] = {}
        # Tables can share their parts, so a small file could expand without bound. Limit the bytes decoded.
        self.budget = 2 * len(buffer)

    def element(self, type_name: str, at: int) -> Any:
        if type_name in _SCALARS:
            return self.root.Get(_SCALARS[type_name], at)
        if type_name == "string":
            return self._string(self.root.Indirect(at))
        declaration = self.declarations[type_name]
        if declaration.kind == "table":
            return self._table(type_name, self.root.Indirect(at))
        if declaration.kind == "struct":
            return {field.name: self.element(field.type, at + offset) for field, offset in self._layout(type_name)[0]}
        number = self.element(declaration.scalar, at)
        return declaration.members.get(number, f"number {number}")

    def _table(self, type_name: str, position: int, *, whole: bool = False) -> dict[str, Any]:
        """With `whole`, fields that our schema lacks are returned as "field N", so that lowering refuses them."""
        offsets, found, slot = self._vtable(position - self.element("int", position)), {}, 0
        for field in self.declarations[type_name].fields:
            if field.type in self.declarations and self.declarations[field.type].kind == "union":
                stored = slot in offsets and slot + 1 in offsets
                places = (position + offsets[slot], position + offsets[slot + 1]) if stored else None
                found[field.name] = self._union(field, *places) if places else {}
                slot += 1
            elif field.read:
                stored = slot in offsets
                found[field.name] = self._field(field, position + offsets[slot]) if stored else self._default(field)
            slot += 1
        if whole:
            found |= {f"field {later}": True for later in range(slot, slot + 4) if later in offsets}
        return found

    def _vtable(self, at: int) -> dict[int, int]:
        """The offset of each stored field, by its slot. Tables with the same layout share a vtable."""
        if at not in self.vtables:
            # A vtable starts with two 16-bit sizes, its own and the table's.
            slots = range(min(self.element("ushort", at) // 2 - 2, _MOST_SLOTS))
            offsets = {slot: self.element("ushort", at + 4 + 2 * slot) for slot in slots}
            self.vtables[at] = {slot: offset for slot, offset in offsets.items() if offset}
        return self.vtables[at]

    def _union(self, field: Field, tag_at: int, value_at: int) -> Any:
        member = self.element(field.type, tag_at)
        if member not in self.declarations and _UNLISTED in self.declarations:
            member = _UNLISTED
        if member not in self.declarations:
            return {f"settings {member}": True}
        return self._table(member, self.root.Indirect(value_at), whole=True)

    def _field(self, field: Field, at: int) -> Any:
        if not field.repeated:
            return self.element(field.type, at)
        width = self._width(field.type)
        span = self._span(self.root.Indirect(at), width)
        if field.located:
            return span
        self._spend(span)
        if field.type in _SCALARS:
            code = _SCALARS[field.type].packer_type.format[-1]
            return list(struct.unpack_from(f"<{span.length // width}{code}", self.buffer, span.offset))
        return [self.element(field.type, item) for item in range(span.offset, span.offset + span.length, width)]

    def _default(self, field: Field) -> Any:
        if field.repeated:
            return Span(0, 0) if field.located else []
        if field.type in _SCALARS:
            return field.default == "true" or _SCALARS[field.type].py_type(float(field.default or 0))
        if field.type == "string":
            return ""
        return field.default or self.declarations[field.type].members.get(0)

    def _string(self, position: int) -> str:
        if position not in self.strings:
            span = self._spend(self._span(position, 1))
            self.strings[position] = str(self.buffer[span.offset : span.offset + span.length], "utf-8", "replace")
        return self.strings[position]

    def _span(self, position: int, width: int) -> Span:
        span = Span(position + _OFFSET_BYTES, self.element("uint", position) * width)
        if span.offset + span.length > len(self.buffer):
            raise Corrupt("a list runs past the end of the file")
        return span

    def _spend(self, span: Span) -> Span:
        self.budget -= span.length
        if self.budget < 0:
            raise Corrupt("its lists overlap")
        return span

    def _width(self, type_name: str) -> int:
        if type_name in _SCALARS:
            return int(_SCALARS[type_name].bytewidth)
        is_struct = type_name in self.declarations and self.declarations[type_name].kind == "struct"
        return self._layout(type_name)[1] if is_struct else _OFFSET_BYTES

    def _layout(self, struct_name: str) -> tuple[list[tuple[Field, int]], int]:
        """Each field's offset, and the struct's size. No struct in our schema needs padding at its end."""
        placed, size = [], 0
        for field in self.declarations[struct_name].fields:
            width = self._width(field.type)
            size += -size % width
            placed.append((field, size))
            size += width
        return placed, size
