"""GGUF files, written and dequantized by the gguf library."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.ir.weights import ArrayWeight
from converter_frontends.huggingface.weights.gguf.blocks import integers_in
from tests.frontends.huggingface.test_downloads import constants, hub  # noqa: F401
from tests.frontends.huggingface.tiny import saved
from tests.frontends.huggingface.weights.comparing import WIDE, assert_same_logits, fused_operators, llama
from tests.frontends.huggingface.weights.test_quantized import read
from tests.versions import is_older

TYPES = gguf.GGMLQuantizationType


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"])
def test_the_integers_of_each_type(kind):
    data = np.random.default_rng(0).integers(
        256, size=gguf.quant_shape_to_byte_shape((5, 512), TYPES[kind]), dtype="u1"
    )
    integers = integers_in(ArrayWeight(data), kind, gguf.GGML_QUANT_SIZES[TYPES[kind]][1], (5, 512))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(integers.dequantized().numpy(), gguf.dequantize(data, TYPES[kind]))
    assert integers.levels.numpy().max() == 2**integers.bits - 1


def write_gguf(path, model, architecture, kinds=None, extra=(), **metadata):
    """As llama.cpp's converter does. `kinds` has types by a part of the tensor's name; `model` gets rounded alike."""
    config, writer = model.config, gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(getattr(config, "rms_norm_eps", 1e-5))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for key, value in ({"head_count_kv": config.num_key_value_heads} | metadata).items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([*map(chr, range(65, 114)), "AB"])
    writer.add_token_merges(["A B"])
    writer.add_token_types([1] * 50)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    names = gguf.get_tensor_name_map({name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[architecture], 2)
    for key, weight in model.named_parameters():
        name = names.get_name(key, (".weight", ".bias"))
        kind = next((kind for part, kind in (kinds or {}).items() if part in name and weight.ndim == 2), TYPES.F32)
        data = gguf.quantize(weight.detach().numpy(), kind)
        weight.data = torch.tensor(gguf.dequantize(data, kind))
        if architecture == "llama" and ("attn_q" in name or "attn_k" in name):  # it interleaves each head's halves
            data = data.reshape(-1, 2, config.head_dim // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(name, data[:, 0] if data.ndim == 3 else data, raw_dtype=kind)
    for name, data in extra:
        writer.add_tensor(name, data)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return path


def test_a_llama_of_mixed_types_with_its_tokenizer(tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0, "original_max_position_embeddings": 8192}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    model = llama(tmp_path / "saved", tie_word_embeddings=True, rope_parameters=rope, max_position_embeddings=65536)
    divisors = 500000.0 ** -(np.arange(8) / 8) / model.model.rotary_emb.inv_freq.numpy()
    kinds = {"attn_q": TYPES.Q4_0, "attn_k": TYPES.Q5_1, "attn_v": TYPES.BF16, "token": TYPES.Q4_1, "": TYPES.Q8_0}
    path = write_gguf(tmp_path / "m.gguf", model, "llama", kinds, [("rope_freqs.weight", divisors.astype("f4"))])
    assert convert(path, tmp_path / "out", verify=True).verification.status == "passed"
    assert_same_logits(tmp_path, model)
    if not is_older("onnxruntime", "1.32"):  # which does not fuse 8-bit products
        assert list(fused_operators(tmp_path)).count("MatMulNBits") == 7
    assert json.loads((tmp_path / "out/config.json").read_text())["rope_parameters"] == pytest.approx(rope)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").convert_tokens_to_ids("AB") == 49


def test_settings_that_transformers_overlooks(tmp_path):
    rope = {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}
    model = saved(tmp_path / "saved", "Qwen3ForCausalLM", **WIDE, head_dim=8, rope_parameters=rope)
    stated = {"key_length": 8, "rope_scaling_type": gguf.RopeScalingType.LINEAR, "rope_scaling_factor": 4.0}
    convert(write_gguf(tmp_path / "m.gguf", model, "qwen3", {"": TYPES.F16}, **stated), tmp_path / "out", verify=False)
    assert_same_logits(tmp_path, model)


def test_an_architecture_with_the_newer_mapping(tmp_path):
    settings = WIDE | {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
    model = saved(tmp_path / "saved", "Lfm2ForCausalLM", **settings, block_auto_adjust_ff_dim=False)
    stated = {"head_count_kv": [0, 2], "shortconv_l_cache": 3}
    weights = read(write_gguf(tmp_path / "m.gguf", model, "lfm2", {"": TYPES.Q8_0}, **stated), model)
    for key, want in model.state_dict().items():
        np.testing.assert_array_equal(weights[key].numpy(), want)


def test_a_file_on_the_hub(hub, constants, tmp_path):  # noqa: F811
    model = llama(tmp_path / "saved")
    content = write_gguf(tmp_path / "m.gguf", model, "llama").read_bytes()
    hub.files = {"a.gguf": b"x", "more/b.gguf": content, "mmproj.gguf": b"x"}
    with pytest.raises(UsageError, match=r"several GGUF files: 'a\.gguf', 'more/b\.gguf'\n"):
        read("hf:org/open@v1", model)
    got = read("hf:org/open/more/b.gguf@v1", model)["lm_head.weight"]
    np.testing.assert_array_equal(got.numpy(), model.lm_head.weight.data)
    assert not [path for path in hub.asked if path.endswith("a.gguf")]


def test_what_cannot_be_read(tmp_path):
    model, path = llama(tmp_path / "saved"), tmp_path / "m.gguf"
    with pytest.raises(UsageError, match=r"no place for.*blk\.0\.extra"):
        convert(write_gguf(path, model, "llama", extra=[("blk.0.extra.weight", np.ones(4, "f4"))]), tmp_path / "out")
    content = write_gguf(path, model, "llama").read_bytes()
    path.write_bytes(content.replace(b"llama", b"novel"))
    with pytest.raises(UnsupportedModelError, match="architecture novel"):
        convert(path, tmp_path / "out")
    for length, words in ((100, "damaged"), (len(content) - 100, "cut short")):
        path.write_bytes(content[:length])
        with pytest.raises(UnreadableModelError, match=words):
            convert(path, tmp_path / "out")
