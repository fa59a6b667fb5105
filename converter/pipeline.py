"""The way of a model: detect, read, lower, opset, passes, backend, verify, publish."""

from __future__ import annotations

import os
from collections.abc import Callable

from converter.backends import onnx as onnx_backend
from converter.backends.kernels import cast_around_missing_kernels
from converter.backends.layout import plan_layout
from converter.describing import describe_model
from converter.errors import UnsupportedModelError
from converter.interface import apply_interface, plan_interfaces
from converter.ir.cir import write_cir
from converter.opsets import convert_opset
from converter.options import DEFAULT_OPSET, Options
from converter.passes import optimize
from converter.publishing import check_targets, staging
from converter.reading import read_program
from converter.report import Report, reporting
from converter.source import Source


def run(source: Source, output: str | os.PathLike[str] | None, options: Options, progress: Callable[[str, int, int], None] = lambda *_: None) -> Report:
    with reporting() as report:
        program = read_program(source, options)
        report.source = {"framework": program.framework, "format": program.format}
        report.constraints, report.notes = program.constraints, program.notes
        interfaces = plan_interfaces(program.models, options)
        layout = plan_layout(source, program, output, options)
        check_targets({layout.folder / f.graph for f in layout.models.values()}, source.files)
        graphs, others = [], []
        with staging(layout.folder) as stage:
            for name, model in program.models.items():
                apply_interface(model, interfaces[name], options.metadata)
            for name, model in program.models.items():
                files = layout.models[name]
                graphs.append(files.graph)
                path = stage.path(files.graph)
                if options.to == "ir":
                    with path.open("wb") as file:
                        write_cir(program, file, lambda *_: None)
                    break
                report.opset = options.opset or (model.opset_imports.get("", 21) if program.framework == "onnx" else DEFAULT_OPSET)
                convert_opset(model, report.opset)
                if options.optimize:
                    optimize(model)
                cast_around_missing_kernels(model)
                if options.inline_weights:
                    onnx_backend.write_inline(model, path)
                elif onnx_backend.write_external(model, path, files.data):
                    others.append(files.data_path)
                onnx_backend.check_valid(path)
                if why := onnx_backend.load_failure(path):
                    raise UnsupportedModelError(f"onnxruntime cannot load the converted model: {why}")
                vars(report).update(vars(describe_model(model)))
            stage.publish(graphs, others)
        report.files = [str(layout.folder / name) for name in (*graphs, *others)]
    return report
