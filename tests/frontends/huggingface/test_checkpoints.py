"""How weights are found, and what is said when they or the config are at fault."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.ir.weights import FileWeight
from converter.options import SourceOptions
from converter.system.source import Source
from converter_frontends.huggingface.repository import Repository
from converter_frontends.huggingface.side_files import side_files
from converter_frontends.huggingface.unused_tensors import judge_unused
from tests.frontends.huggingface.tiny import PADDED, TEXT, assert_same_outputs, converted, edit_json, saved

OWN_CODE = """
import pathlib, torch, transformers

pathlib.Path({marker!r}).touch()

class OwnConfig(transformers.PreTrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(config.vocab_size, 4)
        self.post_init()

    def forward(self, input_ids):
        shift = torch.tensor([1.0, 2, 3, 4], device=self.device)
        return {{"last_hidden_state": self.table(input_ids) + shift}}
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    return folder, saved(folder, "BertForMaskedLM", **TEXT, type_vocab_size=1)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "bert")


def shard(folder, model):
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size=4000)
    return sorted(folder.glob("model-*.safetensors"))


def test_shards_of_bfloat16_become_float32(tmp_path):
    model = saved(tmp_path, "BertForMaskedLM", **TEXT, type_vocab_size=1).bfloat16()
    assert len(shard(tmp_path, model)) > 2
    converted(tmp_path)
    assert_same_outputs(tmp_path / "out", model.float(), PADDED, ["logits"])


