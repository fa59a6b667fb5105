"""The options of a conversion, as the command line, the Python API and manifests all give them."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from converter.errors import UsageError, suggest

DEFAULT_OPSET = 21
LOWEST_OPSET = 13
NEWEST_OPSET = 28  # that the oldest onnxruntime we support loads

Dims = tuple[int | str, ...]
T = TypeVar("T")

CHOICES = {
    "to": ("onnx", "ir"),
    "precision": ("fp32", "fp16", "bf16"),
    "quantize": ("dynamic", "static", "int4"),
    "activations": ("uint8", "int8"),
}
PATHS = ("weights", "calibration", "expect", "save_expect", "reference_python", "report")
LISTS = ("input_tensors", "output_tensors", "channels_first", "keep_fp32", "plugins")
_ON_THE_WAY_TO_ONNX = ("opset", "optimize", "precision", "quantize", "data", "inline_weights")
_SINGULAR_FLAGS = {"args", "input_shapes", "input_types", "input_ranges", "input_tensors", "output_tensors", "plugins"}


@dataclass(frozen=True)
class Options:
    """Each field mirrors a flag. In mappings by input name, the empty name means the only input."""

    from_: str | None = None
    to: str | None = None
    data: str | None = None
    weights: Path | None = None
    weights_prefix: str | None = None
    method: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    task: str | None = None
    signature: str | None = None
    input_shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    input_types: Mapping[str, str] = field(default_factory=dict)
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    input_tensors: Sequence[str] = ()
    output_tensors: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    channels_first: Sequence[str] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    sample: Any = None  # a tuple, a mapping, or the Path of an .npz file or a folder of them
    opset: int | None = None
    precision: str | None = None
    quantize: str | None = None
    calibration: Path | None = None
    activations: str | None = None
    keep_fp32: Sequence[str] = ()
    optimize: bool = True
    inline_weights: bool = False
    verify: bool | None = None
    expect: Path | None = None
    save_expect: Path | None = None
    reference_python: Path | None = None
    tolerance: float | None = None
    min_cosine: float | None = None
    report: Path | None = None
    trust_code: bool = False
    plugins: Sequence[str | os.PathLike[str]] = ()

    @classmethod
    def of(cls, **given: Any) -> Options:
        """Options from what a user wrote. `None` means the default."""
        names = [option.name for option in dataclasses.fields(cls)]
        values = {name: value for name, value in given.items() if value is not None}
        for name, value in values.items():
            if name not in names:
                raise UsageError(f"there is no option '{name}'", suggest(name, names))
            values[name] = _normalised(name, value)
        options = cls(**values)
        options._check_combination()
        return options

    def _check_combination(self) -> None:
        for active, what, others in (
            (self.to == "ir", "--to ir, which stores the model as lowered", _ON_THE_WAY_TO_ONNX),
            (self.inline_weights, "--inline-weights", ("data",)),
            (self.verify is False, "--no-verify", ("expect", "save_expect", "reference_python")),
            (self.quantize and self.precision != "fp32", "--quantize", ("precision",)),
        ):
            if active and (clashing := self.given(others)):
                raise UsageError(f"{flag(clashing[0])} does not go with {what}", "leave one of them out")
        if self.quantize != "static" and (needless := self.given(("calibration", "activations"))):
            raise UsageError(f"{flag(needless[0])} is for --quantize static", "add that, or leave it out")
        if self.quantize == "static" and not self.calibration:
            raise UsageError("--quantize static needs typical inputs", "give a folder of .npz files with --calibration")
        if self.keep_fp32 and not self.compresses:
            raise UsageError("--keep-fp32 is for --precision and --quantize", "add one, or leave it out")

    @property
    def compresses(self) -> bool:
        return bool(self.quantize) or self.precision in ("fp16", "bf16")

    def given(self, names: Iterable[str]) -> list[str]:
        """Those of the named options that were set."""
        defaults = Options()
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]

    def shapes_for(self, inputs: Sequence[str]) -> dict[str, Dims]:
        """`--input-shape` by input, checked against the model's inputs. A string is a dynamic size."""
        return {
            name: tuple(f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(shape))
            for name, shape in by_input(self.input_shapes, inputs, "--input-shape").items()
        }

    def types_for(self, inputs: Sequence[str]) -> dict[str, str]:
        """`--input-type` by input, checked against the model's inputs."""
        return by_input(self.input_types, inputs, "--input-type")


def flag(option: str) -> str:
    """The flag that an option mirrors."""
    if option == "optimize":
        return "--no-optimize"
    return "--" + (option[:-1] if option in _SINGULAR_FLAGS else option).strip("_").replace("_", "-")


def by_input(values: Mapping[str, T], inputs: Sequence[str], what: str) -> dict[str, T]:
    resolved = {}
    for name, value in values.items():
        if not name and len(inputs) != 1:
            raise UsageError(f"{what} needs a name, as in NAME=..., since the inputs are {', '.join(inputs) or 'none'}")
        if name and name not in inputs:
            raise UsageError(f"{what}: the model has no input '{name}'", suggest(name, inputs))
        resolved[name or inputs[0]] = value
    return resolved


def parse_shape(shape: str | Iterable[int | str | None]) -> tuple[int | str | None, ...]:
    """Read `1,3,h,w`, `[1, 3, ?, -1]` or `1x3x224x224`. `None` is a dynamic size with no name."""
    if not isinstance(shape, str):
        return tuple(_parse_size(str("?" if size is None else size), shape) for size in shape)
    text = shape.strip().strip("[]()").strip().rstrip(",")
    parts = re.split(r"\s*[xX\u00d7]\s*", text)
    # An x separates only where a number stands beside one, so that a name such as `max_len` stays whole.
    if "," not in text and all(parts) and any(re.fullmatch(r"-?\d+|\?", part) for part in parts):
        text = ",".join(parts)
    return tuple(_parse_size(size, shape) for size in re.split(r"\s*,\s*|\s+", text)) if text else ()


def parse_bytes(size: int | str) -> int:
    """Read `1048576`, `500MB` or `2 GiB`."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if not match or not float(match[1]):
        raise UsageError(f"'{size}' is no size in bytes", "write it as 500MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _parse_size(size: str, shape: object) -> int | str | None:
    if size in ("-1", "?", "None"):
        return None
    if size.isdecimal():
        return int(size)
    if not re.fullmatch(r"[^\W\d][\w.-]*", size):
        raise UsageError(f"'{size}' in the shape {shape} is no size", "write numbers and names, as in batch,3,224,224")
    return size


def _normalised(name: str, value: Any) -> Any:
    if name in CHOICES:
        if str(value).lower() not in CHOICES[name]:
            raise UsageError(f"{flag(name)} cannot be '{value}'", suggest(str(value), CHOICES[name]))
        return value.lower()
    if name == "from_":
        return value.lower()
    if name == "data":
        return os.fspath(value)
    if name in PATHS or (name == "sample" and isinstance(value, str | os.PathLike)):
        return Path(value)
    if name in LISTS:
        return (value,) if isinstance(value, str | os.PathLike) else tuple(value)
    if name == "input_shapes":
        return {input_name: parse_shape(shape) for input_name, shape in value.items()}
    if name == "opset" and value not in range(LOWEST_OPSET, NEWEST_OPSET + 1):
        raise UsageError(f"--opset cannot be {value!r}", f"choose one from {LOWEST_OPSET} to {NEWEST_OPSET}")
    if name == "tolerance" and not value >= 0:
        raise UsageError(f"--tolerance cannot be {value}", "give the relative error allowed, such as 1e-3")
    return value
