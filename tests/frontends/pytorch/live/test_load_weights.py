"""A checkpoint is loaded only if it fits the model, and leaves no doubt about which weights are meant."""

import json
import threading

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import prune

from converter import convert
from converter.errors import UnreadableModelError, UsageError
from converter.system.source import Source
from converter_frontends.pytorch.live.load_weights import load_weights
from tests.frontends.pytorch.modules import assert_same_answers, numbers


def net(seed, bias=False):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(3, 3, bias), nn.BatchNorm1d(3), nn.Linear(3, 3)).eval()
    module.register_buffer("positions", torch.arange(3), persistent=False)
    return module


@pytest.fixture
def loaded(tmp_path):
    def load(saved, prefix=None, ignored=(), module=None):
        torch.save(saved, tmp_path / "w.pt")
        module = net(0) if module is None else module
        load_weights(module, tmp_path / "w.pt", prefix, ignored)
        return module

    return load


def assert_holds(module, seed):
    torch.testing.assert_close(module.state_dict(), net(seed).state_dict(), rtol=0, atol=0)


def test_an_extra_key_is_refused_until_it_is_ignored(tmp_path):
    torch.save({"model": net(1).state_dict() | {"0.bias": torch.ones(3)}}, tmp_path / "w.pt")
    options = {"weights": tmp_path / "w.pt", "sample": (numbers(2, 3),), "verify": False}
    with pytest.raises(UsageError, match=r"(?s)no place for \(1\): '0.bias'.*--ignore-weights"):
        convert(net(0), tmp_path / "m.onnx", **options)
    convert(net(0), tmp_path / "m.onnx", ignore_weights="0.b*", **options)
    assert_same_answers(tmp_path / "m.onnx", net(1), (numbers(2, 3),))


@pytest.mark.parametrize(
    "extra", [{"scale": torch.tensor(2.0)}, {"positions": torch.ones(3)}, {"0.mask": torch.eye(3).to_sparse()}]
)
def test_extra_keys_that_may_change_the_result(extra, loaded):
    with pytest.raises(UsageError, match=f"no place for .*'{next(iter(extra))}'"):
        loaded(net(1).state_dict() | extra)


def test_bookkeeping_is_no_misfit(loaded):
    state = net(1).state_dict()
    del state["1.num_batches_tracked"]
    state |= {"epoch": torch.tensor(3), "0.total_ops": torch.ones(1), "positions": torch.arange(3)}
    assert_holds(loaded(state | {"optimizer": {"moments": [torch.ones(3)]}}), 1)


def test_two_sets_of_weights_need_a_choice(loaded):
    first, second = net(1).state_dict(), net(2).state_dict()
    del second["1.num_batches_tracked"]
    for saved, names in [
        ({"state_dict": first, "state_dict_ema": second}, ["state_dict", "state_dict_ema"]),
        ({"state_dict": {"module": first}, "ema": {"module": second}}, ["state_dict", "ema"]),
        (first | {"model": second}, [".", "model"]),
    ]:
        with pytest.raises(UsageError, match="choose with --weights-prefix"):
            loaded(saved)
        for seed, name in enumerate(names, 1):
            assert_holds(loaded(saved, name), seed)
    assert_holds(loaded({"model": first, "copy": net(1).state_dict()}), 1)


@pytest.mark.parametrize("same_object", [True, False])
def test_two_values_for_one_tied_weight(same_object, loaded):
    module, state = net(0), net(1).state_dict()
    module[2].weight = module[0].weight if same_object else nn.Parameter(module[0].weight.data)
    with pytest.raises(UsageError, match=r"ties '0.weight' and '2.weight'"):
        loaded(state, module=module)
    assert torch.equal(loaded(state, ignored=["2.weight"], module=module)[2].weight, state["0.weight"])


class Versioned(nn.Linear):
    """Like MNASNet, it demands a version. Its first version saved the bias negated."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        state[prefix + "bias"] = state[prefix + "bias"] * {1: -1, 2: 1}[metadata["version"]]
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_modules_get_the_version_that_saved_them(loaded):
    state = nn.DataParallel(nn.Sequential(nn.Linear(2, 2))).state_dict()
    bias = state["module.0.bias"]
    assert torch.equal(loaded({"model": state}, module=nn.Sequential(Versioned(2, 2)))[0].bias, -bias)
    assert torch.equal(loaded(dict(state), module=nn.Sequential(Versioned(2, 2)))[0].bias, bias)


def test_shards_are_read_and_recorded(tmp_path):
    state, index = net(1).state_dict(), tmp_path / "model.safetensors.index.json"
    for key, tensor in state.items():
        save_file({key: tensor}, tmp_path / f"{key}.safetensors")
    index.write_text(json.dumps({"weight_map": {key: f"{key}.safetensors" for key in state}}))
    load_weights(module := net(0), index, None, source=(source := Source(module)))
    assert_holds(module, 1)
    assert set(source.files) == set(tmp_path.glob("*.safetensors"))


def test_a_changed_number_is_damage(tmp_path):
    torch.save(net(1).state_dict(), path := tmp_path / "w.pt")
    path.write_bytes(path.read_bytes().replace(net(1)[2].bias.detach().numpy().tobytes(), bytes(12)))
    with pytest.raises(UnreadableModelError, match="checksum"):
        load_weights(net(0), path, None)


def test_a_pruned_module_gets_its_weights_and_stays_as_it_was(tmp_path):
    module, trained = net(0), net(1)
    for each in (module, trained):
        prune.l1_unstructured(each[0], "weight", 0.5)
    before = module[0].weight_orig.clone()
    torch.save(trained.state_dict(), tmp_path / "w.pt")
    convert(module, tmp_path / "m.onnx", weights=tmp_path / "w.pt", sample=(numbers(2, 3),))
    assert_same_answers(tmp_path / "m.onnx", trained, (numbers(2, 3),))
    assert torch.equal(module[0].weight_orig, before)


def test_a_module_that_cannot_be_copied(tmp_path):
    (module := net(0)).lock = threading.Lock()
    torch.save(net(1).state_dict(), tmp_path / "w.pt")
    with pytest.raises(UsageError, match="load_state_dict"):
        convert(module, tmp_path / "m.onnx", weights=tmp_path / "w.pt", sample=(numbers(2, 3),))
