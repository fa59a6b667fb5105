"""Compares a converted model with its source: first the outputs, then layer by layer if those differ."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from converter.errors import SetupError, UsageError, VerificationError
from converter.ir import dtypes
from converter.ir.nodes import QUANTIZING, dims_of, fed_inputs, is_op
from converter.ir.origins import source_tensors
from converter.ir.ports import Interface, Port
from converter.ir.program import Answers, Arrays, NoReference, Program
from converter.options import CompressionOptions, Options, VerificationOptions, by_input
from converter.report import Comparison, Problem, Verification
from converter.samples import generate
from converter.samples.npz import Run, read_runs
from converter.verification.comparison import at_tokens, compare, extreme, severity, why_uninformative, worst
from converter.verification.converted import TOLERANCES, Converted, RunFailed
from converter.verification.divergence import compare_layers, first_divergence
from converter.verification.references import SourceFailed, ask

LOWERING = "lowering"  # the name of a conversion's first step, as a `Verification.cause`
# `--save-expect` also records intermediate values, if together they are no larger than this.
_RECORDED_INNER_BYTES = 32 << 20


class Verifier:
    """Verifies converted files against one source model. The source's outputs are computed once and reused."""

    def __init__(
        self,
        program: Program,
        name: str,
        interface: Interface,
        options: VerificationOptions,
        sample: Any,
        compression: CompressionOptions,
    ) -> None:
        self._sample = sample
        self._program, self._name, self._interface, self._options = program, name, interface, options
        self.may_run = options.verify is not False and (bool(options.expect) or not isinstance(program.reference, str))
        self._tables = generate.vocabularies(program.models[name].graph) if self.may_run else {}
        inputs = {value.name or "": None for model in program.models.values() for value in fed_inputs(model.graph)}
        self._ranges = by_input(options.input_ranges, list(inputs), "--input-range")
        self._quantized = not compression.quantize and any(
            is_op(node, *QUANTIZING) for node in program.models[name].graph
        )
        self.runs: list[Run] = []

    def verify(self, path: Path, *, by_layer: bool = False) -> Verification:
        """Compare the outputs. Layers are compared too if the outputs differ, or if `by_layer` is set."""
        options = self._options
        if options.verify is False:
            return Verification(reason="--no-verify was given")
        if not self.may_run:
            return self._skipped(NoReference(self._program.reference))
        with tempfile.TemporaryDirectory() as scratch:
            converted = Converted(path, self._interface, Path(scratch))
            try:
                self.runs = self.runs or self._source_runs(converted)
            except (NoReference, SourceFailed) as error:
                return self._skipped(error)
            result, worst_run = self._compare_outputs(converted, options.tolerance)
            if worst_run and converted.recorded and (by_layer or result.status == "failed"):
                self._compare_layers(converted, worst_run, result)
            if options.save_expect and converted.recorded:
                inner = self._inner(converted, self.runs[0])
                small = sum(array.nbytes for array in inner.values()) <= _RECORDED_INNER_BYTES
                self.runs[0].answers.inner = inner if small else {}
        return result

    def agrees(self, path: Path, tolerance: float | None) -> Verification:
        """Compare only the outputs, reusing the samples of an earlier `verify`."""
        with tempfile.TemporaryDirectory() as scratch:
            converted = Converted(path, self._interface, Path(scratch))
            return self._compare_outputs(converted, tolerance)[0]

    def _skipped(self, error: NoReference | SourceFailed) -> Verification:
        options = self._options
        required = options.verify or options.save_expect or options.reference_python
        if isinstance(error, NoReference):
            if required:
                raise SetupError(f"cannot verify: {error}", "install the framework, or verify with --expect") from error
            return Verification(reason=str(error))
        if required or self._sample is not None:
            raise UsageError(
                f"cannot verify, since the source model does not run: {error}",
                "give a --sample on which it runs, or --expect",
            ) from error
        return Verification(reason=f"the source model does not run on generated inputs ({error}); give --sample")

    def _source_runs(self, converted: Converted) -> list[Run]:
        if expect := self._options.expect:
            recorded = read_runs(expect, self._name)
            return [
                Run(generate.fitted(inputs, self._interface.inputs, str(expect)), answers)
                for inputs, answers in recorded
            ]
        failure: Exception | None = None
        for attempt in self._attempts(converted):
            samples = [generate.representable(sample, self._interface.inputs) for sample in attempt]
            try:
                return [Run(*pair) for pair in zip(samples, self._ask(samples), strict=True)]
            except SourceFailed as error:
                failure = failure or error
        raise failure or NoReference("its inputs are too large to generate; give --sample")

    def _attempts(self, converted: Converted) -> Iterator[list[Arrays]]:
        sample, ports, own = self._sample, self._interface.inputs, self._program.samples
        if own and not (isinstance(sample, Path) and sample.is_dir()):
            ranges = self._ranges if sample is None else {}
            yield [generate.with_ranges(arrays, ports, ranges) for arrays in own(self._name)]
        elif sample is not None:
            yield generate.given_samples(sample, ports)
        else:
            narrowed = [_with_sizes_of(value, port) for port, value in zip(ports, converted.inputs, strict=True)]
            yield from generate.generated_samples(narrowed, self._tables, self._ranges)

    def _ask(self, samples: Sequence[Arrays], inner: Sequence[str] = ()) -> list[Answers]:
        return ask(self._program, self._name, samples, inner, self._options.reference_python)

    def _compare_outputs(self, converted: Converted, tolerance: float | None) -> tuple[Verification, Run | None]:
        if tolerance is None:
            # A source that was already quantized gets a tighter tolerance: only a few values may round differently.
            tolerance = TOLERANCES[
                "fp16" if self._quantized and converted.precision.startswith("int") else converted.precision
            ]
        result = Verification("failed", tolerance=tolerance, samples=len(self.runs))
        names = [port.name for port in self._interface.outputs]
        wanted = [generate.matched(run.answers.outputs, names, "the reference") for run in self.runs]
        try:
            got = converted.answers([run.inputs for run in self.runs])
        except RunFailed as error:
            result.reason = f"onnxruntime cannot run it on inputs that the source accepts: {error}"
            return result, None
        masks = [run.inputs.get("attention_mask") for run in self.runs]
        if converted.precision.startswith("int") and any(mask is not None and not mask.all() for mask in masks):
            # Skip padded positions: callers ignore them, and quantization noise can change them completely.
            got, wanted = (
                [[at_tokens(y, m) for y in run] for run, m in zip(side, masks, strict=True)] for side in (got, wanted)
            )
            result.notes.append("results at positions that attention_mask marks as padding were not compared")
        table = [
            [compare(*each, tolerance) for each in zip(names, *pair, strict=True)]
            for pair in zip(got, wanted, strict=True)
        ]
        result.outputs = [worst(column) for column in zip(*table, strict=True)]
        for output in result.outputs:
            least, cosine = self._options.min_cosine, output.cosine_similarity
            if output.agrees and least is not None and cosine is not None and cosine < least:
                output.agrees, output.message = False, f"cosine similarity {cosine:.6f}, below {least:g}"
        result.max_error = extreme(max, (output.relative_error for output in result.outputs))
        result.cosine_similarity = extreme(min, (output.cosine_similarity for output in result.outputs))
        result.top1_agreement = next((y.top1_agreement for y in result.outputs if y.top1_agreement is not None), None)
        for name, column in zip(names, zip(*wanted, strict=True), strict=True):
            if why := why_uninformative(column):
                result.notes.append(f"'{name}' is {why} on the samples, which proves nothing; give a real --sample")
        if converted.half:
            half = dtypes.name_of(converted.half)
            result.notes.append(f"{half} was checked by rounding each result in a float32 copy, not on {half} hardware")
        if all(output.agrees for output in result.outputs):
            result.status = "passed"
        elif converted.is_random:
            return Verification(reason="the model draws random numbers, so its outputs cannot be compared"), None
        return result, max(
            zip(self.runs, table, strict=True), key=lambda pair: max(map(severity, pair[1]), default=())
        )[0]

    def _inner(self, converted: Converted, run: Run) -> Arrays:
        if self._options.expect:
            return run.answers.inner
        keys = [tensor.key for value in converted.recorded for tensor in source_tensors(value)]
        try:
            return self._ask([run.inputs], list(dict.fromkeys(keys)))[0].inner
        except (NoReference, SourceFailed):
            return {}

    def _compare_layers(self, converted: Converted, run: Run, result: Verification) -> None:
        assert result.tolerance is not None
        # Use a tighter tolerance for float32 layers: an error may start small and grow on its way to the outputs.
        tolerance = (
            result.tolerance / 10 if converted.precision == "fp32" and result.status == "failed" else result.tolerance
        )
        expected = self._inner(converted, run)
        if not expected:
            result.notes.append("the reference gave no intermediate values, so layers were not compared")
            return
        try:
            layers = compare_layers(converted.inner(run.inputs), expected, tolerance)
        except RunFailed as error:
            result.notes.append(f"layers were not compared: {error}")
            return
        result.layers = [layer.comparison for layer in layers.values()]
        wrong = [value for value, output in zip(converted.outputs, result.outputs, strict=True) if not output.agrees]
        result.first_divergence = first_divergence(converted.model.graph, layers, wrong)


