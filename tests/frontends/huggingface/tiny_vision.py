"""Tiny vision-language models, and prompts for them as their processors would give."""

import inspect

import numpy as np
import torch
import transformers

from tests.frontends.huggingface.tiny import LLAMA, TEXT, saved

PLACEHOLDER = 2
_SQUARE = {"size": {"height": 16, "width": 16}, "do_center_crop": False}
_VISION = TEXT | {"image_size": 16, "patch_size": 4}
_ROPE = {"rope_type": "default", "rope_theta": 10.0, "mrope_section": [2, 1, 1]}
_QWEN_TEXT = LLAMA | {"hidden_size": 32, "head_dim": 8, "rope_parameters": _ROPE, "bos_token_id": 0, "eos_token_id": 1}
_QWEN_VISION = {"depth": 2, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "out_hidden_size": 32}
_QWEN_VISION |= {"patch_size": 4}
_QWEN_PROCESSOR = "Qwen2VLImageProcessor", {"patch_size": 4, "size": {"shortest_edge": 64, "longest_edge": 4000}}
# For each kind: the class, its settings, and its image processor's class and settings.
_KINDS = {
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": LLAMA, "vision_config": _VISION, "vision_feature_layer": -1},
        ("CLIPImageProcessor", _SQUARE),
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": LLAMA | {"head_dim": 8, "sliding_window": 8, "num_hidden_layers": 2},
            "vision_config": _VISION,
            "mm_tokens_per_image": 4,
            "tie_word_embeddings": False,
        },
        ("Gemma3ImageProcessor", _SQUARE),
    ),
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        {"text_config": _QWEN_TEXT, "vision_config": _QWEN_VISION | {"window_size": 24, "fullatt_block_indexes": [1]}},
        _QWEN_PROCESSOR,
    ),
    "qwen3_vl": (
        "Qwen3VLForConditionalGeneration",
        {
            "text_config": _QWEN_TEXT | {"num_hidden_layers": 2},
            "vision_config": _QWEN_VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16},
        },
        _QWEN_PROCESSOR,
    ),
}


def saved_with_vision(folder, kind):
    architecture, settings, (processor_class, processor_settings) = _KINDS[kind]
    placeholder = {"image_token_id" if "qwen" in kind else "image_token_index": PLACEHOLDER}
    processor = getattr(transformers, processor_class)(**processor_settings)
    processor.save_pretrained(folder)
    return saved(folder, architecture, **settings, **placeholder), processor


def prompts_with_images(model, processor, sizes):
    """`sizes` has, for each prompt, the height and width of each of its images."""
    random, rows, images = np.random.default_rng(4), [], []
    for own in sizes:
        rows.append([7, 9])
        for size in own:
            images.append(torch.from_numpy(random.integers(0, 256, (3, *size), np.uint8)))
            with torch.no_grad():
                (features,) = model.model.get_image_features(**_prepared(processor, images[-1:])).pooler_output
            rows[-1] += [PLACEHOLDER] * len(features) + random.integers(3, 50, 3).tolist()
    ids = np.array([[0] * (max(map(len, rows)) - len(row)) + row for row in rows])
    inputs = {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)}
    for name in {"token_type_ids", "mm_token_type_ids"} & inspect.signature(model.forward).parameters.keys():
        inputs[name] = (ids == PLACEHOLDER).astype(np.int64)
    return inputs | {name: x.numpy() for name, x in _prepared(processor, images).items()}


def _prepared(processor, images):
    made = processor(images, return_tensors="pt")
    return {name: made[name] for name in ("pixel_values", "image_grid_thw") if name in made}
