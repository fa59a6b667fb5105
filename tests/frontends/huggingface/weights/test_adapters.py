"""LoRA adapters, written here in PEFT's format. test_libraries.py compares every kind with PEFT itself."""

import dataclasses
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.jobs import worker
from converter.jobs.dependencies import Dependencies, why_not_cached
from converter.jobs.job import Job
from tests.frontends.huggingface.test_downloads import constants, hub  # noqa: F401
from tests.frontends.huggingface.tiny import converted, saved
from tests.frontends.huggingface.weights.comparing import WIDE, assert_same_logits, fused_operators, llama
from tests.frontends.huggingface.weights.test_quantized import quantize, read

QUERY, UP = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.up_proj"


def save_adapter(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 8} | settings))
    save_file({f"base_model.model.{key}": x for key, x in tensors.items()}, folder / "adapter_model.safetensors")
    return folder


def train(model, layer, rank, scale):
    """Changes the layer as an adapter would, and returns that adapter's tensors."""
    weight = model.get_submodule(layer).weight
    down, up = 0.1 * torch.randn(rank, weight.shape[1]), 0.1 * torch.randn(weight.shape[0], rank)
    weight.data = weight.data + scale * up @ down
    return {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up}


def test_an_adapter_with_a_new_head_and_a_local_base(tmp_path):
    body = llama(tmp_path / "base", pad_token_id=0).model
    model = saved(tmp_path / "unused", "LlamaForSequenceClassification", **WIDE, num_labels=3, pad_token_id=0)
    model.model = body
    tensors = (
        train(model, QUERY, 4, 8 / 4**0.5) | train(model, UP, 9, 6 / 9**0.5) | {"score.weight": model.score.weight}
    )
    adapter = save_adapter(
        tmp_path / "adapter", tensors, base_model_name_or_path=str(tmp_path / "base"), task_type="SEQ_CLS",
        use_rslora=True, rank_pattern={"up_proj": 9}, alpha_pattern={"proj": 99, "mlp.up_proj": 6},
    )  # fmt: skip
    (adapter / "chat_template.jinja").write_text("the adapter's")
    with pytest.raises(UsageError, match="outside its folder"):
        converted(adapter)
    assert convert(tmp_path / "base", adapter / "out", adapter=str(adapter)).verification.status == "passed"
    assert_same_logits(adapter, model)
    assert (adapter / "out/chat_template.jinja").read_text() == "the adapter's"
    assert len(json.loads((adapter / "out/config.json").read_text())["id2label"]) == 3


def test_an_adapter_on_integers_keeps_them(tmp_path):
    model = quantize(tmp_path, llama(tmp_path), "gptq, act-order")
    converted(tmp_path, adapter=str(save_adapter(tmp_path / "adapter", train(model, UP, 4, 2))))
    assert_same_logits(tmp_path, model)
    assert list(fused_operators(tmp_path)).count("MatMulNBits") == 7


def test_dora_and_a_tied_embedding(tmp_path):
    model = llama(tmp_path, tie_word_embeddings=True)
    table, down, up, lengths = model.lm_head.weight.data, torch.randn(4, 50), torch.randn(64, 4), torch.rand(128)
    tensors = {"model.embed_tokens.lora_embedding_A": down, "model.embed_tokens.lora_embedding_B": up}
    save_adapter(tmp_path, tensors | train(model, UP, 4, 2) | {f"{UP}.lora_magnitude_vector": lengths})
    weights = {key: torch.as_tensor(x.numpy()) for key, x in read(tmp_path, model).items()}
    direction = torch.nn.functional.normalize(model.get_submodule(UP).weight.data, dim=1)
    torch.testing.assert_close(weights[f"{UP}.weight"], lengths[:, None] * direction)
    torch.testing.assert_close(weights["model.embed_tokens.weight"], table + 2 * (up @ down).T)
    torch.testing.assert_close(weights["lm_head.weight"], table)


