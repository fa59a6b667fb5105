from types import SimpleNamespace

import numpy as np
import pytest

from converter import SetupError, UnreadableModelError
from converter.ir.program import MAIN, NoReference, ScriptReference
from converter.verification import references

EACH_RUN = """
import json, os, sys, numpy as np
for run in json.load(open(sys.argv[1]))["runs"]:
    x = np.load(run["inputs"])["x"]
    if x == 1:
        open(run["answers"] + ".failed", "w").write("not 1")
    elif x == 2:
        os._exit(9)
    else:
        np.savez(run["answers"], **{"out:y": x})
"""


def ask(folder, code, numbers=(0,), how=references.ask):
    (folder / "reference.py").write_text(code)
    program = SimpleNamespace(reference=ScriptReference(folder / "reference.py", "numpy", {}))
    results = how(program, MAIN, [{"x": np.array(number)} for number in numbers], [], None)
    return [str(result) if isinstance(result, Exception) else result.outputs["y"].item() for result in results]


def test_a_framework_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "_BASE_SECONDS", 0.1)
    with pytest.raises(SetupError, match=r"numpy did not finish running the source model in 0\.1 seconds"):
        ask(tmp_path, "import time; time.sleep(600)", [])


def test_a_source_that_does_not_load_is_a_failure(tmp_path):
    with pytest.raises(UnreadableModelError, match="numpy cannot load the source model: KeyError: 'x'"):
        ask(tmp_path, "raise KeyError('x')")


def test_a_framework_may_decline(tmp_path):
    with pytest.raises(NoReference, match="too old"):
        ask(tmp_path, "import sys; print('too old', file=sys.stderr); sys.exit(7)")


def test_a_rejected_sample_costs_no_other(tmp_path):
    assert ask(tmp_path, EACH_RUN, [0, 1, 2, 3]) == [0, "not 1", "its process ended with status 9", 3]


def test_a_rejected_call_ends_a_sequence(tmp_path):
    assert ask(tmp_path, EACH_RUN, [0, 1, 3], references.ask_in_sequence) == [0, "not 1", "not 1"]
