"""The bounds on reading HDF5, and the ways in which a file may store a dataset."""

import sys

import h5py
import ml_dtypes
import numpy as np
import pytest

from converter.errors import UnreadableModelError
from converter_frontends.common import hdf5

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="memory is bounded only on Linux")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


def with_text(path):
    """The bytes of a file with one string of 777 characters, and where the heap that holds it starts."""
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = "x" * 777
    data = path.read_bytes()
    return bytearray(data), data.index(b"GCOL")


def test_datasets_of_each_kind(path):
    numbers = np.arange(6, dtype=np.float32).reshape(2, 3)
    expected = {"zipped": numbers, "swapped": -numbers, "empty": numbers[:0], "plain": 2 * numbers}
    expected |= {"words": np.array([["é".encode(), b""]], object), "half": numbers.astype(ml_dtypes.bfloat16)}
    with h5py.File(path, "w") as file:
        file.create_dataset("zipped", data=numbers, compression="gzip")
        file.update(swapped=(-numbers).astype(">f4"), half=expected["half"].view("V2"))
        file.update({name: expected[name] for name in ("empty", "plain", "words")})
        file.create_group("a/b").attrs["names"] = ["é", "z"]
    contents = hdf5.read_file(path)
    assert contents.groups == {"": {}, "a": {}, "a/b": {"names": ["é", "z"]}}
    for name, array in expected.items():
        np.testing.assert_array_equal(contents.datasets[name].numpy(), array, strict=True)


def test_a_dataset_that_was_never_written_is_not_taken_for_zeros(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("bias", (2,), "f4")
    with pytest.raises(UnreadableModelError, match="does not hold the 8 bytes of '/bias'"):
        hdf5.read_file(path)


@LINUX
def test_a_damaged_length_of_text_is_not_allocated(path):
    data, heap = with_text(path)
    data[data.index((777).to_bytes(4, "little") + heap.to_bytes(8, "little")) + 3] = 0x30  # 768 MiB more
    path.write_bytes(data)
    with pytest.raises(UnreadableModelError, match="allocation failed"):
        hdf5.read_file(path)


@LINUX
def test_a_heap_entry_of_no_size_does_not_hang_the_reader(path, monkeypatch):
    monkeypatch.setattr(hdf5, "_SECONDS", 1)
    data, heap = with_text(path)
    data[heap + 16 : heap + 32] = bytes(16)
    path.write_bytes(data)
    with pytest.raises(UnreadableModelError, match="damaged"):
        hdf5.read_file(path)


@pytest.mark.parametrize(
    ("groups", "is_from_caffe"), [(["data"], True), (["data", "diff"], True), (["data", "conv"], False), (["a"], False)]
)
def test_the_files_of_caffe_are_told_by_their_first_bytes(path, groups, is_from_caffe):
    with h5py.File(path, "w") as file:
        file.update({f"{group}/data/0": [1.0] for group in groups})
    assert hdf5.is_from_caffe(path.read_bytes()[:4096]) == is_from_caffe


def test_a_dataset_with_a_fletcher_checksum(path):
    numbers = np.arange(1, 9, dtype=np.float32)
    with h5py.File(path, "w") as file:
        file.create_dataset("w", data=numbers, fletcher32=True)
    np.testing.assert_array_equal(hdf5.read_file(path).datasets["w"].numpy(), numbers)
    path.write_bytes(path.read_bytes().replace(numbers.tobytes(), (-numbers).tobytes()))
    with pytest.raises(UnreadableModelError, match="damaged"):
        hdf5.read_file(path)
