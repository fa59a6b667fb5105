import os
import select
import sys

import pytest

from converter.system.process import PYTHON, Child, describe_exit, run

HANG = "import time; time.sleep(600)"


def test_run_gives_the_status_the_output_and_the_cause():
    code = r"import os, sys; print(os.environ['WORD'], end=''); sys.exit('warning\ncause\n*** stack:\n    @ frame')"
    assert run([*PYTHON, "-c", code], 600, env={"WORD": "hello"}) == (1, b"hello", "cause")


def test_run_kills_a_process_at_its_time_limit():
    assert run([*PYTHON, "-c", HANG], 0.1).status is None


def test_a_time_limit_ends_a_blocked_read():
    child = Child([*PYTHON, "-c", HANG])
    with child.time_limit(0.1):
        assert child.stdout.read() == b""
    assert child.timed_out
    assert child.stop() != 0


def test_stop_lets_a_process_exit_when_its_input_closes():
    child = Child([*PYTHON, "-c", "import sys; sys.stdin.read(); sys.exit(7)"])
    assert not child.wait(0.1)
    assert not child.wait(None, cancelled=lambda: True)
    assert describe_exit(child.stop(600)) == "status 7"


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_stop_kills_the_whole_group():
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {HANG!r}]); print(flush=True); {HANG}"
    reader, writer = os.pipe()
    child = Child([*PYTHON, "-c", code], stdout=writer, own_group=True)
    os.close(writer)
    with open(reader, "rb") as pipe:
        pipe.readline()
        assert describe_exit(child.stop()) == "signal 9"
        assert select.select([pipe], [], [], 60)[0]  # the pipe ends only when the grandchild is gone too
