"""`convert verify SOURCE CONVERTED`"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from converter.cli import flags
from converter.cli.console import print_table, showing
from converter.cli.convert import verification_rows
from converter.cli.running import Outcome, command_with
from converter.options import SourceOptions, VerificationOptions
from converter.report import ModelReport, Report

_OPTIONS = [name for name in flags.of_groups(SourceOptions, VerificationOptions) if name != "verify"]


@command_with(*_OPTIONS, "rename", "channels_first", "precision", "quantize", "calibration")
def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The model as it was given to convert.")],
    converted: Annotated[
        str, typer.Argument(metavar="CONVERTED", help="An ONNX file, or a folder that convert wrote.")
    ],
    **options: Any,
) -> Outcome:
    """Compare an ONNX file with its source, and name the first layer that differs."""
    from converter.api import verify

    with showing("verifying"):
        report = verify(source, converted, **options)
    return Outcome(report.to_dict(), lambda: print_table(_summary(report)))


def _summary(report: Report) -> Iterator[tuple[str, str]]:
    models: dict[str, ModelReport] = report.models or {"": report}
    for name, model in models.items():
        if name:
            yield "model", name
        yield from verification_rows(model.verification)
        for output in model.verification.outputs[:8]:
            figures = "equal" if output.relative_error is None else f"relative error {output.relative_error:.2g}"
            yield "output", f"{output.name}: {figures}"
        if layers := model.verification.layers:
            yield "layers", f"{sum(layer.agrees for layer in layers)} of {len(layers)} agree"
