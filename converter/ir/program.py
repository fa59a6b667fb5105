"""What a frontend returns: the lowered models, and a way to run the source model for verification."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
MAIN = "model"


@dataclass
class Answers:
    """One run of the source model, in its own names, types and layout."""

    outputs: Arrays
    inner: Arrays = field(default_factory=dict)  # by `SourceTensor.key`


class NoReference(Exception):
    """The source cannot be run here. The message says why, and verification is skipped."""


# Runs the source. Takes a model's name, the inputs of each run, and the keys of the inner values that are wanted. It
# may omit inner values that it cannot get.
LiveReference = Callable[[str, Sequence[Arrays], Sequence[str]], list[Answers]]


@dataclass(frozen=True)
class ScriptReference:
    """A stand-alone `reference.py`, run as `python reference.py JOB.json`, perhaps under `--reference-python`.

    The job holds `request`, and also `inner` (the keys wanted) and `runs`, a list of `{"inputs", "answers"}` paths.
    The script reads each `inputs` (an .npz by input name), and writes `out:NAME` and `inner:KEY` arrays to `answers`.
    If the source rejects a run's inputs, it writes why to that path plus `.failed`, and goes on. It exits with status 6
    if its framework does not import, and with 7 if it cannot be the reference for this model. Any other status before
    the first run means that the model does not load. Paths in `request` must be absolute.
    """

    script: Path
    package: str  # the import name of the package that the script needs
    request: Mapping[str, Any]


@dataclass
class Program:
    framework: str
    format: str
    models: dict[str, ir.Model]  # a single model is named MAIN
    constraints: list[str] = field(default_factory=list)  # on dynamic sizes, such as `height % 32 == 0`
    notes: list[str] = field(default_factory=list)  # for the user's summary
    side_files: dict[str, bytes] = field(default_factory=dict)  # by relative path, for an output folder
    # How to run the source model. A string instead gives the reason why it cannot be run.
    reference: LiveReference | ScriptReference | str = "this format has no framework to compare with"
    # Inputs to verify a model on, by its name. Called only to verify; without it, inputs are generated. One is enough,
    # since verification varies the sizes and values of the first.
    samples: Callable[[str], list[Arrays]] | None = None
    samples_suffice: bool = False  # `samples` are varied already, in ways that only the frontend knows to be valid
    # Whether a varied sample may be used. Conditions that the model checks at run time need not be repeated here.
    admits: Callable[[Arrays], bool] = lambda sample: True
    # For each model that keeps state between calls, the first values in order. See `state.py`.
    first_state: dict[str, list[NDArray[Any]]] = field(default_factory=dict)
    # Set for a quantized source whose kernels round in ways that ONNX cannot repeat. Single steps then grow into
    # quantization noise, which verification must allow. Holds the zero point of each output that is quantized.
    zero_points: dict[str, int] | None = None
