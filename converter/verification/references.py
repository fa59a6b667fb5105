"""Runs the source model to get the expected outputs, either in this process or in a child process."""

from __future__ import annotations

import copy
import importlib.util
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from converter.errors import ConversionError, SetupError, UnreadableModelError, first_line
from converter.ir.program import Answers, Arrays, NoReference, Program, ScriptReference
from converter.samples.npz import encode_arrays, read_runs
from converter.system import process
from converter.system.guest import running_user_code

_IMPORT_FAILED = 6  # the exit status of a reference script that cannot import its framework
_DECLINED = 7  # and of one that cannot serve as a reference for this model
# The time limit only has to end a framework that hangs, so it is far above what a large model needs.
_BASE_SECONDS = 3600
_SECONDS_PER_SAMPLE = 60
_QUIET = {"GLOG_minloglevel": "2", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}


class SourceFailed(Exception):
    """The source's framework is installed, but it failed to run the model on these inputs."""


Results = list[Answers | SourceFailed]


def ask(program: Program, model: str, samples: Sequence[Arrays], inner: Sequence[str], python: Path | None) -> Results:
    """Run the source on each sample. `inner` names the intermediate values to return along with the outputs."""
    reference = program.reference
    if not isinstance(reference, ScriptReference):
        return [_run_live(program, model, [sample], inner)[0] for sample in samples]
    results = _run_script(reference, samples, inner, python)
    while len(results) < len(samples):  # a sample ended the process, as Caffe does for sizes that do not fit
        results += _run_script(reference, samples[len(results) :], inner, python)
    return results


def ask_in_sequence(
    program: Program, model: str, calls: Sequence[Arrays], inner: Sequence[str], python: Path | None
) -> Results:
    """Run consecutive calls of a source with state. Those after a call that fails count as failed."""
    if isinstance(program.reference, ScriptReference):
        results = _run_script(program.reference, calls, inner, python)
    else:
        results = _run_live(program, model, calls, inner)
        if len(calls) > 1 and isinstance(results[0], SourceFailed):  # any of them may be the one
            results = ask_in_sequence(program, model, calls[:-1], inner, python) + results[:1]
    first = next((index for index, result in enumerate(results) if isinstance(result, SourceFailed)), len(calls))
    return results[:first] + results[first : first + 1] * (len(calls) - first)


def _run_live(program: Program, model: str, samples: Sequence[Arrays], inner: Sequence[str]) -> Results:
    if not callable(program.reference):
        raise NoReference(program.reference)
    try:
        with running_user_code():  # it gets copies, since it may write to its inputs
            return list(program.reference(model, copy.deepcopy(samples), inner))
    except (NoReference, UnreadableModelError, SetupError, MemoryError):
        raise
    except Exception as error:  # the model's own code may raise anything
        cause = error.message if isinstance(error, ConversionError) else f"{type(error).__name__}: {first_line(error)}"
        return [SourceFailed(cause)] * len(samples)


def _run_script(
    reference: ScriptReference, samples: Sequence[Arrays], inner: Sequence[str], python: Path | None
) -> Results:
    """If a sample ends the process, its result is the last."""
    absent = NoReference(
        f"{reference.package} is not installed here; give --reference-python PATH or --expect FILE.npz"
    )
    if python is None and importlib.util.find_spec(reference.package) is None:
        raise absent
    interpreter = sys.executable if python is None else shutil.which(python) or shutil.which(python.absolute())
    if interpreter is None:
        raise SetupError(f"--reference-python {python} is not a program", "name an environment's bin/python")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = [
            {"inputs": f"{folder / str(i)}.npz", "answers": f"{folder / str(i)}-answers.npz"}
            for i in range(len(samples))
        ]
        for run, sample in zip(runs, samples, strict=True):
            Path(run["inputs"]).write_bytes(encode_arrays(sample))
        (folder / "job.json").write_text(json.dumps({**reference.request, "inner": list(inner), "runs": runs}))
        # Run a copy: Python puts a script's folder on its path, and our modules there could shadow the framework's.
        script = str(shutil.copy(reference.script, folder))
        seconds = _BASE_SECONDS + _SECONDS_PER_SAMPLE * len(samples)
        done = process.run([os.path.abspath(interpreter), script, str(folder / "job.json")], seconds, env=_QUIET)
        if done.status is None:
            raise SetupError(
                f"{reference.package} did not finish running the source model in {seconds:g} seconds",
                "verify on smaller inputs with --sample, or skip verification with --no-verify",
            )
        if done.status == _IMPORT_FAILED and python is not None:
            raise SetupError(f"{reference.package} does not import in {python}", f"install {reference.package} there")
        if done.status == _IMPORT_FAILED:
            raise absent
        cause = done.last_error or f"its process ended with {process.describe_exit(done.status)}"
        if done.status == _DECLINED:
            raise NoReference(cause)
        results = list(itertools.takewhile(bool, (_result(Path(run["answers"])) for run in runs)))
        if done.status > 0 and not results:
            raise UnreadableModelError(
                f"{reference.package} cannot load the source model: {cause}",
                "if the file is damaged, get it again; if it needs another version of the framework, "
                "give --reference-python, or --no-verify",
            )
        return [*filter(None, results), SourceFailed(cause)][: len(samples)]


def _result(answers: Path) -> Answers | SourceFailed | None:
    if (failure := answers.with_name(f"{answers.name}.failed")).exists():
        return SourceFailed(failure.read_text(encoding="utf-8").strip().partition("\n")[0][:400])
    return read_runs(answers)[0].answers if answers.exists() else None
