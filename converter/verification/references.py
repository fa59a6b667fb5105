"""Runs the source model to get the expected outputs, either in this process or in a child process."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from converter.errors import ConversionError, SetupError, first_line
from converter.ir.program import Answers, Arrays, NoReference, Program, ScriptReference
from converter.samples.npz import encode_arrays, read_runs
from converter.system import process
from converter.system.guest import running_user_code

_IMPORT_FAILED = 6  # the exit status of a reference script that cannot import its framework
# The time limit only has to end a framework that hangs, so it is far above what a large model needs.
_BASE_SECONDS = 3600
_SECONDS_PER_SAMPLE = 60
_QUIET = {"GLOG_minloglevel": "2", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}


class SourceFailed(Exception):
    """The source's framework is installed, but it failed to run the model on these inputs."""


def ask(
    program: Program, model: str, samples: Sequence[Arrays], inner: Sequence[str], python: Path | None
) -> list[Answers]:
    """Run the source on each sample. `inner` names the intermediate values to return along with the outputs."""
    reference = program.reference
    if isinstance(reference, str):
        raise NoReference(reference)
    if isinstance(reference, ScriptReference):
        return _run_script(reference, samples, inner, python)
    try:
        with running_user_code():
            return reference(model, samples, inner)
    except (NoReference, ConversionError, MemoryError):
        raise
    except Exception as error:  # the model's own code may raise anything
        raise SourceFailed(f"{type(error).__name__}: {first_line(error)}") from error


def _run_script(
    reference: ScriptReference, samples: Sequence[Arrays], inner: Sequence[str], python: Path | None
) -> list[Answers]:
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
        if done.status:
            raise SourceFailed(done.last_error or f"its process ended with {process.describe_exit(done.status)}")
        return [read_runs(Path(run["answers"]))[0].answers for run in runs]
