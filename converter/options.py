"""Every option, declared once. The command line's flags and the manifest's keys are generated from these fields."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from converter.errors import UsageError, suggest

DEFAULT_OPSET = 21
LOWEST_OPSET = 13
NEWEST_OPSET = 28  # the newest that we write. The installed onnxruntime may end sooner: see `ort.newest_opset`
TARGETS = ("onnxruntime", "openvino", "tensorrt", "web", "coreml", "qnn", "opencv", "tract")

Dims = tuple[int | str, ...]
Shape = Sequence[int | str | None]
T = TypeVar("T")


def option(metavar: str | None, help: str, default: Any = None, **details: Any) -> Any:
    """Declare a field as an option. `details` are further fields of `Option`."""
    metadata = {"metavar": metavar, "help": help, **details}
    return field(default_factory=default.copy if isinstance(default, dict) else lambda: default, metadata=metadata)


def _parse_range(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high


class OptionGroup:
    """The options that one stage of a conversion needs."""

    title: ClassVar[str]  # the heading in --help

    def given(self, names: Iterable[str]) -> list[str]:
        """Of these options, the ones that the user changed from their defaults."""
        defaults = type(self)()
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]


@dataclass(frozen=True)
class SourceOptions(OptionGroup):
    """How to read the model. A frontend sees only these."""

    title = "Source"

    from_: str | None = option(
        "FRAMEWORK", "pytorch, tensorflow, caffe, megengine, onnx or ir. Detected when left out."
    )
    weights: Path | None = option("FILE", "A .caffemodel, a checkpoint, a state dict or safetensors.", per_format=True)
    weights_prefix: str | None = option(
        "PREFIX", "The prefix of the keys in --weights, if it cannot be inferred.", per_format=True
    )
    ignore_weights: Sequence[str] = option(
        "PATTERN", "Leave out the saved tensors whose name matches, such as 'aux_head.*'.", (), per_format=True
    )
    method: str | None = option("NAME", "PyTorch source: a method other than forward.", per_format=True)
    args: Mapping[str, Any] = option(
        "NAME=JSON", "PyTorch source: fix an argument that is not a tensor.", {},
        spelling="--arg", parse=json.loads, per_format=True,
    )  # fmt: skip
    task: str | None = option("TASK", "Hugging Face: the task, if the config does not say.", per_format=True)
    adapter: str | None = option(
        "ADAPTER", "Hugging Face: a LoRA adapter to merge in, as a folder or hf:ORG/NAME.", per_format=True
    )
    signature: str | None = option("KEY", "The signature of a SavedModel or a TFLite file.", per_format=True)
    input_shapes: Mapping[str, Shape] = option(
        "NAME=D,D,...", "A number fixes a dimension; a word makes it dynamic.", {},
        spelling="--input-shape", per_input=True, per_format=True,
    )  # fmt: skip
    input_types: Mapping[str, Any] = option(
        "NAME=TYPE", "An input's element type. If the source has another, the model casts to it.", {},
        spelling="--input-type", per_input=True,
    )  # fmt: skip
    input_tensors: Sequence[str] = option(
        "NAME", "Start the graph at this tensor.", (), spelling="--input-tensor", per_format=True
    )
    output_tensors: Sequence[str] = option(
        "NAME", "End the graph at this tensor.", (), spelling="--output-tensor", per_format=True
    )
    # In Python, also a tuple or a mapping of tensors.
    sample: Any = option("FILE.npz", "Example inputs by name, or a folder of such files.")
    trust_code: bool = option(None, "Let the model's files run code.", False)
    plugins: Sequence[Path] = option("FILE.py", "Add the rules in this file.", (), spelling="--plugin")

    def shapes_for(self, inputs: Sequence[str]) -> dict[str, Dims]:
        """The `--input-shape` of each input, checked against the model's inputs. A string is a dynamic size."""
        return {
            name: tuple(f"{name}_dim{axis}" if size is None else size for axis, size in enumerate(shape))
            for name, shape in by_input(self.input_shapes, inputs, "--input-shape").items()
        }

    def types_for(self, inputs: Sequence[str]) -> dict[str, str]:
        """The `--input-type` of each input, checked against the model's inputs."""
        return by_input(self.input_types, inputs, "--input-type")


