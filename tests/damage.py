"""Damages a file as its format invites, so that the damage gets past checksums and syntax to the reader behind them."""

import io
import json
import re
import struct
import zipfile
import zlib

from google.protobuf.message import DecodeError

from converter.formats import wire

NUMBERS = (0, 1, 2, 3, 7, -1, -2, 255, 65536, 10**6, 10**9, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)


def damaged(data, choose):
    """`choose` is a `random.Random`."""
    if not data:
        return b"\0"
    if choose.random() < 0.15:
        return _bytes(data, choose)
    if data.startswith(b"PK\x03\x04"):
        return _archive(data, choose)
    if data.startswith(b"\x89CIR"):
        return _stored(data, choose)
    try:
        return json.dumps(_json(json.loads(data), choose)).encode()
    except ValueError:
        pass
    if re.fullmatch(rb"[^\0-\x08]+", data):
        return _text(data, choose)
    return _message(data, choose) if _fields(data) else _bytes(data, choose)


def _bytes(data, choose):
    at = choose.randrange(len(data))
    piece = data[choose.randrange(len(data)) :][: choose.randint(1, 16)]
    byte = choose.choice([0, 1, 0x7F, 0xFF, data[at] ^ 1 << choose.randrange(8)])
    word = at // 4 * 4
    return choose.choice(
        [
            data[:at],
            data[:at] + bytes([byte]) + data[at + 1 :],
            data[:at] + bytes([(data[at] + choose.choice([1, -1])) % 256]) + data[at + 1 :],
            data[:word] + struct.pack("<I", choose.choice(NUMBERS) % 2**32) + data[word + 4 :],
            data[:at] + piece + data[at + len(piece) :],
            data[:at] + piece + data[at:],
        ]
    )


def _archive(data, choose):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as whole, zipfile.ZipFile(result, "w") as copy:
        names = whole.namelist()
        (target,) = choose.choices(names, [20 if re.search(r"\.(json|pkl|py|h5)$", name) else 1 for name in names])
        for name in names:
            if name != target:
                copy.writestr(name, whole.read(name))
            elif choose.random() < 0.95:
                copy.writestr(name, damaged(whole.read(name), choose))
    return result.getvalue()


def _stored(data, choose):
    (length,) = struct.unpack_from("<Q", data, 16)
    message = _message(data[24 : 24 + length], choose)
    start = data[:12] + struct.pack("<IQ", zlib.crc32(message), len(message)) + message
    return start + bytes(-len(start) % 64) + data[-(-(24 + length) // 64) * 64 :]


def _json(document, choose):
    root = [document]
    places = [(root, 0)]
    for parent, key in places:
        child = parent[key]
        keys = child if isinstance(child, dict) else range(len(child)) if isinstance(child, list) else ()
        places += [(child, inner) for inner in keys]
    (parent, key), (other, other_key) = choose.choice(places), choose.choice(places)
    if parent is not root and choose.random() < 0.15:
        del parent[key]
    elif type(parent[key]) is int and choose.random() < 0.8:
        parent[key] = choose.choice(NUMBERS)
    else:
        parent[key] = choose.choice([None, True, "", 0.5, [], {}, 10**9, json.loads(json.dumps(other[other_key]))])
    return root[0]


def _text(data, choose):
    words = list(re.finditer(rb'"[^"\n]*"|-?[\w.]+|\S', data))
    if not words:
        return _bytes(data, choose)
    word = choose.choice(words)
    if word[0][-1:].isdigit() and choose.random() < 0.9:
        new = str(choose.choice(NUMBERS)).encode()
    else:
        new = choose.choice([other[0] for other in words if (other[0][:1] == b'"') == (word[0][:1] == b'"')] + [b""])
    return data[: word.start()] + new + data[word.end() :]


def _fields(data):
    try:
        return list(wire.fields(data))
    except DecodeError:
        return []


def _message(data, choose):
    fields = _fields(data)
    # The root of a size, so that neither a graph nor the small fields beside it are passed over.
    (field,) = choose.choices(fields, [(each.end - each.tag_start) ** 0.5 for each in fields])
    whole, payload = data[field.tag_start : field.end], data[field.start : field.end]
    if choose.random() < 0.08:
        new = choose.choice([b"", whole * 2])
    elif field.wire_type == wire.VARINT:
        new = data[field.tag_start : field.start] + wire.varint(choose.choice(NUMBERS) % 2**64)
    elif field.wire_type != wire.DELIMITED:
        new = data[field.tag_start : field.start] + choose.choice([b"\0", b"\xff", b"\x7f"]) * len(payload)
    else:
        inner = _message(payload, choose) if _fields(payload) else _bytes(payload or b"\0", choose)
        new = wire.delimited_header(field.number, len(inner)) + inner
    return data[: field.tag_start] + new + data[field.end :]
