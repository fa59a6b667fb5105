"""The report of a conversion, which is also filled in if the conversion fails."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, in the source model's own names."""

    name: str
    operator: str
    message: str
    hint: str | None = None


@dataclass
class TensorInfo:
    name: str
    type: str
    shape: list[int | str | None] | None


@dataclass
class Comparison:
    """How one value of the converted model compares with the source's, on the sample where it is worst."""

    name: str
    agrees: bool
    relative_error: float | None = None  # the largest difference divided by the largest expected value of its channel
    absolute_error: float | None = None
    cosine_similarity: float | None = None
    top1_agreement: float | None = None
    message: str | None = None  # how it differs, or why its agreement proves nothing
    operator: str | None = None  # for an intermediate value, the operator of its layer


@dataclass
class Verification:
    status: str = "skipped"
    reason: str | None = None
    max_error: float | None = None
    first_divergence: Problem | None = None
    tolerance: float | None = None
    cosine_similarity: float | None = None
    top1_agreement: float | None = None
    samples: int = 0
    cause: str | None = None  # on failure, the conversion step that introduced the difference
    outputs: list[Comparison] = field(default_factory=list)
    layers: list[Comparison] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)  # the sides of branches, and loop bodies, that no sample ran
    notes: list[str] = field(default_factory=list)


@dataclass
class Compression:
    """What `--precision` or `--quantize` did. `error_after` is the `max_error` of the verification."""

    bytes_before: int
    bytes_after: int = 0
    error_before: float | None = None
    error_after: float | None = None
    unchanged: list[str] = field(default_factory=list)  # large float weights that were left as they were


@dataclass
class Target:
    """How the model fits the runtime that `--target` names."""

    name: str
    runtime: str
    refused: list[Problem] = field(default_factory=list)  # only `inspect` has any; a conversion fails with them
    on_cpu: list[Problem] = field(default_factory=list)  # layers that an accelerator leaves to the CPU
    unchecked: list[str] = field(default_factory=list)  # the run-time checks that were left out
    notes: list[str] = field(default_factory=list)
    opened_in: str | None = None  # what has loaded the model, if the runtime is installed
    verification: Verification = field(default_factory=Verification)  # in that runtime


@dataclass
class ModelReport:
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    nodes: int = 0
    verification: Verification = field(default_factory=Verification)
    compression: Compression | None = None
    target: Target | None = None
    state: dict[str, str] = field(default_factory=dict)  # each input that is state, and the output to feed it next


@dataclass
class Report(ModelReport):
    """The whole report. If the source converts to several models, `models` has a report for each."""

    status: str = "ok"
    source: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    opset: int | None = None
    models: dict[str, ModelReport] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)  # the wording of each run-time check
    constraints: list[str] = field(default_factory=list)  # those that are Python expressions in the inputs' sizes
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    error: str | None = None
    exit_status: int = 0
    seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        entries = dataclasses.asdict(self)
        return {key: entries[key] for key in ("status", "source", "files", "opset")} | entries

    def add_model(self, name: str, model: ModelReport, *, several: bool) -> ModelReport:
        """Add a model's report. Returns the object to update from now on, which for a single model is `self`."""
        if several:
            return self.models.setdefault(name, model)
        vars(self).update(vars(model))
        return self

    def sum_up_models(self) -> None:
        """If there are several models, report their total number of nodes and their worst verification."""
        if self.models:
            self.nodes = sum(model.nodes for model in self.models.values())
            self.verification = max(
                (model.verification for model in self.models.values()),
                key=lambda result: (("passed", "skipped", "failed").index(result.status), result.max_error or 0),
            )
