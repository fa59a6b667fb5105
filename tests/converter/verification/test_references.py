from types import SimpleNamespace

import pytest

from converter import SetupError
from converter.ir.program import MAIN, ScriptReference
from converter.verification import references


def ask(folder, code):
    (folder / "reference.py").write_text(code)
    program = SimpleNamespace(reference=ScriptReference(folder / "reference.py", "numpy", {}))
    return references.ask(program, MAIN, [], [], None)


def test_a_framework_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "_BASE_SECONDS", 0.1)
    with pytest.raises(SetupError, match=r"numpy did not finish running the source model in 0\.1 seconds"):
        ask(tmp_path, "import time; time.sleep(600)")


@pytest.mark.parametrize(("code", "message"), [("raise KeyError('x')", "KeyError: 'x'"), ("exit(9)", "status 9")])
def test_a_framework_that_fails_gives_its_cause(tmp_path, code, message):
    with pytest.raises(references.SourceFailed, match=message):
        ask(tmp_path, code)
