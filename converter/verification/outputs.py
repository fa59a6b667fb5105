"""Judges each output of the converted model over all samples, and excuses what cannot be compared."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import is_op, setting
from converter.ir.ports import Interface
from converter.ir.program import Answers, Arrays
from converter.report import Comparison
from converter.samples.generate import matched
from converter.samples.npz import plain
from converter.samples.variations import same_sample, with_rounding_noise
from converter.verification.comparison import at_tokens, compare, severity, why_uninformative, worst
from converter.verification.converted import Converted
from converter.verification.precision import Precision
from converter.verification.reach import random_values_in, reached_from
from converter.verification.scales import magnitudes, scales_for
from converter.verification.trials import Trials
from converter.verification.usefulness import why_useless

_CACHE = "present."
_NOISY_RUNS = 4
_TIE = 1e-6  # scores that are this close, relative to their size, may be ranked either way


class Outputs:
    """Raises `RunFailed` if the converted model does not run on a sample."""

    def __init__(
        self,
        converted: Converted,
        interface: Interface,
        trials: Trials,
        precision: Precision,
        tolerance: float | None,
        *,
        recorded: bool,
    ) -> None:
        """`tolerance` is the user's, which replaces all limits of `precision`. `recorded` is true for `--expect`."""
        self._converted, self._trials, self._precision, self._recorded = converted, trials, precision, recorded
        self._judges_rows = precision.is_coarse and tolerance is None
        self.tolerance = precision.tolerance if tolerance is None else tolerance
        self.used = [trial for trial in trials.chosen if trial.typical or not precision.is_coarse]
        self.calls = list(trials.calls(converted, [trial.inputs for trial in self.used]))
        self.notes: list[str] = []
        self._names = [port.name for port in interface.outputs]
        self._values = dict(zip(self._names, converted.outputs, strict=True))
        self._got = [dict(zip(self._names, converted.run(call), strict=True)) for call in self.calls]
        self._wanted = [self._by_name(trial.answers.outputs) for trial in self.used]
        # For each output, its comparison on each sample, by the sample's index. What is excused is removed.
        self._table: dict[str, dict[int, Comparison]] = {}

    def judge(self, random_in_source: Collection[str], zero_points: Mapping[str, int]) -> list[Comparison]:
        """One comparison for each output that could be compared. Those in `zero_points` stand for real numbers."""
        for outputs in (*self._got, *self._wanted):
            outputs |= {name: outputs[name].astype(np.float32) - zero for name, zero in zero_points.items()}
        if self._precision.is_quantized:
            self._drop_padding()
        names = [name for name in self._names if all(name in wanted for wanted in self._wanted)]
        self._table = {name: self._compare(name, range(len(self.used))) for name in names}
        if self._differing():
            self._excuse_random(random_in_source)
            self._excuse_ties()
            self._excuse_noise()
        results = [self._verdict(name) for name in names if self._table[name]]
        for name in names:
            if why := why_uninformative([wanted[name] for wanted in self._wanted]):
                self.notes.append(f"'{name}' is {why} on the samples, which proves nothing; give a real --sample")
        return results

    def worst_sample(self) -> int:
        cells = [cell for column in self._table.values() for cell in column.items()]
        return max(cells, key=lambda cell: severity(cell[1]))[0] if cells else 0

    def _by_name(self, outputs: Arrays) -> dict[str, Any]:
        """A reference need not give the next state."""
        optional = {self._trials.state_pairs[name] for name in self._trials.first_state}
        names = [name for name in self._names if name in outputs or name not in optional]
        names = self._names if len(outputs) == len(self._names) else names
        return dict(zip(names, matched(outputs, names, "the reference"), strict=True))

    def _drop_padding(self) -> None:
        """Callers ignore padded positions, and quantization noise can change them completely."""
        for index, trial in enumerate(self.used):
            if (mask := trial.inputs.get("attention_mask")) is not None and not mask.all():
                for side in (self._got, self._wanted):
                    side[index] = {name: at_tokens(y, mask) for name, y in side[index].items()}
                self.notes = ["results at positions that attention_mask marks as padding were not compared"]

    def _pairs(self, name: str) -> list[tuple[Any, Any]] | None:
        """The output and its expected value on each sample, if they are all tensors."""
        pairs = [(got[name], wanted[name]) for got, wanted in zip(self._got, self._wanted, strict=True)]
        return (
            None
            if any(not isinstance(got, np.ndarray) for got, _ in pairs)
            else [(plain(a), plain(b)) for a, b in pairs]
        )

    def _compare(self, name: str, indices: Collection[int], *, noisy: bool = False) -> dict[int, Comparison]:
        pairs = self._pairs(name)
        scales: Sequence[Any] = [None] * len(self.used)
        if pairs and all(want.dtype.kind == "f" for _, want in pairs):
            sizes, typical = [magnitudes(*pair) for pair in pairs], [trial.typical for trial in self.used]
            scales = scales_for(sizes, typical, by_channel=not self._precision.is_coarse)
        column, tolerance = {}, math.inf if self._is_judged_by_rows_alone(name) else self.tolerance
        for index in indices:
            others = [outputs[name] for outputs in self.used[index].noisy or ()] if noisy else []
            got, want = self._got[index][name], self._wanted[index][name]
            column[index] = compare(name, got, want, tolerance, scales[index], others)
        return column

    def _is_judged_by_rows_alone(self, name: str) -> bool:
        """A decoder's caches are inner values. Quantization moves a few of those far, in a model that still works."""
        return self._judges_rows and self._precision.is_quantized and name.startswith(_CACHE)

    def _differing(self) -> dict[str, list[int]]:
        found = {name: [i for i, cell in column.items() if not cell.agrees] for name, column in self._table.items()}
        return {name: indices for name, indices in found.items() if indices}

    def _excuse_random(self, random_in_source: Collection[str]) -> None:
        drawn = random_values_in(self._converted.model.graph)
        for name in self._differing():
            same_ranks = all(np.ndim(got) == np.ndim(want) for got, want in self._pairs(name) or ())
            if name in random_in_source and self._values[name] in drawn and same_ranks:
                self._table[name] = {}
                self.notes.append(f"'{name}' depends on random numbers, so its values were not compared")

    def _excuse_ties(self) -> None:
        """Frameworks promise no order among equal scores."""
        graph, differing = self._converted.model.graph, self._differing()
        rankings = [node for node in graph if is_op(node, "TopK") and len(node.outputs) > 1]
        scores = list({x: None for node in rankings for x in (node.inputs[0], node.outputs[0]) if x is not None})
        for index in {index for indices in differing.values() for index in indices} if rankings else ():
            arrays = self._converted.inner(scores, self.calls[index])
            reached = reached_from(graph, (node.outputs[1] for node in rankings if _has_ties(node, arrays)))
            for name in (name for name in differing if index in differing[name] and self._values[name] in reached):
                del self._table[name][index]
                self.notes.append(f"'{name}' was not compared on samples where it depends on the order of tied scores")

    def _excuse_noise(self) -> None:
        if self._precision.is_quantized or self._recorded:
            return
        differing = self._differing()
        self._add_noisy_answers({index for indices in differing.values() for index in indices})
        for name, indices in differing.items():
            for index, cell in self._compare(name, indices, noisy=True).items():
                shapes = {plain(y[name]).shape for y in self.used[index].noisy or () if isinstance(y[name], np.ndarray)}
                self._table[name][index] = cell
                if shapes and shapes != {plain(self._wanted[index][name]).shape}:
                    del self._table[name][index]
                elif not cell.agrees:
                    continue
                self.notes.append(f"parts of '{name}' were not compared: rounding noise changes them in the source too")

    def _add_noisy_answers(self, indices: Collection[int]) -> None:
        random = np.random.default_rng(0)
        trials = [t for i, t in enumerate(self.used) if t.noisy is None and (i in indices or self._trials.first_state)]
        rounds = [[with_rounding_noise(trial.inputs, random) for trial in trials] for _ in range(_NOISY_RUNS)]
        for trial in trials:
            trial.noisy = []
        if not indices or all(same_sample(trial.inputs, x) for trial, x in zip(trials, rounds[0], strict=True)):
            return
        requests = rounds if self._trials.first_state else [[sample for samples in rounds for sample in samples]]
        results = [result for samples in requests for result in self._trials.ask(samples)]
        for trial, result in zip(trials * _NOISY_RUNS, results, strict=True):
            if isinstance(result, Answers):
                trial.noisy = [*(trial.noisy or ()), self._by_name(result.outputs)]

    def _verdict(self, name: str) -> Comparison:
        column, pairs = self._table[name], self._pairs(name)
        result = worst(list(column.values()))
        if pairs is None:
            return result
        kinds = [side.dtype.kind.replace("u", "i") for side in pairs[0]]
        if kinds[0] != kinds[1] and not self._recorded:
            result.agrees, result.message = False, f"is {pairs[0][0].dtype}, and the source gives {pairs[0][1].dtype}"
        elif self._judges_rows and all(got.shape == want.shape for got, want in pairs):
            why = why_useless([pairs[index] for index in column], self._precision)
            if kinds[1] != "f" or (why and result.agrees):
                result.agrees, result.message = why is None, why
        return result


def _has_ties(ranking: ir.Node, arrays: dict[ir.Value, Any]) -> bool:
    """Among the scores that a TopK takes, and the first that it leaves."""
    assert ranking.inputs[0] is not None
    scores, axis = arrays[ranking.inputs[0]], setting(ranking, "axis")
    if scores.dtype.kind != "f":
        return False
    ranked = np.sort(np.moveaxis(-scores if setting(ranking, "largest", 1) else scores, axis, -1))
    top = ranked[..., : arrays[ranking.outputs[0]].shape[axis] + 1]
    return bool(np.isclose(top[..., 1:], top[..., :-1], rtol=_TIE, atol=0).any())
