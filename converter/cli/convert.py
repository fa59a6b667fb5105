"""`convert MODEL`"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from converter.cli.console import print_table, progress_bar
from converter.cli.running import Outcome, command_with
from converter.options import OPTIONS, Options
from converter.report import ModelReport, Problem, Report, Target, TensorInfo, Verification
from converter.report.text import size_text, tensor_text, verification_text
from converter.system.source import Source

Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A file, a folder, file.py:callable, package.module:callable or hf:ORG/NAME."),
]
_MAX_TENSORS_SHOWN = 8


@command_with(*OPTIONS)
def command(
    model: Model,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help="The file or folder to write. Default: the model's name, in the current folder.",
            rich_help_panel="Output",
        ),
    ] = None,
    **options: Any,
) -> Outcome:
    """Convert a PyTorch, TensorFlow, Caffe, MegEngine or ONNX model to ONNX."""
    from converter.pipeline.convert import convert_model

    with progress_bar() as progress:
        report = convert_model(Source(model), output, Options.of(**options), progress)
    return Outcome(report.to_dict(), lambda: print_table(_summary(report)))


def _summary(report: Report) -> Iterator[tuple[str, str]]:
    for index, file in enumerate(report.files):
        yield "" if index else "wrote", f"{file} ({size_text(os.path.getsize(file))})"
    models: dict[str, ModelReport] = report.models or {"": report}
    for name, model in models.items():
        if name:
            yield "model", name
        yield from interface_rows(model)
        yield "graph", f"{model.nodes} node{'s' * (model.nodes != 1)}" + f", opset {report.opset}" * bool(report.opset)
        if shrunk := model.compression:
            yield "weights", f"{size_text(shrunk.bytes_before)} before, {size_text(shrunk.bytes_after)} after"
            if shrunk.unchanged:
                yield "", f"left as they were: {', '.join(shrunk.unchanged[:5])}{', ...' * (len(shrunk.unchanged) > 5)}"
        yield from verification_rows(model.verification)
        if model.target:
            yield from _target_rows(model.target, model.verification)
    yield from (("needs", check) for check in report.checks)
    yield from (("note", note) for note in report.notes)
    yield "time", f"{report.seconds:.1f} s"


def _target_rows(target: Target, in_onnxruntime: Verification) -> Iterator[tuple[str, str]]:
    result = target.verification
    if result is in_onnxruntime:
        yield "target", target.runtime
    elif result.status == "passed":
        yield "target", f"verified in {target.opened_in}: {verification_text(result)}"
        yield from (("note", note) for note in result.notes if note not in in_onnxruntime.notes)
    else:
        yield "target", f"opened in {target.opened_in}, but not run: " * bool(target.opened_in) + f"{result.reason}"
    layers: dict[tuple[str, str], list[Problem]] = {}
    for problem in target.on_cpu:
        layers.setdefault((problem.operator, problem.message), []).append(problem)
    for first, *others in layers.values():
        more, hint = f" and {len(others)} more" if others else "", f"; try: {first.hint}" if first.hint else ""
        yield "on the CPU", f"{first.operator} at '{first.name}'{more}: {first.message}{hint}"
    if target.unchecked:
        yield "note", f"for {target.runtime}, the model does not check what it needs of its inputs"
    yield from (("note", note) for note in target.notes)


def interface_rows(model: ModelReport) -> Iterator[tuple[str, str]]:
    yield from _tensor_rows("inputs", model.inputs)
    yield from _tensor_rows("outputs", model.outputs)
    for index, (old, new) in enumerate(list(model.state.items())[:_MAX_TENSORS_SHOWN]):
        yield "" if index else "state", f"feed {new} to {old} in the next call"


def _tensor_rows(title: str, tensors: list[TensorInfo]) -> Iterator[tuple[str, str]]:
    for index, tensor in enumerate(tensors[:_MAX_TENSORS_SHOWN]):
        yield "" if index else title, tensor_text(tensor)
    if len(tensors) > _MAX_TENSORS_SHOWN:
        yield "", f"and {len(tensors) - _MAX_TENSORS_SHOWN} more; --json lists them"


def verification_rows(verification: Verification) -> Iterator[tuple[str, str]]:
    title = {"passed": "verified", "skipped": "unverified"}.get(verification.status, verification.status)
    yield title, verification_text(verification)
    yield from (("note", note) for note in verification.notes)
