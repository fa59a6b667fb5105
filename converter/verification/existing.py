"""Verifies an ONNX file that already exists, whoever made it."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from converter.backends.layout import plan_layout
from converter.describing import describe_model
from converter.interface import plan_interfaces
from converter.ir.onnx_reader import read_onnx
from converter.options import Options
from converter.publishing import check_targets
from converter.reading import read_program
from converter.report import Report, reporting
from converter.source import Source
from converter.verification.evidence import evidence_files, keeping_evidence
from converter.verification.verifier import Verifier, failure


def verify_existing(source: Source, converted: Path, options: Options) -> Report:
    options = dataclasses.replace(options, verify=True)
    with reporting() as report:
        checked = Source(converted)
        if not converted.is_dir():
            checked.named(converted)
        program = read_program(source, options)
        report.source = {"framework": program.framework, "format": program.format}
        layout = plan_layout(source, program, converted, options)
        lone = dict.fromkeys(program.models, converted) if converted.is_file() and len(program.models) == 1 else {}
        paths = lone or {name: layout.folder / files.graph for name, files in layout.models.items()}
        models = {name: read_onnx(checked, path) for name, path in paths.items()}
        check_targets(evidence_files(options), [*source.files, *checked.files])
        interfaces = plan_interfaces(program.models, options)
        verifiers = {name: Verifier(program, name, interface, options) for name, interface in interfaces.items()}
        with keeping_evidence(source, report, verifiers, options):
            for name, model in models.items():
                report.opset = model.opset_imports.get("")
                figures = report.add_model(name, describe_model(model), several=len(models) > 1)
                figures.verification = verifiers[name].verify(paths[name], by_layer=options.report is not None)
                if figures.verification.status == "failed":
                    hint = "see the error by layer with --report FILE.html, or allow more with --tolerance"
                    raise failure(str(paths[name]), figures.verification, hint)
    return report
