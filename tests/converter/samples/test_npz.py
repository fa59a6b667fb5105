"""An .npz file gives the same arrays however it was saved or copied."""

import zipfile

import numpy as np
import pytest

from converter.samples.npz import npz_files, read_arrays

X = np.arange(6, dtype=np.float32).reshape(2, 3)
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")], ids=["plain", "by column", "big-endian"])
def test_layouts_and_stray_entries(save, x, tmp_path):
    save(path := tmp_path / "a.npz", x=x)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._x.npy", APPLE_DOUBLE)
    ((name, array),) = read_arrays(path).items()
    assert name == "x"
    np.testing.assert_array_equal(array, X, strict=True)


def test_a_folder_from_another_system(tmp_path):
    for name in ("a.npz", "b.NPZ", "._a.npz", "Thumbs.db"):
        (tmp_path / name).touch()
    assert [path.name for path in npz_files(tmp_path)] == ["a.npz", "b.NPZ"]
