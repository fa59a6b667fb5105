"""A short, seeded run of each parser's fuzzer. `python -m tests.fuzz` runs one for longer."""

import importlib
import itertools

import pytest

from converter import UnreadableModelError
from tests.fuzz_targets import TARGETS, Target

pytest.importorskip("resource", reason="the fuzzer limits time and memory as only POSIX can")
fuzz = importlib.import_module("tests.fuzz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.conformance)])
@pytest.mark.parametrize("name", TARGETS)
def test_any_bytes_give_a_valid_model_or_a_refusal(tmp_path, name, count):
    target = TARGETS[name]
    target.make(tmp_path)
    target.read(max(tmp_path.glob(target.pattern)))
    errors = [error for _, error in itertools.islice(fuzz.rounds(target, tmp_path, seed=0), count) if error]
    for error in filter(fuzz.is_crash, errors):
        raise error
    assert errors


def test_the_fuzzer_tells_crashes_and_hangs_from_refusals(tmp_path, monkeypatch):
    def refuse(path):
        raise UnreadableModelError("damaged")

    def hang(path):
        while True:
            pass

    monkeypatch.setattr(fuzz, "HANG_CPU_SECONDS", 0.05)
    (tmp_path / "file").write_text("some text")
    readers = (lambda path: None), refuse, (lambda path: path.no_such_method()), hang
    errors = [next(fuzz.rounds(Target(None, "file", read), tmp_path, seed=0))[1] for read in readers]
    assert list(map(fuzz.is_crash, errors)) == [False, False, True, True]
