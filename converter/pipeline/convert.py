"""One conversion from start to end: read the source, plan the output files, export each model, and publish."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from converter.errors import reporting
from converter.formats.cir import write_cir
from converter.ir.checks import size_conditions
from converter.ir.state import first_state
from converter.options import Options
from converter.pipeline.describe import describe_model
from converter.pipeline.export import Export, Progress
from converter.pipeline.interface import apply_interface, plan_interfaces
from converter.pipeline.output_paths import given_files, plan_layout, with_absolute_paths
from converter.pipeline.publish import publish_result
from converter.pipeline.read import read_program
from converter.pipeline.side_files import check_side_files, with_shared_cache
from converter.pipeline.target import read_with_profile
from converter.report import Report
from converter.samples.npz import encode_arrays
from converter.system.publishing import check_targets, staging
from converter.system.source import Source
from converter.targets.onnxruntime.fused.shared_cache import SHARES_BUFFER
from converter.verification.evidence import evidence, evidence_files, page_on_failure
from converter.verification.verifier import verifiers_for


def convert_model(
    source: Source, output: str | os.PathLike[str] | None, options: Options, progress: Progress = lambda *_: None
) -> Report:
    with reporting() as report:
        start_folder, options = Path.cwd(), with_absolute_paths(options)
        if options.output.to is None and os.fspath(output or "").endswith(".cir"):
            options = options.changed(to="ir")
        progress("reading" if source.path else "loading and tracing", 0, 0)
        read = functools.partial(read_program, source, options.source)
        program, profile = read_with_profile(source, options)
        report.source = {"framework": program.framework, "format": program.format}
        report.checks, report.notes = program.constraints, program.notes
        interfaces = plan_interfaces(program.models, options.source.input_types, options.output)
        layout = plan_layout(source, program, output, options.output, options.compression, start_folder)
        folder = start_folder / layout.folder
        targets = [*(start_folder / path for path in layout.paths()), *evidence_files(options.verification)]
        targets += [folder / layout.models[name].state for name in program.first_state]
        check_targets(targets, [*source.files, *given_files(options)])
        check_side_files(folder, layout.side_files)
        verifiers = verifiers_for(program, interfaces, options)
        for name, model in program.models.items():
            apply_interface(model, interfaces[name], options.output.metadata)

        with page_on_failure(source, report, options.verification), staging(folder, source.files) as stage:
            if options.output.to == "ir":
                with stage.path(layout.graphs[0]).open("wb") as file:
                    write_cir(program, file, functools.partial(progress, "writing"))
            others = list(layout.side_files)
            for name, model in program.models.items():
                export = Export(
                    program, model, interfaces[name], verifiers[name], profile,
                    options.output, options.compression, options.verification, options.source.sample, progress, read,
                )  # fmt: skip
                model_report = report.add_model(name, describe_model(model), several=len(program.models) > 1)
                if options.output.to == "ir":
                    export.verify_only(model_report)
                else:
                    files, report.opset = layout.models[name], export.opset
                    if export.write(stage.path(files.graph), files.data, model_report):
                        others.append(files.data_path)
                    if state := first_state(program, name):
                        stage.path(files.state).write_bytes(encode_arrays(state))
                        others.append(files.state)
                report.checks = list(dict.fromkeys([*report.checks, *export.constraints]))
            inputs = [x for model in (report, *report.models.values()) for x in model.inputs]
            sizes = {str(size) for x in inputs for size in x.shape or ()}
            report.constraints = size_conditions(report.checks, sizes)
            if report.checks and not options.output.checks:
                report.notes.append("--no-checks was given: the model does not check what it needs of its inputs")
            report.sum_up_models()
            progress("publishing", 0, 0)
            for path, content in evidence(source, report, verifiers, options.verification).items():
                stage.attach(path, content, given_files(options))
            shares = all(SHARES_BUFFER in model.graph.metadata_props for model in program.models.values())
            for name, content in (with_shared_cache(layout.side_files) if shares else layout.side_files).items():
                stage.path(name).write_bytes(content)
            publish_result(stage, layout.graphs, others)
        report.files = [str(layout.folder / name) for name in (*layout.graphs, *others)]
    return report
