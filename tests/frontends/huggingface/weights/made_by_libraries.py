"""Run as a script, in an environment with each format's own library. Saves tiny checkpoints, and what they compute.

Each folder gets `logits.npy`, from the library's own forward pass or from weights that it dequantized.
"""

import copy
import importlib.util
import json
import runpy
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

IDS = torch.as_tensor(np.random.default_rng(1).integers(3, 50, (3, 6)))
IMAGE = torch.linspace(-1, 1, 3 * 16 * 16).reshape(1, 3, 16, 16).sin()
TEXT = {
    "vocab_size": 50,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
LLAMA = ("LlamaForCausalLM", TEXT)
TIED = ("LlamaForCausalLM", TEXT | {"tie_word_embeddings": True})
GPT2 = ("GPT2LMHeadModel", {"vocab_size": 50, "n_embd": 32, "n_layer": 1, "n_head": 2})
BERT = ("BertForMaskedLM", TEXT)
RESNET = ("ResNetForImageClassification", {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]})
EXPERTS = TEXT | {"num_local_experts": 3, "num_experts_per_tok": 2, "num_key_value_heads": 2}
GPT_OSS = ("GptOssForCausalLM", EXPERTS | {"head_dim": 16, "intermediate_size": 128})
EMBEDDING = {"target_modules": ["embed_tokens", "v_proj"]}
ADAPTERS = {
    "patterns": (LLAMA, {"target_modules": "all-linear", "rank_pattern": {"up_proj": 3}, "alpha_pattern": {"q_.*": 5}}),
    "rslora": (LLAMA, {"use_rslora": True, "task_type": "CAUSAL_LM"}),
    "dora": (LLAMA, EMBEDDING | {"use_dora": True}),
    "tied embedding": (TIED, EMBEDDING),
    "tied, kept tied": (TIED, EMBEDDING | {"ensure_weight_tying": True}),
    "tied and saved": (TIED, {"modules_to_save": ["embed_tokens", "norm"]}),
    "tied and saved, kept tied": (TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "added tokens": (TIED, {"trainable_token_indices": [int(IDS[0, 0]), 51]}),
    "fan_in_fan_out": (GPT2, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_dora": True}),
    "a new head": (BERT, {"task_type": "SEQ_CLS", "bias": "all", "modules_to_save": ["pooler"]}),
    "biases": (BERT, {"bias": "lora_only", "lora_bias": True}),
    "convolutions": (RESNET, {"target_modules": ["convolution"], "modules_to_save": ["classifier"]}),
    "convolutions with dora": (RESNET, {"target_modules": ["convolution"], "use_dora": True}),
    "experts": (("MixtralForCausalLM", EXPERTS), {"target_parameters": ["experts.down_proj", "experts.gate_up_proj"]}),
    "transposed experts": (GPT_OSS, {"target_modules": [], "target_parameters": ["down_proj", "gate_up_proj"]}),
}
SCHEMES = ("W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16", "MXFP4A16")


def tiny(folder, kind):
    torch.manual_seed(0)
    builder = getattr(transformers, kind[0])
    model = builder(builder.config_class(**kind[1])).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def record(folder, model, tensors=None, **quantization):
    inputs = IMAGE if model.main_input_name == "pixel_values" else IDS
    np.save(folder / "logits.npy", model.eval()(inputs).logits.numpy())
    if tensors:
        save_file({key: x.contiguous() for key, x in tensors.items()}, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))


def inner_layers(model):
    return [(name, layer) for name, layer in model.named_modules() if name.endswith("_proj")]


def adapter(folder, name):
    import peft

    kind, settings = ADAPTERS[name]
    base = tiny(folder / "base", kind)
    if settings.get("task_type") == "SEQ_CLS":
        base = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "base", num_labels=5)
    else:
        base = type(base).from_pretrained(folder / "base")
    if name == "added tokens":
        base.resize_token_embeddings(53)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings))
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder)
    record(folder, model)


def rounding(layer, bits, groups):
    """Scales and zero points as [outputs, groups], whose levels cover the layer's weights."""
    shape = (layer.out_features, int(groups.max()) + 1)
    scales = (layer.weight.abs().max() * (1 + torch.rand(shape))).half().float()
    if bits > 2:
        scales = scales / 2 ** (bits - 2)
    return scales, torch.randint(2 ** (bits - 1) - 1, 2 ** (bits - 1) + 1, shape).float()