@dataclass(frozen=True)
class OutputOptions(OptionGroup):
    """What to write, and how its inputs and outputs look."""

    title = "Output"

    to: Literal["onnx", "ir"] | None = option(None, "What to write. Default: onnx.")
    target: str | None = option("NAME", f"Fit the model to a runtime: {', '.join(TARGETS)}.")
    data: Path | None = option("FILE", "Where weights of 1 KiB or more go, beside OUT. Default: OUT.data.")
    inline_weights: bool = option(None, "Write one file, which must stay below 2 GB.", False)
    opset: int | None = option(
        "N", "From 13 up. Default: 21; a model read from ONNX keeps its own.",
        bounds={"ge": LOWEST_OPSET, "le": NEWEST_OPSET},
    )  # fmt: skip
    optimize: bool = option(None, "Run the optimiser, or skip it.", True, spelling="--optimize/--no-optimize")
    checks: bool = option(
        None, "Make the model stop on inputs that it would get wrong, or leave those checks out.", True,
        spelling="--checks/--no-checks",
    )  # fmt: skip
    metadata: Mapping[str, str] = option("KEY=VALUE", "Add an entry to the model's metadata_props.", {})
    rename: Mapping[str, str] = option("OLD=NEW", "Rename an input or output.", {})
    channels_first: Sequence[str] = option("NAME", "Use NCHW instead of NHWC for this input or output.", ())


@dataclass(frozen=True)
class CompressionOptions(OptionGroup):
    """Half precision and quantization."""

    title = "Smaller models"

    precision: Literal["fp32", "fp16", "bf16"] | None = option(None, "The precision of weights and arithmetic.")
    quantize: Literal["dynamic", "static", "int4"] | None = option(None, "Store weights as integers.")
    calibration: Path | None = option("PATH", "For --quantize static or int4: a folder of .npz inputs.")
    activations: Literal["uint8", "int8"] | None = option(
        None, "For --quantize static; int8 is the symmetric form that TensorRT needs."
    )
    keep_fp32: Sequence[str] = option("PATTERN", "Leave layers whose name or operator matches in float32.", ())

    @property
    def compresses(self) -> bool:
        return bool(self.quantize) or self.precision in ("fp16", "bf16")


@dataclass(frozen=True)
class VerificationOptions(OptionGroup):
    """How to compare the result with its source."""

    title = "Verification"

    verify: bool | None = option(
        None, "Require the comparison with the source, or skip it.", spelling="--verify/--no-verify"
    )
    expect: Path | None = option("FILE.npz", "Compare with the recorded arrays in:NAME and out:NAME.")
    save_expect: Path | None = option("FILE.npz", "Record the source's inputs and outputs, for --expect.")
    reference_python: Path | None = option("PATH", "The Python of an environment that has the source's framework.")
    tolerance: float | None = option("X", "The error allowed, relative to a channel's largest value.", bounds={"ge": 0})
    min_cosine: float | None = option("X", "Also require this cosine similarity of each output.", bounds={"le": 1})
    input_ranges: Mapping[str, tuple[float, float]] = option(
        "NAME=LOW,HIGH", "The range of a generated input.", {},
        spelling="--input-range", parse=_parse_range, per_input=True,
    )  # fmt: skip
    report: Path | None = option("FILE.html", "Write a page that shows each layer's error.")


@dataclass(frozen=True)
class Option:
    """The declaration of one option, which the command line, manifests and validation all read."""

    name: str
    group: type[OptionGroup]
    annotation: Any
    metavar: str | None
    help: str
    spelling: str | None = None  # the flag, if it does not follow from the name
    parse: Callable[[str], Any] = str  # reads the VALUE of a NAME=VALUE flag
    bounds: Mapping[str, Any] = field(default_factory=dict)  # arguments for pydantic's `Field`, such as `ge`
    per_input: bool = False  # its NAME is an input, and may be left out if the model has only one
    per_format: bool = False  # only the formats that list it accept it

    @property
    def flag(self) -> str:
        return self.spelling or "--" + self.name.strip("_").replace("_", "-")

    @property
    def container(self) -> Any:
        """`Mapping` or `Sequence` for an option whose flag can be repeated."""
        return origin if (origin := typing.get_origin(self.annotation)) in (Mapping, Sequence) else None

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (part for part in typing.get_args(self.annotation) if typing.get_origin(part) is Literal)
        return typing.get_args(next(literals, None))

    @property
    def scalar_type(self) -> type:
        """The type of a single value in a flag or a manifest, where paths and choices are text."""
        types = typing.get_args(self.annotation) or (self.annotation,)
        return next((kind for kind in (bool, int, float) if kind in types), str)

    def validated(self, value: Any) -> Any:
        """Check a value that a user wrote, and convert it to the declared type."""
        import pydantic  # here, so that --help does not load it

        if isinstance(value, str) and (self.choices or self.name == "from_"):
            value = value.lower()
        if self.choices and value not in self.choices:
            raise UsageError(f"{flag(self.name)} cannot be '{value}'", suggest(str(value), self.choices))
        if self.name == "sample":
            return Path(value) if isinstance(value, str | os.PathLike) else value
        if self.container is Sequence and isinstance(value, Iterable | os.PathLike):
            value = (value,) if isinstance(value, str | os.PathLike) else tuple(value)
        if self.name == "input_shapes" and isinstance(value, Mapping):
            value = {name: parse_shape(x) if isinstance(x, Iterable) else x for name, x in value.items()}
        bounded: Any = Annotated[self.annotation, pydantic.Field(**self.bounds)]
        adapter = pydantic.TypeAdapter[Any](bounded, config=pydantic.ConfigDict(coerce_numbers_to_str=True))
        try:
            return adapter.validate_python(value)
        except pydantic.ValidationError as error:
            hint = error.errors()[0]["msg"].replace("Input", "it", 1)
            if len(self.bounds) == 2:
                hint = "choose one from {ge} to {le}".format(**self.bounds)
            raise UsageError(f"{flag(self.name)} cannot be {value!r}", hint) from error


