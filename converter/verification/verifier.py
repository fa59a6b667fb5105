"""Compares a converted model with its source: first the outputs, then layer by layer if those differ."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from converter.errors import SetupError, UnreadableModelError, UsageError, VerificationError
from converter.ir import dtypes
from converter.ir.origins import source_tensors
from converter.ir.ports import Interface
from converter.ir.program import Answers, Arrays, NoReference, Program
from converter.options import Options
from converter.report import Comparison, Problem, Verification
from converter.samples.npz import Run
from converter.verification.comparison import extreme
from converter.verification.converted import Converted
from converter.verification.divergence import compare_layers, first_divergence
from converter.verification.outputs import Outputs
from converter.verification.precision import Precision, precision_after, precision_of
from converter.verification.reach import random_values_in
from converter.verification.references import SourceFailed
from converter.verification.sessions import RunFailed
from converter.verification.trials import Trials

LOWERING = "lowering"  # the name of a conversion's first step, as a `Verification.cause`
# `--save-expect` also records intermediate values, if together they are no larger than this.
_RECORDED_INNER_BYTES = 32 << 20
_MOST_SIDES_NAMED = 5


class Verifier:
    """Verifies converted files against one source model. The source's outputs are computed once and reused."""

    def __init__(self, program: Program, name: str, interface: Interface, options: Options) -> None:
        self._program, self._interface, self._options = program, interface, options.verification
        self._has_sample = options.source.sample is not None
        has_reference = bool(self._options.expect) or not isinstance(program.reference, str)
        self.may_run = self._options.verify is not False and has_reference
        if self.may_run:
            graph = program.models[name].graph
            self._trials = Trials(program, name, interface, options)
            self._own_precision = precision_of(graph, rounds_differently=program.zero_points is not None)
            self._asked_precision = precision_after(self._own_precision, options.compression)
            drawn = random_values_in(graph)
            self._random_outputs = {value.name or "" for value in graph.outputs if value in drawn}

    @property
    def runs(self) -> list[Run]:
        """What `--save-expect` records.

        Extreme samples are left out, since the file may judge a smaller model. So are those that needed the source's
        answers under noise, which a file cannot give.
        """
        typical = [trial for trial in self._trials.chosen if trial.typical]
        stable = [trial for trial in typical if not trial.noisy]
        return [Run(trial.inputs, trial.answers) for trial in stable or typical]

    def verify(
        self,
        path: Path,
        *,
        by_layer: bool = False,
        checked: Path | None = None,
        runner: Callable[[Path, Interface, Path], Converted] = Converted,
    ) -> Verification:
        """Compare the outputs. Layers are compared too if the outputs differ, or if `by_layer` is set.

        If the file lacks its run-time checks, `checked` is a copy with them. It tells which samples are allowed.
        """
        options = self._options
        if options.verify is False:
            return Verification(reason="--no-verify was given")
        if not self.may_run:
            return self._skipped(NoReference(self._program.reference))
        with _scratch() as scratch, _scratch() as other_scratch:
            converted = runner(path, self._interface, Path(scratch))
            if converted.differences:
                return Verification("failed", "; ".join(converted.differences))
            try:
                if not self._trials.chosen:
                    guide = Converted(checked, self._interface, Path(other_scratch)) if checked else converted
                    self._trials.choose(guide)
            except (NoReference, SourceFailed) as error:
                return self._skipped(error)
            result, outputs = self._compare_outputs(converted, self._asked_precision, options.tolerance)
            if result.status == "skipped" and self._is_required:
                raise UsageError(f"cannot verify: {result.reason}", "compare an earlier tensor, with --output-tensor")
            if outputs and converted.recorded and (by_layer or result.status == "failed"):
                self._compare_layers(converted, outputs, result)
            if options.save_expect and outputs and converted.recorded:
                inner = self._inner(converted, outputs, 0)
                small = sum(array.nbytes for array in inner.values()) <= _RECORDED_INNER_BYTES
                outputs.used[0].answers.inner = inner if small else {}
        return result

    def agrees(self, path: Path, tolerance: float | None) -> Verification:
        """Compare only the outputs of a model that is not compressed, on the samples of an earlier `verify`."""
        with _scratch() as scratch:
            converted = Converted(path, self._interface, Path(scratch))
            if converted.differences or not self._trials.chosen:
                return Verification("failed" if converted.differences else "passed", "; ".join(converted.differences))
            return self._compare_outputs(converted, self._own_precision, tolerance)[0]

    @property
    def _is_required(self) -> bool:
        options = self._options
        return bool(options.verify or options.expect or options.save_expect or options.reference_python)

    def _skipped(self, error: NoReference | SourceFailed) -> Verification:
        if isinstance(error, NoReference):
            if self._is_required:
                raise SetupError(f"cannot verify: {error}", "install the framework, or verify with --expect") from error
            return Verification(reason=str(error))
        if self._is_required or self._has_sample:
            raise UsageError(
                f"cannot verify, since the source model does not run: {error}",
                "give a --sample on which it runs, or --expect",
            ) from error
        return Verification(reason=f"the source model does not run on generated inputs ({error}); give --sample")

    def _compare_outputs(
        self, converted: Converted, precision: Precision, tolerance: float | None
    ) -> tuple[Verification, Outputs | None]:
        trials, recorded = self._trials, bool(self._options.expect)
        try:
            outputs = Outputs(converted, self._interface, trials, precision, tolerance, recorded=recorded)
            compared = outputs.judge(self._random_outputs, self._program.zero_points or {})
        except RunFailed as error:
            if error.out_of_memory:
                raise MemoryError from error
            reason = f"{converted.runtime} cannot run it on inputs that the source accepts: {error}"
            return Verification("failed", reason), None
        if outputs.notes and not compared:
            return Verification(reason="; ".join(dict.fromkeys(outputs.notes))), None
        for output in compared:
            least, cosine = self._options.min_cosine, output.cosine_similarity
            if output.agrees and least is not None and cosine is not None and cosine < least:
                output.agrees, output.message = False, f"cosine similarity {cosine:.6f}, below {least:g}"
        result = Verification(
            "passed" if all(output.agrees for output in compared) else "failed",
            max_error=extreme(max, (output.relative_error for output in compared)),
            tolerance=outputs.tolerance,
            cosine_similarity=extreme(min, (output.cosine_similarity for output in compared)),
            top1_agreement=next((y.top1_agreement for y in compared if y.top1_agreement is not None), None),
            samples=len(outputs.used),
            outputs=compared,
            notes=[*dict.fromkeys(outputs.notes), *trials.notes],
            unreached=trials.unreached,
        )
        if sides := trials.unreached:
            more = f" and {len(sides) - _MOST_SIDES_NAMED} more" if len(sides) > _MOST_SIDES_NAMED else ""
            result.notes.append(f"not compared, as no sample reached it: {', '.join(sides[:_MOST_SIDES_NAMED])}{more}")
        if converted.half:
            half = dtypes.name_of(converted.half)
            result.notes.append(f"{half} was checked by rounding each result in a float32 copy, not on {half} hardware")
        return result, outputs

    def _inner(self, converted: Converted, outputs: Outputs, index: int) -> Arrays:
        if self._options.expect:
            return outputs.used[index].answers.inner
        keys = [tensor.key for value in converted.recorded for tensor in source_tensors(value)]
        calls = outputs.used[0 if self._trials.first_state else index : index + 1]
        try:
            answers = self._trials.ask([trial.inputs for trial in calls], list(dict.fromkeys(keys)))[-1]
        except (NoReference, UnreadableModelError):
            return {}
        return answers.inner if isinstance(answers, Answers) else {}

    def _compare_layers(self, converted: Converted, outputs: Outputs, result: Verification) -> None:
        # Use a tighter tolerance for float32 layers: an error may start small and grow on its way to the outputs.
        tighter = result.status == "failed" and not self._asked_precision.is_coarse and not converted.half
        index = outputs.worst_sample()
        expected = self._inner(converted, outputs, index)
        if not expected and self._options.expect:  # they are recorded for the first sample only
            index, expected = 0, self._inner(converted, outputs, 0)
        if not expected:
            result.notes.append("the reference gave no intermediate values, so layers were not compared")
            return
        try:
            got = converted.inner(converted.recorded, outputs.calls[index])
        except RunFailed as error:
            result.notes.append(f"layers were not compared: {error}")
            return
        layers = compare_layers(got, expected, outputs.tolerance / (10 if tighter else 1))
        result.layers = [layer.comparison for layer in layers.values()]
        differing = {output.name for output in result.outputs if not output.agrees}
        wrong = [
            y for y, port in zip(converted.outputs, self._interface.outputs, strict=True) if port.name in differing
        ]
        result.first_divergence = first_divergence(converted.model.graph, layers, wrong)


def verifiers_for(program: Program, interfaces: Mapping[str, Interface], options: Options) -> dict[str, Verifier]:
    """One verifier for each of the program's models."""
    return {name: Verifier(program, name, interface, options) for name, interface in interfaces.items()}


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


def _scratch() -> tempfile.TemporaryDirectory[str]:
    # Windows cannot delete a data file that a session still maps, and that must not fail a verification.
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
