"""Vision-language models give transformers' tokens, for other numbers and sizes of images than they were traced on."""

import numpy as np
import pytest

from examples.generate import generate_about
from tests.frontends.huggingface.tiny import converted, greedy_tokens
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
