"""Runs a model in another runtime. That happens in a process of its own, since a runtime may crash on a model.

A runner is started with the path of a JSON job, which has `model`, `data` (the names of its data files), `outputs` and
`runs`. Each run is a list of tensors, and a tensor has `name`, `type` (numpy's name for it), `shape`, and either
`strings` or the `file` of its raw bytes. The runner opens the model, and writes one list of tensors for each run to
`results.json` beside the job. It exits with status 6 if its runtime is not installed.
"""

from __future__ import annotations

import importlib.util
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from converter.errors import SetupError
from converter.ir.program import Arrays
from converter.ir.weights import Array
from converter.system import process

_SECONDS = 3600
_HERE = Path(__file__).parent


class NotInstalled(Exception):
    """The runtime is not installed here. The message says how to get it."""


class EngineFailed(Exception):
    """The runtime cannot open the model, or cannot run it."""


@dataclass(frozen=True)
class Engine:
    name: str  # as messages name it
    command: Sequence[str]  # starts the runner
    install: str  # how to get the runtime
    module: str | None = None  # a Python module that the runner imports

    def why_absent(self) -> str | None:
        """Looks without starting the runner, which may still find that its runtime is missing."""
        present = shutil.which(self.command[0]) and (self.module is None or importlib.util.find_spec(self.module))
        return None if present else f"it is not installed ({self.install})"

    def run(
        self, model: Path, data: Sequence[str], outputs: Sequence[str], runs: Sequence[Arrays]
    ) -> list[list[Array]]:
        """The outputs of each run, whose inputs are in the model's order. With no runs, this only opens the model."""
        if why := self.why_absent():
            raise NotInstalled(why)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            stored = [
                [_store(name, x, folder / f"input-{number}-{at}") for at, (name, x) in enumerate(run.items())]
                for number, run in enumerate(runs)
            ]
            job = {"model": str(model.absolute()), "data": list(data), "outputs": list(outputs), "runs": stored}
            (folder / "job.json").write_text(json.dumps(job))
            done = process.run([*self.command, str(folder / "job.json")], _SECONDS, env={"RUST_BACKTRACE": "0"})
            if done.status == SetupError.exit_status:
                raise NotInstalled(f"{done.last_error or 'it is not installed'} ({self.install})")
            if done.status != 0:
                raise EngineFailed(_why_failed(done).replace(job["model"], model.name))  # type: ignore[arg-type]
            return [list(map(_load, run)) for run in json.loads((folder / "results.json").read_bytes())]


def in_python(name: str, module: str) -> Engine:
    """One of the runtimes of `python_runner.py`. Its extra has the same name, in lower case."""
    command = (*process.PYTHON, str(_HERE / "python_runner.py"), name.lower())
    return Engine(name, command, f"the '{name.lower()}' extra has it", module)


IN_NODE = Engine(
    "onnxruntime-web's WebAssembly provider",
    ("node", str(_HERE / "node_runner.cjs")),
    "npm install onnxruntime-web, and set NODE_PATH to that node_modules folder",
)


def _store(name: str, array: Array, file: Path) -> dict[str, Any]:
    if array.dtype.kind in "OSU":
        return {"name": name, "type": "string", "shape": array.shape, "strings": array.astype(str).reshape(-1).tolist()}
    array.tofile(file)
    return {"name": name, "type": array.dtype.name, "shape": array.shape, "file": str(file)}


def _load(tensor: dict[str, Any]) -> Array:
    flat = np.array(tensor["strings"], str) if "strings" in tensor else np.fromfile(tensor["file"], tensor["type"])
    return flat.reshape(tensor["shape"])


def _why_failed(done: process.Finished) -> str:
    if done.status is None:
        return f"it did not finish in {_SECONDS} seconds"
    if done.status < 0 or not done.last_error:
        return f"it crashed with {process.describe_exit(done.status)}"
    return re.sub(r"Exception from \S+ |OpenCV\(\S+\) \S+ ", "", done.last_error)
