"""Each way in which PyTorch has saved tensors, and the checksums of its zip files."""

import collections
import io
import pickle
import struct
import tarfile
import zipfile
import zoneinfo

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from converter import convert
from converter.errors import Refusal, UnreadableModelError
from converter_frontends.pytorch.files.checkpoints import read_weights
from tests.versions import needs, needs_torchscript

W = torch.arange(1.0, 7.0).reshape(2, 3)


class Reduced:
    """Pickles as the given call, for forms that this PyTorch does not write on a CPU."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


class Outer:
    class Config:
        pass


def with_buffers():
    module = nn.Module()
    module.w, module.cache = nn.Buffer(W), nn.Buffer(W + 1, persistent=False)
    return module


def cyclic():
    state = {"w": W, "list": []}
    state["list"] += [state["list"]] * 2
    return state


def on_device(rebuild, data):
    return {"w": Reduced(rebuild, (data, torch.float32, "xla:0", False))}


FORMS = {
    "Python 2": ("w", Reduced(collections.OrderedDict, ([["w", W]],))),
    "nested class": ("w", {"w": W, "config": Outer.Config(), "zone": Reduced(zoneinfo.ZoneInfo._unpickle, ("UTC", 1))}),
    "tuple": ("0.w", ({"w": W}, 3)),
    "buffers of a module": ("w", with_buffers()),
    "cycle": ("w", cyclic()),
    "XLA": ("w", on_device(torch._utils._rebuild_device_tensor_from_cpu_tensor, W.double())),
    "older XLA": ("w", on_device(torch._utils._rebuild_device_tensor_from_numpy, W.numpy())),
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_the_tensor_is_found(form, zipped, tmp_path):
    key, saved = FORMS[form]
    torch.save(saved, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    ((name, weight),) = read_weights(tmp_path / "w.pt").items()
    assert name == key
    np.testing.assert_array_equal(weight.numpy(), W.numpy(), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
def test_a_big_endian_file(dtype, tmp_path):
    torch.save({"w": W.to(dtype).T}, tmp_path / "little.pt")
    with zipfile.ZipFile(tmp_path / "little.pt") as little, zipfile.ZipFile(tmp_path / "big.pt", "w") as big:
        for name in little.namelist():
            data = b"big" if name.endswith("byteorder") else little.read(name)
            if name.endswith("data/0"):
                data = np.frombuffer(data, f"u{dtype.to_real().itemsize}").byteswap().tobytes()
            big.writestr(name, data)
    assert torch.equal(torch.load(tmp_path / "big.pt")["w"], W.to(dtype).T)
    weight, expected = (read_weights(tmp_path / name)["w"] for name in ("big.pt", "little.pt"))
    assert weight.tobytes() == weight.numpy().tobytes() == expected.tobytes()


def test_the_tar_format(tmp_path):
    def pickles(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    storage = struct.pack("<q", 6) + W.numpy().tobytes()
    members = {
        "sys_info": pickles({}),
        "pickle": b"\x80\x02}X\x01\0\0\0wX\x01\0\0\x009Qs.",  # {"w": the persistent id "9"}
        "tensors": pickles(1, (9, 8, torch.FloatTensor)) + struct.pack("<6q", 2, 2, 2, 1, 2, 1),
        "storages": pickles(1, (7, "cpu", torch.FloatStorage)) + storage + pickles([(8, 7, 1, 5)]),
    }
    with tarfile.open(tmp_path / "w.pth", "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5
            tar.addfile(member, io.BytesIO(data))
    expected = torch.load(tmp_path / "w.pth", weights_only=False)["w"].tolist()
    assert read_weights(tmp_path / "w.pth")["w"].numpy().tolist() == expected == [[3, 5], [4, 6]]


@pytest.mark.parametrize("save", [torch.save, save_file])
@needs("torch", "2.8", "float4")
def test_rare_types_do_not_spoil_a_file(save, tmp_path):
    packed = torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save({"w": W, "eight": W.to(torch.float8_e4m3fn), "complex": W * 1j, "four": packed}, tmp_path / "w")
    weights = read_weights(tmp_path / "w")
    for found in (weights["w"].numpy(), weights["eight"].numpy().astype(np.float32), weights["complex"].numpy().imag):
        assert found.tolist() == W.tolist()
    with pytest.raises(Refusal, match=r"the element type (F4|float4\w+) is not supported"):
        weights["four"].numpy()


def test_a_file_saved_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": W}, tmp_path / "w.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_weights(tmp_path / "w.pt")["w"].numpy().tolist() == W.tolist()


SAVERS = {
    "pt2": (lambda module, path: torch.export.save(torch.export.export(module, (torch.ones(1, 40),)), path), {}),
    "module": (torch.save, {"trust_code": True, "input_shapes": {"": "1,40"}}),
    "trace": (
        lambda module, path: torch.jit.trace(module, torch.ones(1, 40)).save(path),
        {"trust_code": True, "input_shapes": {"": "1,40"}},
    ),
}


@pytest.mark.parametrize("part", ["weight", "bias"])
@pytest.mark.parametrize("form", SAVERS)
@needs_torchscript()
def test_a_changed_number_is_damage(form, part, tmp_path):
    torch.manual_seed(0)
    (save, options), module, path = SAVERS[form], nn.Linear(40, 30).eval(), tmp_path / "m.pt2"
    save(module, path)
    numbers = getattr(module, part).detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(numbers, numbers[:-4] + bytes(4)))
    with pytest.raises(UnreadableModelError, match="does not match its checksum"):
        convert(path, tmp_path / "m.onnx", verify=False, **options)
    assert not (tmp_path / "m.onnx").exists()
