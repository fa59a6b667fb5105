"""A protobuf scanner, which finds large payloads in a file so that they need not be loaded."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from converter.system import limits

Bytes = bytes | mmap.mmap | memoryview
M = TypeVar("M", bound=Message)

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int  # of a varint
    tag_start: int
    start: int  # of the payload
    end: int


def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and the position after it."""
    if at < end and data[at] < 0x80:  # most numbers take one byte
        return data[at], at + 1
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError("a number is cut short")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def delimited_header(number: int, length: int) -> bytes:
    return varint(number << 3 | DELIMITED) + varint(length)


def fields(data: Bytes, start: int = 0, end: int | None = None) -> Iterator[Field]:
    """The fields of one message. Raises `DecodeError` if the bytes are not a message, or are cut short."""
    end = len(data) if end is None else end
    at = start
    while at < end:
        tag_start = at
        tag, payload = read_varint(data, at, end)
        value = 0
        if tag & 7 == VARINT:
            value, at = read_varint(data, payload, end)
        elif tag & 7 == DELIMITED:
            length, payload = read_varint(data, payload, end)
            at = payload + length
        elif tag & 7 in (FIXED32, FIXED64):
            at = payload + (4 if tag & 7 == FIXED32 else 8)
        else:
            raise DecodeError(f"no protobuf field at byte {tag_start}")
        if at > end or tag < 8:
            raise DecodeError(f"the field at byte {tag_start} is damaged or cut short")
        yield Field(tag >> 3, tag & 7, value, tag_start, payload, at)


def parse_around(
    data: Bytes, message_type: type[M], payloads: Mapping[str, Callable[[int, int], Message]], threshold: int = 1024
) -> M:
    """Parse a message, without loading its large payloads.

    `payloads` maps a field's full name (`onnx.TensorProto.raw_data`) to a function of the payload's offset and length.
    That function returns a message of the field's parent type, which is merged in place of the field.
    """

    def without_payloads(descriptor: Any, start: int, end: int, depth: int) -> bytes:
        limits.check("the nesting of messages", depth, 3 * limits.NESTING)
        parts: list[Bytes] = []
        kept_from = start
        for field in fields(data, start, end):
            length = field.end - field.start
            known = descriptor.fields_by_number.get(field.number) if length >= threshold else None
            if known is not None and known.full_name in payloads:
                replacement = payloads[known.full_name](field.start, length).SerializeToString()
            elif known is not None and known.message_type is not None:
                inner = without_payloads(known.message_type, field.start, field.end, depth + 1)
                replacement = delimited_header(field.number, len(inner)) + inner
            elif known is None and length >= threshold:
                replacement = b""  # a large field that our schema leaves out
            else:
                continue
            parts += [data[kept_from : field.tag_start], replacement]
            kept_from = field.end
        return b"".join([*parts, data[kept_from:end]])

    return message_type.FromString(without_payloads(message_type.DESCRIPTOR, 0, len(data), 0))
