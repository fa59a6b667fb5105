"""Segment Anything in two graphs, so that an image is encoded once for any number of prompts."""

from __future__ import annotations

from typing import Any

from converter.options import Dims

from ..empty_model import EmptyModel
from .examples import BATCH, Inputs, noise
from .part import Part, Tensors, result_shapes
from .single_pass import single_pass

_EMBEDDINGS = "image_embeddings"


def encoder_and_mask_decoder(empty: EmptyModel, inputs: Inputs) -> dict[str, Part]:
    encoder, points = single_pass(_encode, inputs.only(["pixel_values"])), inputs.only(["input_points"])
    found = result_shapes(empty, _encode, encoder.example)
    embeddings = {name: shape[1:] for name, shape in found.items() if name.startswith(_EMBEDDINGS)}
    shapes: dict[str, Dims] = {"input_labels": points.shapes["input_points"][:-1]}
    shapes |= {name: (BATCH, *shape) for name, shape in embeddings.items()}
    examples = [
        {"input_labels": (x[..., 0] > 10).astype("int64")}  # 1 for a point on the object, 0 for one outside it
        | {name: noise(len(x), *shape) for name, shape in embeddings.items()}
        for x in (example["input_points"] for example in points.examples)
    ]
    decoder = single_pass(_decode, points | Inputs(shapes, examples))
    return {"vision_encoder": encoder, "prompt_encoder_mask_decoder": decoder}


def _encode(model: Any, pixel_values: Any) -> Tensors:
    found = model.get_image_embeddings(pixel_values)
    if isinstance(found, list):  # SAM 2 has several resolutions
        return {f"{_EMBEDDINGS}.{level}": x for level, x in enumerate(found)}
    # transformers.js encodes the image again unless it has these too.
    positions = model.get_image_wide_positional_embeddings().expand(found.shape[0], -1, -1, -1)
    return {_EMBEDDINGS: found, "image_positional_embeddings": positions}


def _decode(model: Any, input_points: Any, input_labels: Any, **embeddings: Any) -> Tensors:
    given = embeddings.get(_EMBEDDINGS, list(embeddings.values()))
    found = model(image_embeddings=given, input_points=input_points, input_labels=input_labels)
    return {name: found[name] for name in ("iou_scores", "pred_masks", "object_score_logits") if name in found}
