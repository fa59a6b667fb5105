"""Windows' rules for open files and processes, imitated on a system that does not have them."""

import contextlib
import os
import sys
import threading
import time

import psutil
import pytest

from converter.system import process, publishing
from converter.system.locks import locked
from converter.system.publishing import write_whole
from tests.models import contents
from tests.support import posix_only

pytestmark = posix_only


@pytest.fixture
def windows(monkeypatch):
    """A context in which an open file can be neither deleted nor renamed."""

    def unless_open(real):
        def call(*paths, **settings):
            if {os.path.realpath(path) for path in paths} & {file.path for file in me.open_files()}:
                raise PermissionError(13, "The file is being used by another process")
            return real(*paths, **settings)

        return call

    @contextlib.contextmanager
    def imitated():
        with monkeypatch.context() as patch:
            patch.setattr(os, "unlink", unless_open(os.unlink))
            patch.setattr(os, "replace", unless_open(os.replace))
            patch.setattr(sys, "platform", "win32")
            yield

    me = psutil.Process()
    return imitated


def test_a_lock_waits_for_its_owner_but_not_for_a_killed_run(windows, tmp_path):
    order = []

    def second():
        with locked(tmp_path) as held:
            order.append(("second", held))

    (tmp_path / ".convert-lock").touch()
    waiting = threading.Thread(target=second)
    with windows():
        with locked(tmp_path) as held:
            waiting.start()
            waiting.join(0.2)
            order.append(("first", held))
        waiting.join()
    assert order == [("first", True), ("second", True)]
    assert not os.listdir(tmp_path)


def test_a_file_is_replaced_once_its_reader_lets_go(windows, tmp_path, monkeypatch):
    (target := tmp_path / "m.onnx").write_bytes(b"old")
    with target.open("rb") as reader, windows():
        monkeypatch.setattr(time, "sleep", lambda seconds: reader.close())
        write_whole(target, b"new")
        assert reader.closed
    assert contents(tmp_path) == {"m.onnx": b"new"}


def test_a_data_file_that_stays_open_leaves_all_the_old_files(windows, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "_RETRY_PAUSES", [0])
    old = {"m.onnx": b"graph", "m.data": b"weights"}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "m.data").open("rb"), windows(), publishing.staging(tmp_path) as stage:
        for name in old:
            stage.path(name).write_bytes(b"new")
        with pytest.raises(PermissionError):
            stage.publish(["m.onnx"], ["m.data"])
    assert contents(tmp_path) == old


def test_stopping_a_job_asks_windows_to_end_its_children_too(windows, monkeypatch):
    commands = []
    monkeypatch.setattr(process, "run", lambda command, seconds: commands.append(command))
    code = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    child = process.Child([*process.PYTHON, "-c", code], own_group=True)
    pid = child.stdout.readline().decode().strip()
    with windows():
        assert child.stop() != 0
    assert commands == [["taskkill", "/F", "/T", "/PID", pid]]
