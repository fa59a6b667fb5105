"""Turns one lowered model into an ONNX file: opset, passes, compression, writing, checks, verification."""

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
from converter.formats import onnx_file
from converter.formats.cir import snapshot
from converter.ir.checks import constraints_of
from converter.ir.ports import Interface
from converter.ir.program import MAIN, Program
from converter.ir.shapes.declared import restore_declared_shapes
from converter.ops.shared_sizes import require_shared_sizes, sizes_kept_apart
from converter.opsets import convert_opset
from converter.options import (
    DEFAULT_OPSET,
    LOWEST_OPSET,
    CompressionOptions,
    Options,
    OutputOptions,
    SourceOptions,
    VerificationOptions,
)
from converter.passes import optimize
from converter.pipeline.describe import describe_model
from converter.pipeline.interface import plan_interfaces
from converter.pipeline.read import read_program
from converter.pipeline.target import fit_or_refuse, opset_for, takes_one_file
from converter.report import Compression, ModelReport, Target, Verification
from converter.system.source import Source
from converter.targets import Profile
from converter.targets.default_attributes import drop_default_attributes
from converter.targets.onnxruntime.checks import drop_checks, spell_out_checks
from converter.targets.onnxruntime.edges import write_exact_forms
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter.targets.onnxruntime.saturation import multiply_unsigned
from converter.verification.blame import find_failing_step, trial
from converter.verification.converted import Converted
from converter.verification.in_target import open_in, verify_in
from converter.verification.verifier import Verifier, failure

# Called with the name of the current step, the bytes done and the total bytes. Both are 0 if the step has no size.
Progress = Callable[[str, int, int], None]