def test_an_old_pickle_with_old_names_and_an_untied_head(folder, original):
    state = load_file(folder / "model.safetensors")
    state = {key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x for key, x in state.items()}
    torch.save(state | {"cls.predictions.decoder.weight": torch.eye(50, 16)}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    converted(folder)
    assert_same_outputs(folder / "out", type(original[1]).from_pretrained(folder), PADDED, ["logits"])


def test_weights_are_streamed_and_tied_ones_stored_once(tmp_path, monkeypatch):
    model = saved(tmp_path, "BertForMaskedLM", **TEXT | {"vocab_size": 100_000})
    whole, read = FileWeight.numpy, []
    monkeypatch.setattr(FileWeight, "numpy", lambda weight: read.append(weight.nbytes) or whole(weight))
    monkeypatch.setattr(type(model), "from_pretrained", None)
    converted(tmp_path, verify=False)
    table = 100_000 * 16 * 4
    assert max(read, default=0) < table < (tmp_path / "out/onnx/model.onnx_data").stat().st_size < 1.2 * table


def test_a_missing_shard(folder, original):
    lost = shard(folder, original[1])[1]
    lost.unlink()
    with pytest.raises(UnreadableModelError, match=f"lacks its shard {lost.name}"):
        converted(folder)


def test_a_shard_outside_the_folder(folder):
    (folder / "model.safetensors").rename(folder.parent / "other.safetensors")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../other.safetensors"}}')
    with pytest.raises(UnreadableModelError, match="outside the model's folder"):
        converted(folder)
    (folder / "model.safetensors").symlink_to(folder.parent / "other.safetensors")
    with pytest.raises(UnreadableModelError, match="outside the model's folder"):
        converted(folder)


@pytest.mark.parametrize(
    ("config", "options", "error", "words"),
    [
        ({"intermediate_size": 25}, {}, UnreadableModelError, r"is \[24\], and should be \[25\]"),
        ({"num_hidden_layers": 2}, {}, UnreadableModelError, "lack 'bert.encoder.layer.1"),
        ({"num_attention_heads": "two"}, {}, UnreadableModelError, "cannot build"),
        ({"model_type": "unheard-of"}, {}, UnreadableModelError, "unheard-of"),
        ({"architectures": ["BertForPreTraining"]}, {}, UsageError, "give --task"),
        ({"quantization_config": {"quant_method": "aqlm"}}, {}, UnsupportedModelError, "quantized"),
        ({}, {"task": "fill_mask"}, UsageError, "did you mean 'fill-mask'"),
        ({}, {"task": "object-detection"}, UsageError, "cannot do object-detection"),
        ({}, {"task": "token-classification"}, UnreadableModelError, "lack 'classifier.weight'"),
        ({}, {"method": "encode"}, UsageError, "--method does not apply"),
    ],
)
def test_what_does_not_fit(folder, config, options, error, words):
    edit_json(folder / "config.json", **config)
    with pytest.raises(error, match=words):
        converted(folder, **options)
    assert not (folder / "out").exists()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_is_cut_short_or_absent(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(UnreadableModelError, match=name):
        converted(folder)
    (folder / name).unlink()
    with pytest.raises(UnreadableModelError, match=name):
        converted(folder)


def test_a_decoder_without_a_cache_is_refused(tmp_path):
    saved(tmp_path, "OpenAIGPTLMHeadModel", vocab_size=50, n_embd=8, n_layer=1, n_head=2)
    with pytest.raises(UnsupportedModelError, match="has no cache"):
        converted(tmp_path)


def test_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    marker, classes = tmp_path / "ran", {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (tmp_path / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    config = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes, "vocab_size": 50}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file({"table.weight": torch.arange(200.0).reshape(50, 4)}, tmp_path / "model.safetensors")
    with pytest.raises(UsageError, match="--trust-code"):
        converted(tmp_path)
    assert not marker.exists()
    assert converted(tmp_path, trust_code=True).verification.status == "passed"
    assert marker.exists()


def test_a_config_with_a_byte_order_mark(folder):
    (folder / "config.json").write_text((folder / "config.json").read_text(), encoding="utf-8-sig")
    with pytest.raises(UnreadableModelError, match="byte order mark"):
        converted(folder)


def test_unused_tensors_are_normal_only_in_another_head(original):
    model = original[1]
    heads = ["bert.pooler.dense.bias", "cls.seq_relationship.weight", "classifier.weight"]
    assert "has 3 tensors" in judge_unused("m", model, heads, ())[0]
    assert "has 1 tensors" in judge_unused("m", model.bert, ["cls.predictions.bias"], ())[0]
    for key in ("bert.encoder.layer.1.output.dense.bias", "encoder.layer.0.gate", "cls.predictions.scale"):
        with pytest.raises(UsageError, match=f"no place for \\(1\\): '{key}'"):
            judge_unused("m", model, [*heads, key], ())
        assert judge_unused("m", model, [key], [key[:-2] + "*"])


def test_a_variant_with_an_extra_tensor(folder):
    state = load_file(folder / "model.safetensors") | {"bert.encoder.layer.0.gate": torch.ones(1)}
    save_file(state, folder / "model.fp16.safetensors")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UsageError, match="no place for"):
        converted(folder)
    assert converted(folder, ignore_weights="*.gate").verification.status == "passed"


def test_inline_weights_are_stated_in_the_config_also_after_a_cir(folder, tmp_path):
    convert(folder, tmp_path / "m.cir", verify=False)
    convert(tmp_path / "m.cir", tmp_path / "out", inline_weights=True, verify=False)
    hints = json.loads((tmp_path / "out/config.json").read_text())["transformers.js_config"]
    assert hints["use_external_data_format"] is False


@pytest.mark.parametrize(
    ("encoding", "newline", "cause"),
    [("utf-8", "\r\n", None), ("utf-8-sig", "\n", "byte order mark"), ("utf-8", "\r", "no line feeds")],
)
def test_a_vocabulary_gives_its_tokens_or_the_cause(encoding, newline, cause, folder, original):
    tokens, notes = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "é"], []
    (folder / "vocab.txt").write_text("\n".join(tokens), encoding=encoding, newline=newline)
    files = side_files(Repository(Source(folder), with_code=False), original[1].config, SourceOptions(), notes)
    if cause:
        assert "tokenizer.json" not in files and cause in notes[0]
    else:
        assert json.loads(files["tokenizer.json"])["model"]["vocab"] == {x: i for i, x in enumerate(tokens)}
