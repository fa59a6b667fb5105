"""TensorFlow no longer writes compressed indexes, so this one is spelled out."""

import pytest

from converter._schemas import tensorflow_pb2 as pb
from converter.errors import UnreadableModelError
from converter.formats.wire import varint
from converter.system.checksums import CRC32C
from converter.system.source import Source
from converter_frontends.tensorflow.files.checkpoint import Checkpoint

ONE_RESTART = bytes(4) + b"\1\0\0\0"


def entry(key, value):
    return bytes([0, len(key), len(value)]) + key + value


def crc(data):
    value = CRC32C(data, 0)
    return (((value >> 15 | value << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def literal(data):
    return bytes([60 << 2, len(data) - 1]) + data


def checkpoint(folder, distance, stated_size=None):
    """Holds the byte 42 under a key of twenty letters, most of which are copies of earlier ones."""
    plain = entry(b"", pb.CheckpointHeader(shards=1).SerializeToString())
    start = len(plain) + 5
    plain += (
        entry(b"ab" * 10, pb.CheckpointEntry(dtype=pb.DT_UINT8, size=1).SerializeToString() + b"\x35" + crc(b"*"))
        + ONE_RESTART
    )
    copies = bytes([(8 - 4) << 2 | 1, distance, (10 - 1) << 2 | 2, 4, 0])
    block = varint(stated_size or len(plain)) + literal(plain[:start]) + copies + literal(plain[start + 18 :])
    index = entry(b"b", bytes([0, len(block)])) + ONE_RESTART
    footer = bytes([0, 0, len(block) + 5, len(index)]).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    (folder / "c.index").write_bytes(block + b"\1" + crc(block + b"\1") + index + b"\0" + crc(index + b"\0") + footer)
    (folder / "c.data-00000-of-00001").write_bytes(bytes([42]))
    return Checkpoint(Source(folder), folder / "c.index")


def test_a_compressed_block(tmp_path):
    assert checkpoint(tmp_path, distance=2).read(b"ab" * 10).numpy() == 42


def test_a_copy_from_before_the_block(tmp_path):
    with pytest.raises(UnreadableModelError, match="damaged"):
        checkpoint(tmp_path, distance=99)


def test_an_impossible_size_is_refused_before_it_is_allocated(tmp_path):
    with pytest.raises(UnreadableModelError, match="a size that it cannot hold"):
        checkpoint(tmp_path, distance=2, stated_size=2**31)