_GROUPS = (SourceOptions, OutputOptions, CompressionOptions, VerificationOptions)
OPTIONS = {
    declared.name: Option(declared.name, group, types[declared.name], **declared.metadata)
    for group, types in ((group, typing.get_type_hints(group)) for group in _GROUPS)
    for declared in dataclasses.fields(group)
}


@dataclass(frozen=True)
class Options:
    """All the options of one conversion."""

    source: SourceOptions = field(default_factory=SourceOptions)
    output: OutputOptions = field(default_factory=OutputOptions)
    compression: CompressionOptions = field(default_factory=CompressionOptions)
    verification: VerificationOptions = field(default_factory=VerificationOptions)

    def __post_init__(self) -> None:
        """Refuse options that contradict each other."""
        output, compression = self.output, self.compression
        only_for_onnx = output.given(("target", "opset", "optimize", "checks", "data", "inline_weights"))
        only_for_onnx += compression.given(("precision", "quantize"))
        references = self.verification.given(("expect", "save_expect", "reference_python"))
        for active, what, conflicts in (
            (output.to == "ir", "--to ir, which stores the model before that step", only_for_onnx),
            (output.inline_weights, "--inline-weights", output.given(["data"])),
            (self.verification.verify is False, "--no-verify", references),
            (compression.quantize and compression.precision != "fp32", "--quantize", compression.given(["precision"])),
        ):
            if active and conflicts:
                raise UsageError(f"{flag(conflicts[0])} does not go with {what}", "leave one of them out")
        if compression.activations and compression.quantize != "static":
            raise UsageError("--activations is for --quantize static", "add that, or leave it out")
        if compression.calibration and compression.quantize not in ("static", "int4"):
            raise UsageError("--calibration is for --quantize static and int4", "add one, or leave it out")
        if compression.quantize == "static" and not compression.calibration:
            raise UsageError("--quantize static needs typical inputs", "give a folder of .npz files with --calibration")
        if compression.keep_fp32 and not compression.compresses:
            raise UsageError("--keep-fp32 is for --precision and --quantize", "add one, or leave it out")

    @classmethod
    def of(cls, **given: Any) -> Options:
        """Build options from the values that a user wrote. `None` means the default."""
        return cls().changed(**given)

    def changed(self, **given: Any) -> Options:
        """A copy with these options set."""
        values: dict[type, dict[str, Any]] = {group: {} for group in _GROUPS}
        for name, value in given.items():
            if value is None:
                continue
            if name not in OPTIONS:
                raise UsageError(f"there is no option '{name}'", suggest(name, OPTIONS))
            values[OPTIONS[name].group][name] = OPTIONS[name].validated(value)
        return Options(*(dataclasses.replace(group, **values[type(group)]) for group in vars(self).values()))


def flag(name: str) -> str:
    """The flag to name in a message about an option. For an on/off pair, this is the --no- form."""
    return OPTIONS[name].flag.rpartition("/")[2]


def by_input(values: Mapping[str, T], inputs: Sequence[str], what: str) -> dict[str, T]:
    """Check the names in a per-input option. The empty name stands for a model's only input."""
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
    # Split at x only if one of the parts is a number, so that a name such as `max_len` stays whole.
    if "," not in text and all(parts) and any(re.fullmatch(r"-?\d+|\?", part) for part in parts):
        text = ",".join(parts)
    return tuple(_parse_size(size, shape) for size in re.split(r"\s*,\s*|\s+", text)) if text else ()


def parse_bytes(size: int | str) -> int:
    """Read `1048576`, `500MB` or `2 GiB`."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if not match or not float(match[1]):
        raise UsageError(f"invalid size '{size}'", "write a number of bytes, such as 500MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _parse_size(size: str, shape: object) -> int | str | None:
    if size in ("-1", "?", "None"):
        return None
    if size.isdecimal():
        return int(size)
    if not re.fullmatch(r"[^\W\d][\w.-]*", size):
        raise UsageError(
            f"invalid dimension '{size}' in shape {shape}", "use a number or a name, as in batch,3,224,224"
        )
    return size
