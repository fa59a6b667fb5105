"""Kills, full disks and races: the old files, the new ones, or no graph."""

import contextlib
import errno
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from converter import SetupError, convert, weights
from tests.faults import at_step, in_child, killed_at
from tests.models import contents, images, saved
from tests.support import run_onnx

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
NOBODY = 65534


def answers(path):
    return run_onnx(path, images())[0].tolist()


@pytest.fixture
def versions(tmp_path):
    """Two models whose small weights differ too, so that a graph beside the other's data gives neither's answers."""
    return [saved(tmp_path / f"v{seed}.onnx", seed=seed) for seed in (0, 1)]


def test_a_killed_conversion_leaves_a_whole_model_or_none_and_the_next_run_clears_up(versions, tmp_path):
    out, (old, new) = tmp_path / "out" / "m.onnx", versions
    for step in itertools.count():
        convert(old, out, verify=False)
        assert list(contents(out.parent)) == ["m.onnx", "m.onnx.data"]
        if not killed_at(step, lambda: convert(new, out, verify=False)):
            break
        assert not out.exists() or answers(out) in (answers(old), answers(new))
    assert step > 6
    assert answers(out) == answers(new)


def test_what_was_staged_above_a_missing_folder_is_cleared_too(versions, tmp_path):
    out = tmp_path / "new" / "deep" / "m.onnx"
    steps = itertools.count()
    while not out.parent.exists():
        assert killed_at(next(steps), lambda: convert(versions[0], out, verify=False))
    assert list(tmp_path.glob(".*"))
    convert(versions[0], out, verify=False)
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("options", [{"update": True}, {"append": True}, {"data": "other.bin", "update": True}])
def test_no_kill_loses_a_model_that_is_edited_in_place(versions, tmp_path, options):
    model = tmp_path / "here" / "m.onnx"
    for step in itertools.count():
        shutil.rmtree(model.parent, ignore_errors=True)
        weights.externalize(versions[0], model, tensors=["w3"])
        if not killed_at(step, lambda: weights.externalize(model, **options)):
            break
        assert answers(model) == answers(versions[0])
        weights.externalize(model, **options)
        assert set(contents(model.parent)) <= {"m.onnx", "m.onnx.data", "other.bin"}
        assert answers(model) == answers(versions[0])
    assert step > 2


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_at_any_step_leaves_the_old_files(versions, tmp_path, monkeypatch, code):
    def fail():
        raise OSError(code, os.strerror(code))

    out = tmp_path / "out" / "m.onnx"
    convert(versions[0], out, verify=False)
    before = contents(out.parent)
    for step in range(6):
        with monkeypatch.context() as patch, pytest.raises(SetupError, match=os.strerror(code)):
            for name, stand_in in at_step(step, fail).items():
                patch.setattr(os, name, stand_in)
            convert(versions[1], out, verify=False)
        assert contents(out.parent) == before


def test_running_out_of_room_while_writing_leaves_the_old_files(versions, tmp_path):
    resource = pytest.importorskip("resource")
    out = tmp_path / "out" / "m.onnx"
    weights.externalize(versions[0], out, tensors=["w1"])
    before = contents(out.parent)

    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for work in (lambda: convert(versions[1], out, verify=False), lambda: weights.externalize(out, append=True)):
            with contextlib.suppress(SetupError):
                work()
                os._exit(2)

    assert os.waitpid(in_child(cramped), 0)[1] == 0
    assert contents(out.parent) == before


def test_conversions_racing_for_one_output_leave_one_of_them_whole(versions, tmp_path):
    out = tmp_path / "out" / "m.onnx"
    children = [in_child(lambda m=model: [convert(m, out, verify=False) for _ in range(10)]) for model in versions]
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
    assert answers(out) in map(answers, versions)
    assert list(contents(out.parent)) == ["m.onnx", "m.onnx.data"]


def test_a_read_only_folder_is_refused_and_left_as_it_was(versions):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(shutil.copy(versions[1], name)), Path(name, "m.onnx")
        convert(versions[0], out, verify=False)
        before = contents(out.parent)

        def denied():
            if os.geteuid() == 0:  # who may write anywhere
                os.setuid(NOBODY)
            for work in (lambda: convert(source, out, verify=False), lambda: weights.inline(out)):
                with pytest.raises(SetupError, match=f"{name}: Permission denied"):
                    work()

        os.chmod(name, 0o555)
        assert os.waitpid(in_child(denied), 0)[1] == 0
        assert contents(out.parent) == before
