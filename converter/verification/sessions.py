"""Opens and runs a model in onnxruntime. A child process loads this too, so it does not import the IR."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from converter.errors import first_line
from converter.system.ort import onnxruntime, plain_session
from converter.verification.in_parts import SessionInParts, needs_parts

_FAILED_NODE = re.compile(r"Name:'(.*?)' Status Message", re.DOTALL)


class RunFailed(Exception):
    """The runtime does not run the converted model on these inputs."""

    def __init__(self, error: Exception, *, timed_out: bool = False) -> None:
        super().__init__(first_line(error))
        self.timed_out = timed_out
        self.node: str = ["", *_FAILED_NODE.findall(str(error))][-1]  # the name of the innermost node that failed
        self.out_of_memory = "bad_alloc" in str(error)
        self.in_branch = "running If node" in str(error) and not timed_out


def open_session(path: Path, edited: onnx.ModelProto | None) -> Any:
    """A session for the file, or for an edited copy of its graph."""
    try:
        if needs_parts(proto := edited or onnx.load(path, format="protobuf", load_external_data=False)):
            return SessionInParts(proto, path.parent)
        if edited is None:
            return plain_session(path)
        return plain_session(edited.SerializeToString(), data_folder=path.parent)
    except Exception as error:  # onnxruntime's exceptions have no common base class
        raise RunFailed(error) from error


def run_session(session: Any, names: Sequence[str], inputs: Mapping[str, Any], seconds: float | None) -> list[Any]:
    settings = onnxruntime().RunOptions()
    settings.log_severity_level = 4
    timer = threading.Timer(seconds or 0, setattr, (settings, "terminate", True))
    if seconds:
        timer.start()
    try:
        return list(session.run(names, inputs, settings))
    except Exception as error:
        raise RunFailed(error, timed_out=settings.terminate) from error
    finally:
        timer.cancel()
