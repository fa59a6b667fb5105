"""A weight's checksum is checked however the weight is read."""

import zlib

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

from converter import convert
from converter.errors import UnreadableModelError
from converter.ir import weights
from converter.ir.weights import FileWeight
from converter.system.checksums import CRC32, Checksum
from tests.support import run_onnx

NUMBERS = np.arange(12, dtype=np.float32).reshape(4, 3)
READS = {
    "whole": (lambda w: w.numpy().tobytes(), NUMBERS),
    "streamed": (lambda w: w.tobytes(), NUMBERS),
    "reshaped": (lambda w: w.reshaped([-1]).tobytes(), NUMBERS),
    "first row": (lambda w: w.sliced(0, 0, 1).tobytes(), NUMBERS[:1]),
    "first column": (lambda w: w.sliced(1, 0, 1).tobytes(), NUMBERS[:, :1]),
    "transposed": (lambda w: w.transposed([1, 0]).tobytes(), NUMBERS.T),
    "cast": (lambda w: w.cast(DataType.FLOAT16).tobytes(), NUMBERS.astype(np.float16)),
}


def stored(path, data, function=CRC32):
    path.write_bytes(b"head" + data)
    checksum = Checksum(path, 4, NUMBERS.nbytes, function, zlib.crc32(NUMBERS), "'w'")
    return FileWeight(path, 4, DataType.FLOAT, NUMBERS.shape, checksum)


@pytest.mark.parametrize("way", READS)
def test_damage_in_the_last_byte_is_found(way, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "CHUNK_BYTES", 20)
    read, expected = READS[way]
    assert read(stored(tmp_path / "w", NUMBERS.tobytes())) == expected.tobytes()
    with pytest.raises(UnreadableModelError, match="'w' does not match its checksum"):
        read(stored(tmp_path / "w", NUMBERS.tobytes()[:-1] + b"\0"))


def test_a_range_is_checked_once(tmp_path):
    sizes = []
    weight = stored(tmp_path / "w", NUMBERS.tobytes(), lambda data, crc: sizes.append(len(data)) or CRC32(data, crc))
    for read, _ in READS.values():
        read(weight)
    assert sum(sizes) == NUMBERS.nbytes


def test_the_digest_of_an_onnx_data_file(tmp_path):
    tensor = onnx.numpy_helper.from_array(np.frombuffer(b"abc", np.uint8), "w")
    onnx.external_data_helper.set_external_data(tensor, "w.data", checksum="a9993e364706816aba3e25717850c26c9cd0d89d")
    tensor.ClearField("raw_data")
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g () => (uint8[3] y) { y = Identity(w) }')
    model.graph.initializer.append(tensor)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "w.data").write_bytes(b"abc")
    convert(tmp_path / "m.onnx", tmp_path / "out.onnx", verify=False)
    assert run_onnx(tmp_path / "out.onnx")[0].tobytes() == b"abc"
    (tmp_path / "w.data").write_bytes(b"abd")
    with pytest.raises(UnreadableModelError, match="checksum"):
        convert(tmp_path / "m.onnx", tmp_path / "out.onnx", verify=False)
