"""Checkpoints are read without torch, and damage to them is reported as such."""

import json
import random

import pytest
import torch
from safetensors.torch import save_file

from converter.errors import ConversionError, UnreadableModelError
from converter_frontends.pytorch.files.checkpoints import read_weights
from tests.damage import damaged
from tests.support import assert_close

WEIGHTS = {"columns": torch.arange(6.0).reshape(2, 3).T.contiguous(), "count": torch.tensor(7)}
WRITERS = {
    "zip": torch.save,
    "legacy": lambda weights, path: torch.save(weights, path, _use_new_zipfile_serialization=False),
    "safetensors": save_file,
}


@pytest.mark.parametrize("form", WRITERS)
def test_a_damaged_checkpoint_is_read_or_refused(form, tmp_path):
    WRITERS[form](WEIGHTS, path := tmp_path / "weights")
    for name, weight in read_weights(path).items():
        assert_close(weight.numpy(), WEIGHTS[name].numpy())
    whole, choose, statuses = path.read_bytes(), random.Random(0), set()
    for _ in range(200):
        path.write_bytes(damaged(whole, choose))
        try:
            read_weights(path)
        except ConversionError as error:
            statuses.add(error.exit_status)
    assert {3} <= statuses <= {3, 4}


@pytest.mark.parametrize("change", [{"shape": ["2"]}, {"shape": None}, {"data_offsets": [0]}, {"dtype": {}}])
def test_a_safetensors_entry_of_the_wrong_type_is_named(change, tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | change}).encode()
    (tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(UnreadableModelError, match="damaged or cut short: 'w' lacks"):
        read_weights(tmp_path / "w.safetensors")
