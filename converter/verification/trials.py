"""Chooses the inputs to verify on, and gets the source's answers for them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from converter.ir.checks import CHECK, constraints_of
from converter.ir.nodes import fed_inputs
from converter.ir.ports import Interface
from converter.ir.program import Answers, Arrays, NoReference, Program, ScriptReference
from converter.ir.state import first_state, state_of
from converter.options import Options, by_input
from converter.samples import generate
from converter.samples.npz import read_runs
from converter.samples.variations import Variations, same_sample
from converter.verification.branch_search import search
from converter.verification.converted import Converted
from converter.verification.coverage import Coverage
from converter.verification.references import SourceFailed, ask, ask_in_sequence
from converter.verification.sessions import RunFailed

_CALLS = 4  # of a model with state
_CALIBRATION_SAMPLES = 8


@dataclass
class Trial:
    inputs: Arrays  # without state
    answers: Answers
    # Extreme samples test the conversion. They would be unfair to a smaller model, which is made for typical ones.
    typical: bool = True
    noisy: list[Arrays] | None = None  # the source's outputs under rounding noise, once they were needed


class Trials:
    """The samples of one model. Create this before the model is renamed or rewritten."""

    def __init__(self, program: Program, name: str, interface: Interface, options: Options) -> None:
        self._program, self._name, self._interface, self._options = program, name, interface, options
        model = program.models[name]
        self.first_state, self.state_pairs = first_state(program, name), state_of(model)
        self._ports = [port for port in interface.inputs if port.name not in self.first_state]
        self._tables = generate.vocabularies(model.graph)
        self._constraints = [*program.constraints, *constraints_of(model.graph)]
        inputs = {value.name or "": None for each in program.models.values() for value in fed_inputs(each.graph)}
        self._ranges = by_input(options.verification.input_ranges, list(inputs), "--input-range")
        self.chosen: list[Trial] = []
        self.unreached: list[str] = []
        self.notes: list[str] = []
        self._variations: Variations | None = None

    def choose(self, converted: Converted) -> None:
        """Raises `NoReference` or `SourceFailed` if the source answers none."""
        if expect := self._options.verification.expect:
            recorded = read_runs(expect, self._name)
            self.chosen = [Trial(generate.fitted(x, self._ports, str(expect)), y) for x, y in recorded]
        else:
            self.chosen = self._first_that_run(converted)
        self._cover_branches(converted)
        varied = self._variations
        if varied and varied.sizes and all(varied.sizes_of(x.inputs) == varied.sizes for x in self.chosen):
            self.notes += [] if self._are_complete else ["verified at one set of sizes only: no others tried would run"]

    def ask(self, samples: Sequence[Arrays], inner: Sequence[str] = ()) -> list[Answers | SourceFailed]:
        """For a model with state, the samples are consecutive calls."""
        asking = ask_in_sequence if self.first_state else ask
        return asking(self._program, self._name, samples, inner, self._options.verification.reference_python)

    def calls(self, converted: Converted, samples: Sequence[Arrays]) -> Iterator[Arrays]:
        """The samples as the converted model takes them: with its state, if it has any."""
        return converted.with_state(samples, self.first_state, self.state_pairs)

    @property
    def _given(self) -> Any:
        return self._options.source.sample

    @property
    def _is_folder(self) -> bool:
        return isinstance(self._given, Path) and self._given.is_dir()

    @property
    def _are_complete(self) -> bool:
        return self._is_folder or self._program.samples_suffice

    def _starts(self) -> Iterator[tuple[list[Arrays], bool]]:
        """Sets of samples to try in turn, and whether they are real data."""
        own, calibration = self._program.samples, self._options.compression.calibration
        if calibration and self._given is None and not self.first_state and len(self._program.models) == 1:
            yield generate.given_samples(calibration, self._ports, _CALIBRATION_SAMPLES), True
        elif own and not self._is_folder:
            ranges = self._ranges if self._given is None else {}
            yield [generate.with_ranges(x, self._ports, ranges) for x in own(self._name)], self._given is not None
        elif self._given is not None:
            yield generate.given_samples(self._given, self._ports), True
        else:
            # A size that the inputs share with the state must be that of its first value.
            state = [port for port in self._interface.inputs if port.name in self.first_state]
            known = {d: n for p in state for d, n in zip(p.dims or (), self.first_state[p.name].shape, strict=False)}
            ports = [
                dataclasses.replace(p, dims=p.dims and tuple(known.get(d, d) for d in p.dims)) for p in self._ports
            ]
            yield from (([sample], False) for sample in generate.generated_samples(ports, self._tables, self._ranges))

    def _first_that_run(self, converted: Converted) -> list[Trial]:
        failure: SourceFailed | None = None
        stopped: list[Trial] = []
        for start, real in self._starts():
            samples = [generate.representable(sample, self._ports) for sample in start]
            self._variations = Variations(samples[0], self._ports, self._tables, self._ranges, real=real)
            try:
                trials = (self._sequence if self.first_state else self._varied)(converted, samples, real)
            except SourceFailed as error:
                failure = failure or error
                continue
            if real or self.first_state:
                return trials
            if allowed := [trial for trial in trials if self._is_allowed(converted, trial.inputs)]:
                allowed[0].typical = True
                return allowed
            stopped = stopped or trials
        if stopped:  # a model that stops on every sample fails on them
            return stopped
        raise failure or NoReference("its inputs are too large to generate; give --sample")

    def _varied(self, converted: Converted, samples: list[Arrays], real: bool) -> list[Trial]:
        varied = self._variations
        assert varied is not None
        groups = [] if self._are_complete else [varied.odd_sizes(), varied.single_row(), varied.large_values()]
        self._is_allowed(converted, samples[0])  # this times a normal run

        def is_worth_asking(sample: Arrays) -> bool:
            is_new = not any(same_sample(sample, other) for other in samples)
            return is_new and self._program.admits(sample) and self._is_allowed(converted, sample)

        found = self._first_of_each([*([x] for x in samples), *(filter(is_worth_asking, group) for group in groups)])
        own, extra = found[: len(samples)], found[len(samples) :]
        failure = next((result for result in own if isinstance(result, SourceFailed)), None)
        trials = [result for result in own if isinstance(result, Trial)]
        for index, result in enumerate(extra):
            is_large = index == len(groups) - 1
            # Where large values make the source overflow, it has no answer to compare with.
            if isinstance(result, Trial) and not (is_large and _overflows(result, trials)):
                trials.append(dataclasses.replace(result, typical=not (real or is_large)))
        if failure and (real or not any(trial.typical for trial in trials)):
            raise failure
        return trials

    def _first_of_each(self, groups: Sequence[Iterable[Arrays]]) -> list[Trial | SourceFailed | None]:
        """From each group of alternatives, the first that the source runs."""
        ready: dict[int, Answers | SourceFailed] = {}
        if isinstance(self._program.reference, ScriptReference):  # starting it costs more than running them all
            groups = [list(group) for group in groups]
            everything = list(itertools.chain(*groups))
            ready = dict(zip(map(id, everything), self.ask(everything), strict=True))
        found: list[Trial | SourceFailed | None] = [None] * len(groups)
        for index, group in enumerate(groups):
            for sample in group:
                answers = ready[id(sample)] if ready else self.ask([sample])[0]
                found[index] = answers if isinstance(answers, SourceFailed) else Trial(sample, answers)
                if not isinstance(answers, SourceFailed):
                    break
        return found

    def _sequence(self, converted: Converted, samples: list[Arrays], real: bool) -> list[Trial]:
        """Several calls at one size, then one at another, as far as the source and the model's checks allow."""
        varied, own = self._variations, len(samples)
        assert varied is not None
        if not self._is_folder:
            samples = [samples[0], *(varied.fresh(samples[0]) for _ in range(_CALLS - 1))]
            samples += itertools.islice(filter(self._program.admits, varied.longer()), 1)
            own = 1
        try:
            for index, call in enumerate(self.calls(converted, samples)):
                if index >= own and not self._is_allowed(converted, call):
                    samples = samples[:index]
                    break
        except RunFailed:
            pass  # the comparison reports it
        results = self.ask(samples)
        for result in results[:own]:
            if isinstance(result, SourceFailed):
                raise result
        return [Trial(x, y) for x, y in zip(samples, results, strict=True) if isinstance(y, Answers)]

    def _is_allowed(self, converted: Converted, sample: Arrays) -> bool:
        """False if the model stops at a listed constraint, or loops without end, as the source would then too."""
        if not (self._constraints or converted.has_loops):
            return True
        limit = 2 + 50 * converted.longest_run if converted.has_loops and converted.longest_run else None
        try:
            converted.run(sample, limit)
        except RunFailed as error:
            listed = any(error.node.startswith(f"{CHECK}: {text}") for text in self._constraints)
            return not (listed or error.timed_out)
        return True

    def _cover_branches(self, converted: Converted) -> None:
        samples = [trial.inputs for trial in self.chosen]
        coverage = Coverage(converted)
        with contextlib.suppress(RunFailed):  # the comparison reports it
            for call in self.calls(converted, samples):
                if coverage.unreached:
                    converted.run(call)  # this times a normal run
                    coverage.add(call)
        if coverage.unreached and self._variations and not (self.first_state or self._is_folder):
            inputs = dict(zip(converted.inputs, (port.name for port in self._ports), strict=True))
            seconds, missed = 3 + 10 * converted.longest_run, coverage.unreached
            found = search(coverage, samples, self._variations, inputs, self._program.admits, seconds)
            results = self.ask(found) if found else []
            answered = [Trial(x, y, False) for x, y in zip(found, results, strict=True) if isinstance(y, Answers)]
            self.chosen += answered
            if len(answered) < len(found):  # a side counts only if the source answered too
                coverage.unreached = missed
                for trial in answered:
                    with contextlib.suppress(RunFailed):
                        coverage.add(trial.inputs)
        self.unreached = list(dict.fromkeys(map(str, coverage.unreached)))


def _overflows(trial: Trial, others: Sequence[Trial]) -> bool:
    return bool(_not_finite(trial) - {name for other in others for name in _not_finite(other)})


def _not_finite(trial: Trial) -> set[str]:
    arrays = {name: y for name, y in trial.answers.outputs.items() if isinstance(y, np.ndarray)}
    return {name for name, y in arrays.items() if y.dtype.kind in "fc" and not np.isfinite(y).all()}
