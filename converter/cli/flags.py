"""The flags that mirror `Options`, in the groups that commands take."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from converter.errors import UsageError
from converter.options import flag


class Flag(NamedTuple):
    option: str
    kind: Any
    metavar: str | None
    help: str
    # For a repeatable NAME=VALUE flag: reads the value.
    value: Callable[[str], Any] | None = None
    spelling: str | None = None


class Group(NamedTuple):
    title: str
    flags: Sequence[Flag]


def _range(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high


Many = list[str]

SOURCE = Group("Source", [
    Flag("from_", str, "FRAMEWORK", "pytorch, tensorflow, caffe, megengine, onnx or ir. Detected when left out."),
    Flag("weights", str, "FILE", "A .caffemodel, a checkpoint, a state dict or safetensors."),
    Flag("weights_prefix", str, "PREFIX", "The prefix of the keys in --weights, where it cannot be inferred."),
    Flag("method", str, "NAME", "PyTorch source: a method other than forward."),
    Flag("args", Many, "NAME=JSON", "PyTorch source: fix an argument that is no tensor.", json.loads),
    Flag("task", str, "TASK", "Hugging Face: the task, where the config does not tell."),
    Flag("signature", str, "KEY", "A SavedModel's signature."),
    Flag("input_shapes", Many, "NAME=D,D,...", "A number fixes a dimension; a word makes it dynamic.", str),
    Flag("input_types", Many, "NAME=TYPE", "An input's element type. Over a known one, the model casts.", str),
    Flag("input_tensors", Many, "NAME", "Start the graph at this tensor."),
    Flag("output_tensors", Many, "NAME", "End the graph at this tensor."),
    Flag("sample", str, "FILE.npz", "Example inputs by name, or a folder of such files."),
    Flag("trust_code", bool, None, "Let the model's files run code."),
    Flag("plugins", Many, "FILE.py", "Add the rules in this file."),
])  # fmt: skip
CONSUMER = Group("For the model's consumer", [
    Flag("rename", Many, "OLD=NEW", "Another name for an input or output.", str),
    Flag("channels_first", Many, "NAME", "NCHW in place of NHWC for an input or output."),
])  # fmt: skip
OUTPUT = Group("Output", [
    Flag("to", str, "onnx|ir", "What to write. Default: onnx."),
    Flag("data", str, "FILE", "Where weights of 1 KiB or more go, beside OUT. Default: OUT.data."),
    Flag("inline_weights", bool, None, "Write one file, below 2 GB."),
    Flag("opset", int, "N", "From 13 up. Default: 21; a model read from ONNX keeps its own."),
    Flag("optimize", bool, None, "Run the passes, as by default, or skip them.", spelling="--optimize/--no-optimize"),
    Flag("metadata", Many, "KEY=VALUE", "An entry of metadata_props.", str),
])  # fmt: skip
SMALLER = Group("Smaller models", [
    Flag("precision", str, "fp32|fp16|bf16", "The precision of weights and arithmetic."),
    Flag("quantize", str, "dynamic|static|int4", "Store weights as integers."),
    Flag("calibration", str, "PATH", "For --quantize static: a folder of .npz inputs."),
    Flag("activations", str, "uint8|int8", "For --quantize static; int8 is the symmetric form that TensorRT needs."),
    Flag("keep_fp32", Many, "PATTERN", "Leave layers whose name or operator matches in float32."),
])  # fmt: skip
WHETHER_TO_VERIFY = Group("Verification", [
    Flag("verify", bool, None, "Insist on, or skip, comparing with the source.", spelling="--verify/--no-verify"),
])  # fmt: skip
VERIFICATION = Group("Verification", [
    Flag("expect", str, "FILE.npz", "Recorded arrays in:NAME and out:NAME as the reference."),
    Flag("save_expect", str, "FILE.npz", "Record the source's answers, for --expect."),
    Flag("reference_python", str, "PATH", "The Python of an environment that has the source's framework."),
    Flag("tolerance", float, "X", "The error allowed, relative to an output's largest value."),
    Flag("min_cosine", float, "X", "Also demand this cosine similarity of each output."),
    Flag("input_ranges", Many, "NAME=LOW,HIGH", "The range of a generated input.", _range),
    Flag("report", str, "FILE.html", "Write a page with the error by layer."),
])  # fmt: skip

_NAME_OPTIONAL = ("input_shapes", "input_types", "input_ranges")


def parsed(described: Flag, given: Any) -> Any:
    """A flag's value as `Options` takes it."""
    if described.value is None or given is None:
        return given
    values = {}
    for text in given:
        by_input = described.option in _NAME_OPTIONAL
        name, equals, value = text.rpartition("=") if by_input else text.partition("=")
        hint = f"write {described.metavar}" + (", with a string in double quotes" if described.option == "args" else "")
        if not by_input and not (equals and name):
            raise UsageError(f"{flag(described.option)} {text} has no name", hint)
        if name.strip() in values:
            raise UsageError(f"{flag(described.option)} is given twice for '{name}'", "give it once")
        try:
            values[name.strip()] = described.value(value)
        except ValueError as error:
            raise UsageError(f"{flag(described.option)} cannot read '{value}'", hint) from error
    return values
