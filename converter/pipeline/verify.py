"""Verifies an ONNX file that already exists, whoever made it."""

from __future__ import annotations

from pathlib import Path

from converter.errors import reporting
from converter.formats.onnx_reader import read_onnx
from converter.options import Options
from converter.pipeline.describe import describe_model
from converter.pipeline.interface import plan_interfaces
from converter.pipeline.output_paths import given_files, plan_layout, with_absolute_paths
from converter.pipeline.read import read_program
from converter.report import Report
from converter.system.publishing import check_targets
from converter.system.source import Source
from converter.verification.evidence import evidence_files, keeping_evidence
from converter.verification.verifier import failure, verifiers_for


def verify_existing(source: Source, converted: Path, options: Options) -> Report:
    options = with_absolute_paths(options.changed(verify=True))
    with reporting() as report:
        checked = Source(converted)
        if not converted.is_dir():
            checked.named(converted)
        program = read_program(source, options.source)
        report.source = {"framework": program.framework, "format": program.format}
        layout = plan_layout(source, program, converted, options.output, options.compression)
        single = dict.fromkeys(program.models, converted) if converted.is_file() and len(program.models) == 1 else {}
        paths = single or {name: layout.folder / files.graph for name, files in layout.models.items()}
        models = {name: read_onnx(checked, path) for name, path in paths.items()}
        read = [*source.files, *checked.files, *given_files(options)]
        check_targets(evidence_files(options.verification), read)
        interfaces = plan_interfaces(program.models, options.source.input_types, options.output)
        verifiers = verifiers_for(program, interfaces, options)
        with keeping_evidence(source, report, verifiers, options.verification, read):
            for name, model in models.items():
                report.opset = model.opset_imports.get("")
                model_report = report.add_model(name, describe_model(model), several=len(models) > 1)
                model_report.verification = verifiers[name].verify(
                    paths[name], by_layer=options.verification.report is not None
                )
                if model_report.verification.status == "failed":
                    hint = (
                        "see the error by layer with --report FILE.html, or allow more with --tolerance; "
                        "for a smaller model, give its --precision or --quantize"
                    )
                    raise failure(str(paths[name]), model_report.verification, hint)
    return report