def gptq(folder, bits):
    # Its package no longer imports with today's transformers, but this file stands alone.
    home = Path(importlib.util.find_spec("auto_gptq").origin).parent
    packed_layer = runpy.run_path(home / "nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]
    model = tiny(folder, LLAMA)
    for name, layer in inner_layers(model):
        packed = packed_layer(bits, 32, layer.in_features, layer.out_features, True, weight_dtype=torch.float32)
        groups = (torch.randperm(layer.in_features) // 32).int()
        packed.pack(layer, *rounding(layer, bits, groups), groups)
        model.set_submodule(name, packed)
    record(folder, model, model.state_dict(), quant_method="gptq", bits=bits, group_size=32, desc_act=True)


def awq(folder):
    spec = importlib.util.find_spec("awq")
    sys.modules["awq"] = importlib.util.module_from_spec(spec)  # its __init__ needs an older transformers
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    model = tiny(folder, LLAMA)
    tensors = dict(model.state_dict())
    for name, layer in inner_layers(model):
        scales, zeros = (x.T.contiguous() for x in rounding(layer, 4, torch.arange(layer.in_features) // 64))
        packed = WQLinear_GEMM.from_linear(layer, 4, 64, scales=scales, zeros=zeros)
        layer.weight.data = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 64).T
        del tensors[f"{name}.weight"]
        tensors |= packed.state_dict(prefix=f"{name}.")
    record(folder, model, tensors, quant_method="awq", bits=4, group_size=64, version="gemm")


def compressed(folder, scheme):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model = tiny(folder, LLAMA)
    plain = copy.deepcopy(model)
    apply_quantization_config(model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"]))
    for _, layer in inner_layers(model):
        layer.weight_scale.copy_(2.0 ** torch.randint(-5, -3, layer.weight_scale.shape))
        if scheme.endswith("ASYM"):
            layer.weight_zero_point.random_(-3, 3)
        if hasattr(layer, "weight_global_scale"):
            layer.weight_global_scale.fill_(2)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file({key: x.contiguous() for key, x in model.state_dict().items()}, folder / "model.safetensors")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    for name, layer in inner_layers(model):
        plain.get_submodule(name).weight.copy_(layer.weight)
    record(folder, plain)


def bitsandbytes(folder, kind):
    from bitsandbytes import functional

    model = tiny(folder, LLAMA)
    tensors = dict(model.state_dict())
    for name, layer in inner_layers(model):
        packed, state = functional.quantize_4bit(layer.weight.data, compress_statistics=kind == "nf4", quant_type=kind)
        layer.weight.data = functional.dequantize_4bit(packed, state)
        tensors |= {f"{name}.weight.{key}": x.clone() for key, x in state.as_dict(packed=True).items()}
        tensors[f"{name}.weight"] = packed
    record(folder, model, tensors, quant_method="bitsandbytes", load_in_4bit=True, load_in_8bit=False)


def read_by_transformers(folder, method):
    """transformers itself dequantizes these two on a CPU."""
    model, tensors = tiny(folder, LLAMA if method == "fp8" else GPT_OSS), load_file(folder / "model.safetensors")
    for key, x in list(tensors.items()):
        if method == "fp8" and key.endswith("_proj.weight"):
            tensors[key] = (8 * x).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale_inv"] = 2.0 ** torch.randint(-4, -1, (x.shape[0] // 128, x.shape[1] // 128))
        elif key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            shape = (len(tensors.pop(key)), x.shape[2], x.shape[1] // 32)
            tensors[f"{key}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            tensors[f"{key}_scales"] = torch.randint(120, 124, shape, dtype=torch.uint8)
    record(folder, model, tensors, quant_method=method)
    settings = (transformers.FineGrainedFP8Config if method == "fp8" else transformers.Mxfp4Config)(dequantize=True)
    record(folder, type(model).from_pretrained(folder, dtype=torch.float32, quantization_config=settings).float())


CASES = {
    **{f"peft, {name}": (adapter, name) for name in ADAPTERS},
    **{f"auto-gptq, {bits} bits": (gptq, bits) for bits in (2, 3, 4, 8)},
    "autoawq": (awq,),
    **{f"compressed-tensors, {scheme}": (compressed, scheme) for scheme in SCHEMES},
    **{f"bitsandbytes, {kind}": (bitsandbytes, kind) for kind in ("nf4", "fp4")},
    **{f"transformers, {method}": (read_by_transformers, method) for method in ("fp8", "mxfp4")},
}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for case, (make, *arguments) in CASES.items():
        try:
            make(Path(sys.argv[1], case), *arguments)
        except Exception:
            Path(sys.argv[1], f"{case}.failed").write_text(traceback.format_exc())
