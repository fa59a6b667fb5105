"""Quantized checkpoints, packed here from each format's description. test_libraries.py uses their own libraries."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter.options import SourceOptions
from converter.system.source import Source
from converter_frontends.huggingface.repository import Repository
from converter_frontends.huggingface.weights.checkpoint import Checkpoint
from tests.frontends.huggingface.tiny import converted, edit_json, saved
from tests.frontends.huggingface.weights.comparing import WIDE, assert_same_logits, fused_operators, llama
from tests.versions import is_older

FLOAT4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(fields, bits):
    """Each row as one little-endian number, cut into words of 32 bits."""
    length = 4 * -(-fields.shape[1] * bits // 32)
    rows = [sum(int(x) << bits * at for at, x in enumerate(row)).to_bytes(length, "little") for row in fields.tolist()]
    return torch.from_numpy(np.frombuffer(b"".join(rows), np.int32).reshape(len(rows), -1).copy())


def integers(shape, bits, size, shuffled=False):
    """Random levels, zeros, scales and groups, and the weight that they stand for."""
    groups = torch.arange(shape[1]) // size
    groups = groups[torch.randperm(shape[1])] if shuffled else groups
    levels, zeros = torch.randint(2**bits, shape), torch.randint(2**bits, (shape[0], int(groups.max()) + 1))
    scales = ((0.2 + 0.3 * torch.rand(zeros.shape)) / 2**bits).half()
    return levels, zeros, scales, groups, (levels - zeros[:, groups]) * scales.float()[:, groups]


def gptq(bits, size, shuffled=False, too_low=1):
    def pack(shape):
        levels, zeros, scales, groups, weight = integers(shape, bits, size, shuffled)
        packed = {"qweight": words(levels, bits).T, "qzeros": words((zeros.T - too_low) % 2**bits, bits)}
        return packed | {"scales": scales.T, "g_idx": groups.int()}, weight

    return pack


def awq(shape):
    levels, zeros, scales, _, weight = integers(shape, 4, 32)
    mixed = [x.T.reshape(x.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1) for x in (levels, zeros)]
    return {"qweight": words(mixed[0], 4), "qzeros": words(mixed[1], 4), "scales": scales.T}, weight


def compressed_words(shape):
    levels, zeros, scales, groups, weight = integers(shape, 4, 32, shuffled=True)
    packed = {"weight_packed": words(levels, 4), "weight_zero_point": words(zeros.T, 4).T, "weight_scale": scales}
    return packed | {"weight_shape": torch.tensor(shape), "weight_g_idx": groups.int()}, weight


def compressed_bytes(shape):
    levels, scales = torch.randint(-128, 128, shape, dtype=torch.int8), torch.rand(shape[0], 1) / 500
    return {"weight": levels, "weight_scale": scales, "input_scale": torch.ones(1)}, levels * scales


def float8_blocks(shape):
    values, scales = torch.randn(shape).to(torch.float8_e4m3fn), torch.rand(-(-shape[0] // 24), -(-shape[1] // 48)) / 3
    spread = torch.kron(scales, torch.ones(24, 48))[: shape[0], : shape[1]]
    return {"weight": values, "weight_scale_inv": scales}, values.float() * spread


def float8_whole(shape):
    values = torch.randn(shape).to(torch.float8_e4m3fn)
    return {"weight": values, "weight_scale": torch.tensor(0.1), "input_scale": torch.tensor(2.0)}, values.float() * 0.1


def float4(shape):
    codes = torch.randint(16, shape)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), FLOAT4[codes]


def nvfp4(shape):
    (packed, values), scales = float4(shape), (0.5 + torch.rand(shape[0], shape[1] // 16)).to(torch.float8_e4m3fn)
    weight = values * scales.float().repeat_interleave(16, 1) * 0.05
    return {"weight": packed, "weight_scale": scales, "weight_scale_2": torch.tensor(0.05)}, weight


def compressed(form, **weights):
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": {"all": {"weights": weights}}}


GPTQ = {"quant_method": "gptq", "group_size": 32}
FORMS = {
    "gptq": (gptq(4, 32), GPTQ),
    "gptq, act-order": (gptq(4, 32, shuffled=True), GPTQ | {"desc_act": True}),
    "gptq_v2": (gptq(4, 32, too_low=0), GPTQ | {"checkpoint_format": "gptq_v2"}),
    "gptq, 2 bits": (gptq(2, 32), GPTQ),
    "gptq, 3 bits": (gptq(3, 32), GPTQ),
    "gptq, 8 bits in one group": (gptq(8, 1000), GPTQ | {"group_size": -1}),
    "gptq, a short last group": (gptq(4, 48), GPTQ | {"group_size": 48}),
    "awq": (awq, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}),
    "pack-quantized": (compressed_words, compressed("pack-quantized", num_bits=4, group_size=32)),
    "int-quantized": (compressed_bytes, compressed("int-quantized", num_bits=8)),
    "fp8 blocks": (float8_blocks, {"quant_method": "fp8", "weight_block_size": [24, 48]}),
    "fp8": (float8_whole, {"quant_method": "fp8"}),
    "nvfp4": (nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
}


def quantize(folder, model, form, **extra):
    """Saves packed random weights for the inner matrices, and gives `model` their values."""
    pack, settings = FORMS[form]
    tensors = {key: x.clone() for key, x in model.state_dict().items()}
    for name, layer in model.named_modules():
        if name.endswith(("proj", "c_attn", "c_fc")):
            flip = (lambda x: x) if isinstance(layer, torch.nn.Linear) else torch.t
            packed, weight = pack(tuple(flip(tensors.pop(f"{name}.weight")).shape))
            layer.weight.data = flip(weight)
            tensors |= {f"{name}.{key}": x.contiguous() for key, x in packed.items()}
    save_file({key: x for key, x in (tensors | extra).items() if x is not None}, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=settings)
    return model


def read(folder, model):
    return Checkpoint(Repository(Source(folder), with_code=False), SourceOptions()).weights_for(model)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_weights(form, tmp_path):
    model = quantize(tmp_path, llama(tmp_path), form)
    weights = read(tmp_path, model)
    assert weights.keys() == model.state_dict().keys()
    for key, want in model.state_dict().items():
        np.testing.assert_allclose(weights[key].numpy(), want, rtol=1e-6)


@pytest.mark.parametrize("form", ["gptq, act-order", "gptq, 8 bits in one group", "gptq, a short last group"])
def test_integers_are_kept_in_a_form_that_onnxruntime_fuses(form, tmp_path):
    useless_bias = {"model.layers.0.mlp.up_proj.bias": torch.zeros(128)}
    model = quantize(tmp_path, llama(tmp_path), form, **useless_bias)
    report = converted(tmp_path)
    assert (report.verification.status, report.verification.tolerance) == ("passed", 1e-3)
    assert_same_logits(tmp_path, model)
    if not is_older("onnxruntime", "1.32"):  # which does not fuse 8-bit products
        assert list(fused_operators(tmp_path)).count("MatMulNBits") == 7
    assert "quantization_config" not in json.loads((tmp_path / "out/config.json").read_text())


def test_the_output_is_about_the_size_of_the_input(tmp_path):
    quantize(tmp_path, llama(tmp_path, hidden_size=256, intermediate_size=1024), "gptq")
    converted(tmp_path, verify=False)
    assert (tmp_path / "out/onnx/model.onnx_data").stat().st_size < 1.2 * (
        tmp_path / "model.safetensors"
    ).stat().st_size


def test_layers_that_hold_their_weights_transposed(tmp_path):
    model = quantize(tmp_path, saved(tmp_path, "GPT2LMHeadModel", vocab_size=50, n_embd=64, n_layer=1, n_head=2), "awq")
    converted(tmp_path)
    assert_same_logits(tmp_path, model)
    assert list(fused_operators(tmp_path)).count("MatMulNBits") == 4


def test_experts_keep_their_integers(tmp_path):
    settings = WIDE | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 512}
    saved(tmp_path, "Qwen3MoeForCausalLM", **settings)
    floats, packed = load_file(tmp_path / "model.safetensors"), {}
    for key in floats:
        if ".experts." in key:
            parts, floats[key] = awq(tuple(floats[key].shape))
            packed |= {key.replace("weight", name): x.contiguous() for name, x in parts.items()}
        else:
            packed[key] = floats[key]
    save_file(floats, tmp_path / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, disable_mmap=True)
    save_file(packed, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", quantization_config=FORMS["awq"][1])
    converted(tmp_path)
    assert_same_logits(tmp_path, model)
    assert (tmp_path / "out/onnx/model.onnx_data").stat().st_size < 1.3 * (
        tmp_path / "model.safetensors"
    ).stat().st_size


def test_mxfp4_experts(tmp_path):
    model = saved(tmp_path, "GptOssForCausalLM", **WIDE, num_local_experts=3, num_experts_per_tok=2, head_dim=16)
    tensors, wanted = dict(model.state_dict()), {}
    for key in ("model.layers.0.mlp.experts.gate_up_proj", "model.layers.0.mlp.experts.down_proj"):
        experts, inputs, outputs = tensors.pop(key).shape
        tensors[f"{key}_blocks"], values = float4((experts, outputs, inputs // 32, 32))
        tensors[f"{key}_scales"] = exponents = torch.randint(120, 126, values.shape[:3], dtype=torch.uint8)
        wanted[key] = (values * 2.0 ** (exponents[..., None] - 127.0)).flatten(2).transpose(1, 2).numpy()
    save_file(tensors, tmp_path / "model.safetensors")
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    weights = read(tmp_path, model)
    for key, want in wanted.items():
        np.testing.assert_array_equal(weights[key].numpy(), want)
        assert weights[key].tobytes() == want.tobytes()


UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("form", "changes", "words"),
    [
        ("gptq", {f"{UP}.qzeros": None}, "qzeros' is missing"),
        ("gptq", {f"{UP}.g_idx": torch.full((64,), 9)}, "do not fit"),
        ("awq", {f"{UP}.scales": torch.ones(2, 64)}, "do not fit"),
        ("fp8 blocks", {f"{UP}.weight_scale_inv": None}, "has no scale"),
    ],
)
def test_a_damaged_layer_is_named(form, changes, words, tmp_path):
    quantize(tmp_path, llama(tmp_path), form, **changes)
    with pytest.raises(UnreadableModelError, match=f"up_proj.*{words}"):
        converted(tmp_path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "aqlm"}, "aqlm"),
        ({"quant_method": "awq", "version": "gemv"}, "version=gemv"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (compressed("pack-quantized") | {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
    ],
)
def test_other_layouts_are_refused_by_name(settings, words, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "quantization_config": settings}))
    with pytest.raises(UnsupportedModelError, match=words):
        converted(tmp_path)
