"""What tests share: running the real command, and running models in onnxruntime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from converter.formats.onnx_writer import to_proto
from converter.system.ort import plain_session

ROOT = Path(__file__).parent.parent
CONVERT = Path(sys.executable).with_name("convert")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs the signals, devices or permissions of POSIX")


def command(*arguments, cwd=None, env=None, status=0):
    """Run `convert`, and check its exit status and that it shows no traceback."""
    done = subprocess.run(
        [CONVERT, *map(str, arguments)], cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback (most recent" not in done.stderr
    return done


def command_json(*arguments, **settings):
    return json.loads(command(*arguments, "--json", **settings).stdout)


def run_onnx(model, *inputs, **named):
    """The outputs of a path, a ModelProto or an IR model. Inputs go by position, by name, or as one dict."""
    if not isinstance(model, str | Path):
        proto = model if isinstance(model, onnx.ModelProto) else to_proto(model)
        onnx.checker.check_model(proto, full_check=True)
        model = proto.SerializeToString()
    session = plain_session(model, threads=1)
    if inputs and isinstance(inputs[0], dict):
        named, inputs = inputs[0], ()
    names = [value.name for value in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=False)) | named)


def assert_close(got, want, tolerance=1e-4):
    """Same shape and type; floats within `tolerance` of the largest expected value, all else exactly."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
    else:
        largest = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=1e-6)
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=0, atol=tolerance * largest)


def operators(path):
    """The operator types of a file's main graph, in order."""
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