def test_an_adapter_for_experts_that_transformers_has_since_joined(tmp_path):
    model = saved(tmp_path, "MixtralForCausalLM", **WIDE, num_local_experts=2)
    layer, down, up = "model.layers.0.block_sparse_moe.experts.1.w3", torch.randn(4, 64), torch.randn(128, 4)
    assert f"{layer}.weight" in load_file(tmp_path / "model.safetensors")
    save_adapter(tmp_path, {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up})
    want = model.model.layers[0].mlp.experts.gate_up_proj.data
    want[1, 128:] += 2 * up @ down
    got = read(tmp_path, model)["model.layers.0.mlp.experts.gate_up_proj"]
    torch.testing.assert_close(torch.as_tensor(got.numpy()), want)


def test_the_base_model_comes_from_the_hub(hub, constants, tmp_path):  # noqa: F811
    model = llama(tmp_path / "base")
    hub.files = {path.name: path.read_bytes() for path in (tmp_path / "base").iterdir()}
    adapter = save_adapter(tmp_path / "a", train(model, UP, 4, 2), base_model_name_or_path="org/open", revision="v1")
    torch.testing.assert_close(
        torch.as_tensor(read(adapter, model)[f"{UP}.weight"].numpy()), model.state_dict()[f"{UP}.weight"]
    )


def test_a_job_is_not_cached_if_its_base_model_may_change(hub, constants, tmp_path):  # noqa: F811
    model = llama(tmp_path / "base")
    hub.files = {path.name: path.read_bytes() for path in (tmp_path / "base").iterdir()}
    adapter = save_adapter(tmp_path / "a", train(model, UP, 4, 2), base_model_name_or_path="org/open", revision="v1")
    job = Job("net", tmp_path, str(adapter), str(tmp_path / "out"), {"verify": False})
    answer = worker.convert(job, tmp_path / "scratch", caching=True)
    assert answer["facts"] is None
    assert "not cached: it reads hf:org/open@v1, and names no commit of it" in answer["report"]["notes"]


def test_an_adapter_on_the_hub_cannot_name_a_local_folder(hub, constants, tmp_path):  # noqa: F811
    tensors = train(llama(tmp_path / "base"), UP, 4, 2)
    adapter = save_adapter(tmp_path / "adapter", tensors, base_model_name_or_path=str(tmp_path / "base"))
    hub.files = {path.name: path.read_bytes() for path in adapter.iterdir()}
    with pytest.raises(UnreadableModelError, match="which is not here"):
        convert("hf:org/open@v1", tmp_path / "out")


def test_a_cached_job_depends_on_its_adapter(tmp_path):
    job = Job("net", tmp_path, f"hf:org/name@{'a' * 40}", "out/", {"adapter": "adapter"})

    def facts(value):
        save_adapter(tmp_path / "adapter", {"score.weight": torch.tensor([value])})
        return Dependencies(job, tmp_path / "scratch").facts([], "pytorch")["path:adapter"]

    assert facts(1.0) == facts(1.0) != facts(2.0)
    assert why_not_cached(job) is None
    assert "adapter names no commit" in why_not_cached(dataclasses.replace(job, options={"adapter": "hf:org/lora"}))


PAIR = {f"{UP}.lora_A.weight": torch.ones(4, 64), f"{UP}.lora_B.weight": torch.ones(128, 4)}


@pytest.mark.parametrize(
    ("tensors", "settings", "error", "words"),
    [
        (PAIR, {"peft_type": "IA3"}, UnsupportedModelError, "kind IA3"),
        (PAIR, {"alora_invocation_tokens": [3]}, UnsupportedModelError, "alora"),
        (PAIR, {"init_lora_weights": "pissa"}, UnsupportedModelError, "pissa"),
        (PAIR | {f"{UP}.lora_A.weight": torch.ones(4, 32)}, {}, UnreadableModelError, "does not fit.*up_proj"),
        ({key.replace(".0.", ".7."): x for key, x in PAIR.items()}, {}, UnreadableModelError, "no such weight"),
        (dict([*PAIR.items()][:1]), {}, UnreadableModelError, "lacks the up matrix"),
        (PAIR | {f"{UP}.lora_E": torch.ones(4)}, {}, UsageError, "no place for.*lora_E"),
        ({}, {}, UnreadableModelError, "adapter_model.safetensors"),
    ],
)
def test_what_cannot_be_merged(tensors, settings, error, words, tmp_path):
    llama(tmp_path)
    with pytest.raises(error, match=words):
        converted(tmp_path, adapter=str(save_adapter(tmp_path / "adapter", tensors, **settings)))
