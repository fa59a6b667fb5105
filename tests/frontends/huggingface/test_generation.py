"""Decoding with the cache gives the tokens that transformers gives."""

import functools
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from converter import UnsupportedModelError
from examples.generate import generate, greedy, open_model, run
from tests.frontends.huggingface.tiny import LEFT_PADDED, LLAMA, PADDED, TEXT, converted, greedy_tokens, saved, tensors
from tests.support import assert_close, operators
from tests.versions import is_older

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10.0}
TWO_LAYERS = LLAMA | {"num_hidden_layers": 2}
DELTA_RULE = {"linear_key_head_dim": 4, "linear_value_head_dim": 6, "linear_num_key_heads": 2, "head_dim": 8}
DELTA_RULE |= {"linear_num_value_heads": 4, "layer_types": ["linear_attention", "full_attention"]}
MAMBA2 = {"mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 3, "mamba_chunk_size": 4, "attn_layer_indices": [1]}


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
    if is_older("onnxruntime", "1.32"):
        pytest.skip("this onnxruntime gets Attention wrong, so none is written")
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
        # Frequencies that change once the text is longer than 8 tokens.
        ("LlamaForCausalLM", LLAMA | {"max_position_embeddings": 8, "rope_parameters": DYNAMIC_ROPE}),
        # A window shorter than the text, and experts that are saved apart and loaded as one tensor.
        ("MixtralForCausalLM", LLAMA | {"sliding_window": 4, "num_local_experts": 3}),
    ],
)
def test_decoders(tmp_path, architecture, settings):
    model = saved(tmp_path, architecture, **settings)
    converted(tmp_path)
    assert_same_tokens(tmp_path, model, LEFT_PADDED)


@pytest.mark.parametrize(
    ("architecture", "settings", "states"),
    [
        ("MambaForCausalLM", TEXT | {"state_size": 3, "tie_word_embeddings": False}, ["past_conv.0", "past_ssm.0"]),
        ("BambaForCausalLM", TWO_LAYERS | MAMBA2, ["past_conv.0", "past_ssm.0"]),
        ("Qwen3_5ForCausalLM", TWO_LAYERS | DELTA_RULE, ["past_conv.0", "past_recurrent.0"]),
    ],
)
def test_other_states_between_tokens(tmp_path, architecture, settings, states):
    model = saved(tmp_path, architecture, **settings)
    report = converted(tmp_path)
    assert [x.name for x in report.inputs if x.name.endswith(".0")] == states
    assert not (tmp_path / "out/genai_config.json").exists()
    assert_same_tokens(tmp_path, model, LEFT_PADDED)


def test_a_model_that_generates_otherwise_than_our_step_is_refused(tmp_path, monkeypatch):
    saved(tmp_path, "LlamaForCausalLM", **LLAMA)
    usual = transformers.LlamaForCausalLM.prepare_inputs_for_generation

    @functools.wraps(usual)
    def with_other_tokens(self, input_ids, **settings):
        return usual(self, (input_ids + 1) % 50, **settings)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "prepare_inputs_for_generation", with_other_tokens)
    with pytest.raises(UnsupportedModelError, match="generates in a way of its own"):
        converted(tmp_path)


def test_experts_run_in_a_loop_over_the_chosen_ones(tmp_path):
    saved(tmp_path, "MixtralForCausalLM", **LLAMA, num_local_experts=7)
    converted(tmp_path, verify=False)
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(tmp_path / "out/onnx/model.onnx", options)
    greedy(session, np.array([[5]]), np.array([[1]]), 1)
    events = json.loads(Path(session.end_profiling()).read_text())
    shapes = [event["args"].get("output_type_shape") for event in events if event["args"].get("op_name") == "Gather"]
    assert shapes.count([{"float": [48, 16]}]) == 2  # the first matrix of two experts out of seven


def test_a_table_of_positions_that_grows_on_demand_is_not_state(tmp_path):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    model = saved(tmp_path, "FSMTForConditionalGeneration", src_vocab_size=50, tgt_vocab_size=50, init_std=0.5, **sizes)
    converted(tmp_path)
    assert_same_tokens(tmp_path, model, PADDED, start=[2])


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
    converted(tmp_path, task="speech-recognition-with-attentions")
    features = np.random.default_rng(0).normal(size=(3, 5, 20)).astype(np.float32)
    assert_same_tokens(tmp_path, model, {"input_features": features}, start=[1, 7])

    model.set_attn_implementation("eager")
    inputs = {"input_features": features, "decoder_input_ids": np.tile([1, 7], (3, 1))}
    with torch.no_grad():
        want = model(**tensors(inputs), output_attentions=True)
    decoder = open_model(tmp_path / "out", "decoder_model_merged")
    first = {x.name: np.zeros((3, 1, 0, 8), np.float32) for x in decoder.get_inputs()}
    first |= {"input_ids": inputs["decoder_input_ids"], "use_cache_branch": np.array([False])}
    got = run(decoder, first | {"encoder_hidden_states": want.encoder_last_hidden_state.numpy()})
    assert_close(got["cross_attentions.0"], want.cross_attentions[0].numpy())


@pytest.mark.parametrize(
    ("options", "stem", "dtype"),
    [({"precision": "fp16"}, "model_fp16", "fp16"), ({"quantize": "dynamic"}, "model_quantized", "q8")],
)
def test_a_smaller_model_has_the_name_that_its_consumers_are_told(tmp_path, options, stem, dtype):
    saved(tmp_path, "LlamaForCausalLM", **LLAMA)
    converted(tmp_path, verify=False, **options)
    assert {path.stem for path in (tmp_path / "out/onnx").iterdir()} == {stem}
    assert json.loads((tmp_path / "out/config.json").read_text())["transformers.js_config"]["dtype"] == dtype
    decoder = json.loads((tmp_path / "out/genai_config.json").read_text())["model"]["decoder"]
    assert decoder["filename"] == f"onnx/{stem}.onnx"
    assert (decoder["num_hidden_layers"], decoder["num_key_value_heads"], decoder["head_size"]) == (1, 2, 4)
