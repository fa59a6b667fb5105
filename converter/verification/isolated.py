"""A session in a child process, for inputs that may crash onnxruntime, as an empty axis or a division by zero can."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from converter.system.process import PYTHON, Child, describe_exit
from converter.verification.sessions import RunFailed, open_session, run_session


class IsolatedSession:
    """Starts its process on first use, and again after a crash."""

    def __init__(self, path: Path, edited: onnx.ModelProto) -> None:
        self._model = path.absolute(), edited.SerializeToString()
        self._child: Child | None = None

    def start(self) -> None:
        if self._child is None:
            self._child = Child([*PYTHON, "-m", __name__], stderr=subprocess.DEVNULL)
            self._ask(self._model)

    def run(self, names: Sequence[str], inputs: Mapping[str, Any], seconds: float) -> list[Any]:
        self.start()
        return self._ask((names, inputs, seconds))

    def close(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def _ask(self, request: object) -> list[Any]:
        assert self._child is not None
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            results, error, timed_out = pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status, self._child = self._child.stop(), None
            results, error, timed_out = [], f"onnxruntime crashed with {describe_exit(status)}", False
        if error:
            raise RunFailed(RuntimeError(error), timed_out=timed_out)
        return list(results)


def _serve() -> None:
    def answer(results: Sequence[Any] = (), failure: RunFailed | None = None) -> None:
        pickle.dump((results, failure and str(failure.__cause__), failure and failure.timed_out), sys.stdout.buffer)
        sys.stdout.buffer.flush()

    path, edited = pickle.load(sys.stdin.buffer)
    session = open_session(path, onnx.ModelProto.FromString(edited))
    answer()
    while True:  # until the parent ends this process, or closes its input
        try:
            answer(run_session(session, *pickle.load(sys.stdin.buffer)))
        except RunFailed as failure:
            answer(failure=failure)


if __name__ == "__main__":
    _serve()
