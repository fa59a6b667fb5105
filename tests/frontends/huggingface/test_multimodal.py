"""Models that see or hear give transformers' tokens, for other images and sounds than they were traced on."""

import numpy as np
import pytest
import transformers

from examples.generate import generate_about
from tests.frontends.huggingface.tiny import LLAMA, converted, greedy_tokens, saved
from tests.frontends.huggingface.tiny_vision import PLACEHOLDER, prompts_with_images, saved_with_vision


@pytest.mark.parametrize("kind", ["llava", "gemma3", "qwen2_5_vl", "qwen3_vl"])
def test_prompts_with_two_images_none_and_one(tmp_path, kind):
    model, processor = saved_with_vision(tmp_path, kind)
    assert list(converted(tmp_path).models) == ["vision_encoder", "embed_tokens", "decoder_model_merged"]
    inputs = prompts_with_images(model, processor, [[(40, 24), (16, 64)], [], [(32, 32)]])
    want = greedy_tokens(model, inputs, 6)
    assert len(np.unique(want)) > 2
    np.testing.assert_array_equal(generate_about(tmp_path / "out", inputs, PLACEHOLDER, 6), want)


def test_without_its_image_processor_it_generates_from_text(tmp_path):
    saved_with_vision(tmp_path, "gemma3")
    (tmp_path / "preprocessor_config.json").unlink()
    assert converted(tmp_path, verify=False).notes[0].endswith("for text-generation")


def test_prompts_with_sounds_of_different_lengths(tmp_path):
    sizes = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 8}
    audio = sizes | {"num_mel_bins": 6, "max_source_positions": 50}
    settings = {"audio_config": audio, "text_config": LLAMA, "audio_token_index": PLACEHOLDER}
    model = saved(tmp_path, "Qwen2AudioForConditionalGeneration", **settings)
    extractor = transformers.WhisperFeatureExtractor(feature_size=6, chunk_length=1)
    extractor.save_pretrained(tmp_path)
    assert converted(tmp_path).notes[0].endswith("for audio-text-to-text")
    tokens, random = (3, 10, 6), np.random.default_rng(5)
    sounds = [random.normal(size=640 * count) for count in tokens]
    made = extractor(sounds, sampling_rate=16000, return_attention_mask=True, return_tensors="np")
    ids = np.array([[0] * (10 - count) + [7] + [PLACEHOLDER] * count + [9, 11] for count in tokens])
    inputs = {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "input_features": made["input_features"]}
    inputs["feature_attention_mask"] = made["attention_mask"].astype(np.int64)
    want = greedy_tokens(model, inputs, 6)
    assert len(np.unique(want)) > 2
    np.testing.assert_array_equal(generate_about(tmp_path / "out", inputs, PLACEHOLDER, 6, "audio_encoder"), want)
