"""Decoding with the cache gives the tokens that transformers gives."""

import json

import numpy as np
import pytest

from examples.generate import generate, open_model
from tests.frontends.huggingface.tiny import LEFT_PADDED, LLAMA, PADDED, converted, greedy_tokens, saved
from tests.support import operators


def assert_same_tokens(folder, model, inputs, start=None):
    want = greedy_tokens(model, inputs, 12, start)
    assert len(np.unique(want)) > 2
    np.testing.assert_array_equal(generate(folder / "out", inputs, 12, start), want)


def test_llama_has_optimums_names_and_one_attention_a_layer(tmp_path):
    model = saved(tmp_path, "LlamaForCausalLM", **LLAMA | {"num_hidden_layers": 2})
    report = converted(tmp_path, opset=23)
    cache = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    assert [x.name for x in report.inputs[:3]] == ["input_ids", "attention_mask", "position_ids"]
    assert [x.name for x in report.inputs[3:]] == [f"past_key_values.{name}" for name in cache]
    assert [y.name for y in report.outputs] == ["logits", *(f"present.{name}" for name in cache)]
    assert report.checks[0] == "total_sequence_length == past_sequence_length + sequence_length"
    assert "input_ids >= 0 in model.embed_tokens" in report.checks
    assert report.verification.samples == 8
    graph = operators(tmp_path / "out/onnx/model.onnx")
    assert graph.count("Attention") == 2
    first = graph.index("Attention")
    assert "Expand" not in graph[first : graph.index("Attention", first + 1)]  # keys are not repeated for each head
    assert (tmp_path / "out/onnx/model.onnx_data").exists()
    assert json.loads((tmp_path / "out/config.json").read_text())["transformers.js_config"]["use_external_data_format"]
    assert_same_tokens(tmp_path, model, LEFT_PADDED)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("GPT2LMHeadModel", {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2}),
        # A window shorter than the text, and experts that are saved apart and loaded as one tensor.
        ("MixtralForCausalLM", LLAMA | {"sliding_window": 4, "num_local_experts": 3}),
    ],
)
def test_decoders(tmp_path, architecture, settings):
    model = saved(tmp_path, architecture, **settings)
    converted(tmp_path)
    assert_same_tokens(tmp_path, model, LEFT_PADDED)


def test_text_to_text(tmp_path):
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model = saved(tmp_path, "T5ForConditionalGeneration", **sizes)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["num_decoder_layers"]  # as in older files; transformers.js needs it
    (tmp_path / "config.json").write_text(json.dumps(config))
    converted(tmp_path)
    assert json.loads((tmp_path / "out/config.json").read_text())["num_decoder_layers"] == 1
    cache = [f"past_key_values.0.{side}.{part}" for side in ("decoder", "encoder") for part in ("key", "value")]
    names = [x.name for x in open_model(tmp_path / "out", "decoder_model_merged").get_inputs()]
    assert names == ["input_ids", "encoder_hidden_states", "encoder_attention_mask", *cache, "use_cache_branch"]
    assert_same_tokens(tmp_path, model, PADDED, start=[0])


def test_speech_recognition(tmp_path):
    sizes = {f"{side}_{what}": 1 for side in ("encoder", "decoder") for what in ("layers", "attention_heads")}
    sizes |= {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_mel_bins": 5, "max_source_positions": 10}
    words = {"vocab_size": 50, "pad_token_id": 0, "tie_word_embeddings": False}  # tied, it would repeat one token
    model = saved(tmp_path, "WhisperForConditionalGeneration", **sizes, **words)
    converted(tmp_path)
    features = np.random.default_rng(0).normal(size=(3, 5, 20)).astype(np.float32)
    assert_same_tokens(tmp_path, model, {"input_features": features}, start=[1, 7])