@dataclasses.dataclass
class Export:
    program: Program
    model: ir.Model
    interface: Interface
    verifier: Verifier
    profile: Profile
    output: OutputOptions
    compression: CompressionOptions
    verification: VerificationOptions
    sample: object
    progress: Progress
    read_again: Callable[[], Program]

    def __post_init__(self) -> None:
        self._from_onnx = self.program.framework == "onnx"
        own_opset = opset_for(self.model, self.profile, from_onnx=self._from_onnx)
        self.opset = self.output.opset or max(own_opset, _lowest_opset_for(self.compression))
        # An ONNX model may be meant for another runtime. It gets casts for onnxruntime only if we change it anyway.
        passes_through = self._from_onnx and self.opset == own_opset and not self.compression.compresses
        # onnxruntime has almost no bfloat16 kernels, so such a model only has to be valid.
        self._must_load = self.compression.precision != "bf16"
        self._needs_casts = self._must_load and not passes_through
        self._lowered = snapshot(self.model) if self.verifier.may_run else None
        self.constraints = constraints_of(self.model.graph)
        self._uncompressed: Callable[[], ir.Model] | None = None
        self._keeps_checks = self.output.checks and self.profile.enforces_checks
        self._with_checks: Callable[[], ir.Model] | None = None

    def write(self, path: Path, data: str, report: ModelReport) -> bool:
        """Write and verify the model, and fill in `report`. Returns whether a data file was written."""
        self.progress("optimising", 0, 0)
        with self._source_checked_on_failure():
            # Exporters let users give unequal sizes one name, and such files run. Other sources are checked instead.
            with sizes_kept_apart(self.model) if self._from_onnx else contextlib.nullcontext():
                self._convert_and_optimize(self.model)
            compression = self._compress()
            for rewrite in self.profile.passes_after_compression(self.compression) if self.output.optimize else ():
                rewrite(self.model.graph)
            self._finish_checks()
            target = None
            if self.profile.name:
                target = fit_or_refuse(self.model, self.profile, [] if self._keeps_checks else self.constraints)
            elif self._needs_casts:
                cast_around_missing_kernels(self.model)
        drop_default_attributes(self.model.graph)
        restore_declared_shapes(self.model)
        vars(report).update(vars(describe_model(self.model)), compression=compression, target=target)
        for step in self.profile.last_steps:
            step(self.model)

        inline = takes_one_file(self.model, self.profile, self.output)
        has_data = _write_files(self.model, path, None if inline else data, self.progress)

        self.progress("checking", 0, 0)
        _check_valid(path)
        if self._must_load and (why := onnx_file.load_failure(path)):
            self._fail_unless_source_is_unloadable(why)
            report.verification = Verification(reason=f"onnxruntime loads neither it nor its source: {why}")
        else:
            self.progress("verifying", 0, 0)
            self._verify(path, report)
        if target:
            self._run_in_target(target, path, [data] if has_data else [], report.verification)
        return has_data

    def verify_only(self, report: ModelReport) -> None:
        """For `--to ir`: verify a temporary ONNX file, the same one that the stored model will later convert to."""
        if not self.verifier.may_run:
            report.verification = self.verifier.verify(Path())
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            outcome = ModelReport()
            try:
                self.write(Path(folder, "model.onnx"), "model.data", outcome)
            finally:
                report.verification = outcome.verification

    def _convert_and_optimize(self, model: ir.Model, after: Callable[[str], None] = lambda step: None) -> None:
        # An ONNX source means what onnxruntime computes. Other frameworks differ from it at the edges of arithmetic.
        if not self._from_onnx and write_exact_forms(model, self.program.framework):
            after("the step to exact arithmetic")
        convert_opset(model, self.opset)
        after(f"the step to opset {self.opset}")
        if self.output.optimize:
            optimize(model, lambda name: after(f"the pass {name}"))
            for rewrite in self.profile.passes(self.compression):
                if rewrite(model.graph):
                    after(f"the pass {rewrite.__name__}")
            if not self._from_onnx and self.profile.runtime == Converted.runtime and multiply_unsigned(model.graph):
                after("the pass multiply_unsigned")

    def _finish_checks(self) -> None:
        if not self._from_onnx:
            require_shared_sizes(self.model.graph, self.opset)
        self.constraints = constraints_of(self.model.graph)
        if self.constraints and not self._keeps_checks and self.verification.verify is not False:
            self._with_checks = snapshot(self.model)
        (spell_out_checks if self._keeps_checks else drop_checks)(self.model)

    def _compress(self) -> Compression | None:
        if self.compression.compresses and self.verifier.may_run:
            self._uncompressed = snapshot(self.model)
        if self.compression.quantize or self.compression.precision:
            self.progress("quantizing" if self.compression.quantize else "changing the precision", 0, 0)
            return compress(self.model, self.interface, self.compression)
        return None

    def _verify(self, path: Path, report: ModelReport) -> None:
        with self._checked_copy() as checked:
            by_layer = self.verification.report is not None
            report.verification = self.verifier.verify(path, by_layer=by_layer, checked=checked)
        if report.compression and self._uncompressed and report.verification.status != "skipped":
            # Verify the uncompressed model too: compression's wide tolerance could hide a wrong conversion.
            before = trial(self._uncompressed(), self.verifier, None)
            report.compression.error_before = before.max_error if before else None
            report.compression.error_after = report.verification.max_error
            if before and before.status == "failed":
                report.verification = before
        if report.verification.status == "failed":
            raise self._failure_with_cause(report.verification)

    def _run_in_target(self, target: Target, path: Path, data: list[str], in_onnxruntime: Verification) -> None:
        if target.runtime == Converted.runtime:
            target.opened_in, target.verification = target.runtime if self._must_load else None, in_onnxruntime
            return
        if (engine := self.profile.engine) is None:
            target.verification.reason = f"not run in {target.runtime}: only checked against its table of operators"
            return
        self.progress(f"running in {engine.name}", 0, 0)
        open_in(target, engine, path, data)
        if not target.opened_in:
            return
        with self._checked_copy() as checked:
            has_reference = in_onnxruntime.status == "passed" or self.verification.verify is False
            verifier = self.verifier if has_reference else self._against_onnxruntime(checked or path)
            result = target.verification = verify_in(engine, verifier, path, data, checked or path)
        if not has_reference:
            result.notes.append(f"{engine.name} was compared with onnxruntime, and not with the source")
        if result.status == "failed":
            hint = "fix the inputs' sizes with --input-shape; if the error is only rounding, allow it with --tolerance"
            raise failure(f"the converted model in {engine.name}", result, hint)

    def _against_onnxruntime(self, path: Path) -> Verifier:
        """For a source that cannot be run: a verifier whose source is the converted file."""
        ports = self.interface.inputs
        unchanged = len(self.program.models) == 1 and all(x.name == x.outer_name and not x.permutation for x in ports)
        options = Options(
            SourceOptions(sample=self.sample if unchanged and isinstance(self.sample, Path) else None),
            compression=self.compression if unchanged else CompressionOptions(),
            verification=VerificationOptions(
                tolerance=self.verification.tolerance, input_ranges=self.verification.input_ranges if unchanged else {}
            ),
        )
        program = read_program(Source(path), options.source)
        return Verifier(program, MAIN, plan_interfaces(program.models, {}, options.output)[MAIN], options)

    def _checked_copy(self) -> contextlib.AbstractContextManager[Path | None]:
        """If the checks were left out, only a copy with them can tell which samples meet the model's conditions."""
        if self._with_checks is None:
            return contextlib.nullcontext()
        model = self._with_checks()
        spell_out_checks(model)
        cast_around_missing_kernels(model)
        return onnx_file.written(model)

    def _failure_with_cause(self, result: Verification) -> Exception:
        assert self._lowered is not None
        self.progress("finding the cause", 0, 0)
        tolerance = None if self.compression.compresses else self.verification.tolerance
        result.cause = find_failing_step(self._lowered(), self._convert_and_optimize, self.verifier, tolerance)
        hint = "report this as a bug; if the error is only rounding, allow it with --tolerance"
        if result.cause is None and self.compression.compresses:
            result.cause = _as_flag(self.compression)
            layer = result.first_divergence.name if result.first_divergence else "PATTERN"
            hint = f"--keep-fp32 {layer}, or allow the error with --tolerance"
        elif result.cause is None and self.profile.name:
            result.cause = f"a rewrite for --target {self.profile.name}"
        elif result.cause and result.cause.startswith("the pass"):
            hint = "--no-optimize, and report this as a bug"
        return failure("the converted model", result, hint)

    @contextlib.contextmanager
    def _source_checked_on_failure(self) -> Iterator[None]:
        """Rewrites assume valid nodes. If one crashes on nodes read from a file, check whether the file is at fault."""
        try:
            yield
        except ConversionError:
            raise
        except Exception as error:
            if self._from_onnx or self.program.format == "cir":
                for model in self.read_again().models.values():
                    with onnx_file.written(model) as source:
                        if why := onnx_file.why_invalid(source):
                            hint = "export it again, or fix the node that the message names"
                            raise UnreadableModelError(f"the model is not valid ONNX: {why}", hint) from error
            raise

    def _fail_unless_source_is_unloadable(self, why: str) -> None:
        """If the source is an ONNX model that onnxruntime cannot load either, the result only has to be valid."""
        if self._from_onnx and not self.verification.verify:
            with onnx_file.written(self.read_again().models[MAIN]) as source:
                if onnx_file.load_failure(source):
                    return
        raise UnsupportedModelError(
            f"onnxruntime cannot load the converted model: {why}",
            "try another --opset, or a source in float32: onnxruntime lacks many kernels for other types",
        )


def _lowest_opset_for(options: CompressionOptions) -> int:
    if options.quantize == "int4":
        return DEFAULT_OPSET  # the first with 4-bit integers in blocks
    return LOWEST_OPSET if options.compresses else 0  # the first with a scale for each channel


def _as_flag(options: CompressionOptions) -> str:
    return f"--quantize {options.quantize}" if options.quantize else f"--precision {options.precision}"


def _write_files(model: ir.Model, path: Path, data: str | None, progress: Progress) -> bool:
    """Without `data`, the weights stay in the graph's file. Returns whether a data file was written."""
    advance = functools.partial(progress, "writing")
    if data is None:
        onnx_file.write_inline(model, path, advance)
        return False
    return onnx_file.write_external(model, path, data, advance)


def _check_valid(path: Path) -> None:
    if why := onnx_file.why_invalid(path):
        raise UnsupportedModelError(
            f"the converted model is not valid ONNX: {why}",
            "check the input shapes; if the source runs with them, report this as a bug",
        )
