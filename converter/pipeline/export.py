"""One lowered model on its way to an ONNX file: opset, passes, compression, writing, checks, verification."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx_ir as ir

from converter.compression import compress
from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError
from converter.formats import onnx_file as backend
from converter.formats.cir import snapshot
from converter.ir.ports import Interface
from converter.ir.program import MAIN, Program
from converter.ir.shapes.declared import restore_declared_shapes
from converter.opsets import convert_opset
from converter.options import DEFAULT_OPSET, LOWEST_OPSET, Options
from converter.passes import optimize
from converter.pipeline.describe import describe_model
from converter.report import ModelReport, Verification
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter.targets.onnxruntime.residuals import keep_residuals_unfused
from converter.verification.blame import find_failing_step, trial
from converter.verification.verifier import Verifier, failure


@dataclasses.dataclass
class Export:
    program: Program
    model: ir.Model
    interface: Interface
    verifier: Verifier
    options: Options
    progress: Callable[[str, int, int], None]
    read_again: Callable[[], Program]

    def __post_init__(self) -> None:
        options, from_onnx = self.options, self.program.framework == "onnx"
        own = self.model.opset_imports.get("", DEFAULT_OPSET) if from_onnx else DEFAULT_OPSET
        # Blocks of 4-bit integers came with the default opset, and scales by channel with the lowest.
        needed = (
            DEFAULT_OPSET
            if options.compression.quantize == "int4"
            else LOWEST_OPSET
            if options.compression.compresses
            else 0
        )
        self.opset = options.output.opset or max(own, needed)
        # An ONNX model that keeps its opset keeps its kernels too, whichever runtime it is meant for.
        self._needs_kernels = options.compression.precision != "bf16" and (
            not from_onnx or self.opset != own or options.compression.compresses
        )
        self._lowered = snapshot(self.model) if self.verifier.may_run else None

    def write(self, path: Path, data: str, report: ModelReport) -> bool:
        """Fills in `report`, and says whether it wrote a data file."""
        model, options = self.model, self.options
        self.progress("optimising", 0, 0)
        with self._source_checked_on_failure():
            self._convert_and_optimize(model)
            uncompressed = snapshot(model) if options.compression.compresses and self.verifier.may_run else None
            compression = (
                compress(model, self.interface, options.compression)
                if options.compression.compresses or options.compression.precision
                else None
            )
            if self._needs_kernels:
                cast_around_missing_kernels(model)
        restore_declared_shapes(model)
        vars(report).update(vars(describe_model(model)), compression=compression)

        advance = functools.partial(self.progress, "writing")
        if options.output.inline_weights:
            backend.write_inline(model, path, advance)
        has_data = not options.output.inline_weights and backend.write_external(model, path, data, advance)
        self.progress("checking", 0, 0)
        if why := backend.why_invalid(path):
            raise UnsupportedModelError(
                f"the converted model is not valid ONNX: {why}",
                "check the input shapes; if the source runs with them, report this as a bug",
            )
        if options.compression.precision != "bf16" and (why := backend.load_failure(path)):
            self._fail_unless_source_is_unloadable(why)
            report.verification = Verification(reason=f"onnxruntime loads neither it nor its source: {why}")
            return has_data

        self.progress("verifying", 0, 0)
        result = report.verification = self.verifier.verify(path, by_layer=options.verification.report is not None)
        if compression and uncompressed and result.status != "skipped":
            before = trial(uncompressed(), self.verifier, None)
            compression.error_before, compression.error_after = before.max_error if before else None, result.max_error
            # The tolerance of a smaller model must not hide a wrong conversion.
            if before and before.status == "failed":
                result = report.verification = before
        if result.status == "failed":
            raise self._explained(result)
        return has_data

    def verify_only(self, report: ModelReport) -> None:
        """For `--to ir`: verify the ONNX file that the stored model will give."""
        if not self.verifier.may_run:
            report.verification = self.verifier.verify(Path())
            return
        with tempfile.TemporaryDirectory() as folder:
            outcome = ModelReport()
            try:
                self.write(Path(folder, "model.onnx"), "model.data", outcome)
            finally:
                report.verification = outcome.verification

    def _convert_and_optimize(self, model: ir.Model, after: Callable[[str], None] = lambda step: None) -> None:
        convert_opset(model, self.opset)
        after(f"the step to opset {self.opset}")
        if self.options.output.optimize:
            optimize(model, lambda name: after(f"the pass {name}"))
            if keep_residuals_unfused(model.graph):
                after("the pass keep_residuals_unfused")

    @contextlib.contextmanager
    def _source_checked_on_failure(self) -> Iterator[None]:
        """Rewrites assume valid nodes. If one crashes on nodes read from a file, check whether the file is at fault."""
        try:
            yield
        except ConversionError:
            raise
        except Exception as error:
            if self.program.framework == "onnx" or self.program.format == "cir":
                for model in self.read_again().models.values():
                    with backend.written(model) as source:
                        if why := backend.why_invalid(source):
                            hint = "export it again, or mend the node that is named"
                            raise UnreadableModelError(f"the model is not valid ONNX: {why}", hint) from error
            raise

    def _fail_unless_source_is_unloadable(self, why: str) -> None:
        """ONNX input that onnxruntime could not load either need only be valid."""
        if self.program.framework == "onnx" and not self.options.verification.verify:
            with backend.written(self.read_again().models[MAIN]) as source:
                if backend.load_failure(source):
                    return
        raise UnsupportedModelError(
            f"onnxruntime cannot load the converted model: {why}",
            "try another --opset, or a source in float32: onnxruntime lacks many kernels for other types",
        )

    def _explained(self, result: Verification) -> Exception:
        assert self._lowered is not None
        options = self.options
        self.progress("finding the cause", 0, 0)
        tolerance = None if options.compression.compresses else result.tolerance
        result.cause = find_failing_step(self._lowered(), self._convert_and_optimize, self.verifier, tolerance)
        hint = "report this as a bug; if the error is only rounding, allow it with --tolerance"
        if result.cause is None and options.compression.compresses:
            result.cause = (
                f"--quantize {options.compression.quantize}"
                if options.compression.quantize
                else f"--precision {options.compression.precision}"
            )
            layer = result.first_divergence.name if result.first_divergence else "PATTERN"
            hint = f"--keep-fp32 {layer}, or allow the error with --tolerance"
        elif result.cause and result.cause.startswith("the pass"):
            hint = "--no-optimize, and report this as a bug"
        return failure("the converted model", result, hint)