def verifiers_for(program: Program, interfaces: Mapping[str, Interface], options: Options) -> dict[str, Verifier]:
    """One verifier for each of the program's models."""
    return {
        name: Verifier(program, name, interface, options.verification, options.source.sample, options.compression)
        for name, interface in interfaces.items()
    }


def _with_sizes_of(value: ir.Value, port: Port) -> Port:
    """The port, with a number for each size that is fixed in the converted model."""
    dims = dims_of(value)
    if port.permutation or dims is None or port.dims is None or len(dims) != len(port.dims):
        return port
    return dataclasses.replace(
        port, dims=tuple(d if isinstance(d, int) else own for d, own in zip(dims, port.dims, strict=True))
    )


def failure(what: str, result: Verification, hint: str) -> VerificationError:
    """The error for a failed verification. `what` names the converted model."""
    differing: list[Comparison] = [output for output in result.outputs if not output.agrees]
    problems = [Problem(output.name, "output", output.message or "") for output in differing]
    if result.reason:
        message = f"verification of {what} failed: {result.reason}"
    else:
        message = f"verification failed: the outputs of {what} differ from the source model's"
    if result.cause == LOWERING:
        message += ". This already happens before optimisation, so an operator was translated wrongly"
    elif result.cause:
        message += f". The cause is {result.cause}"
    return VerificationError(message, hint, [*filter(None, [result.first_divergence]), *problems])
