"""Loads image files as a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from converter.errors import UsageError, first_line
from converter.report import TensorInfo

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class Preprocessing:
    """`(scale * pixel + offset - mean) / std`, on pixels from 0 to 255. Channels are reversed before all that."""

    scale: float = 1
    offset: float = 0
    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)
    reverse_channels: bool = False
    center_crop: bool = False


def load_images(files: Sequence[Path], wanted: TensorInfo, steps: Preprocessing) -> NDArray[Any]:
    """Load a batch in the size, layout and type that the model takes. The first image sets a dynamic size."""
    layout, shape = _layout(wanted), wanted.shape or []
    sizes = {axis: size for axis, size in zip(layout, shape, strict=True) if isinstance(size, int)}
    channels = sizes.get("C", 1)
    if len(files) != sizes.get("N", len(files) if "N" in layout else 1):
        raise UsageError(
            f"'{wanted.name}' takes {sizes.get('N', 1)} images at a time, not {len(files)}",
            "convert it with a dynamic batch",
        )
    for flag, numbers in (("--mean", steps.mean), ("--std", steps.std)):
        if len(numbers) not in (1, channels) or (flag == "--std" and not all(numbers)):
            raise UsageError(
                f"{flag} does not fit the {channels} channels of '{wanted.name}'",
                "give one number, or one for each channel",
            )
    images = [_open(file, _MODES[channels]) for file in files]
    size = sizes.get("W", images[0].width), sizes.get("H", images[0].height)
    bilinear = Image.Resampling.BILINEAR
    resized = [ImageOps.fit(x, size, bilinear) if steps.center_crop else x.resize(size, bilinear) for x in images]
    batch: NDArray[Any] = np.stack([np.atleast_3d(np.asarray(image, np.float32)) for image in resized])
    if steps.reverse_channels and channels > 1:
        batch[..., :3] = batch[..., 2::-1].copy()
    batch = (steps.scale * batch + steps.offset - np.array(steps.mean, np.float32)) / np.array(steps.std, np.float32)
    batch = batch.transpose(0, 3, 1, 2) if layout.endswith("CHW") else batch
    batch = batch if "C" in layout else batch[..., 0]
    batch = batch if "N" in layout else batch[0]
    if wanted.type.startswith("float"):
        return np.asarray(batch, wanted.type)
    limits = np.iinfo(wanted.type)
    if not limits.min <= np.round(batch).min() <= np.round(batch).max() <= limits.max:
        raise UsageError(
            f"the pixels do not fit {wanted.type}, which '{wanted.name}' takes", "change --scale and --offset"
        )
    return np.asarray(np.round(batch), wanted.type)


def _layout(wanted: TensorInfo) -> str:
    shape = wanted.shape or []
    if len(shape) in (3, 4) and wanted.type.startswith(("float", "int", "uint")):
        batch = "N" * (len(shape) - 3)
        if shape[-3] in _MODES and not (shape[-1] == 3 and shape[-3] != 3):
            return batch + "CHW"
        if shape[-1] in _MODES:
            return batch + "HWC"
        if not batch:
            return "NHW"
    raise UsageError(
        f"'{wanted.name}' is {wanted.type}{shape}, which is not the shape of an image", "give it a .npy file"
    )


def _open(file: Path, mode: str) -> Image.Image:
    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(
            f"{file} cannot be read as an image: {first_line(error)}", "give a .npy, PNG or JPEG file"
        ) from error
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8
        image = Image.fromarray(np.clip(np.round(np.asarray(image) / 257), 0, 255).astype(np.uint8))
    return (image.convert("RGBA") if "transparency" in image.info else image).convert(mode)
