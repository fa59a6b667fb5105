import contextlib
import gc
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import traceback
from xml.etree import ElementTree

import psutil
import pytest

from converter import SetupError
from converter.jobs import executors, reports
from converter.jobs.job import Result
from tests.converter.jobs.file_server import CAFFE, checksum
from tests.models import contents, saved
from tests.support import CONVERT, command, posix_only

# A plugin is the user's code, so it can play a job that is slow or dies. This one waits until `go` exists.
WAITING = """
import os, pathlib, time
pathlib.Path(f"started-{os.getpid()}").touch()
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def started(folder):
    return [int(path.name.partition("-")[2]) for path in folder.glob("started-*")]


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_failures_do_not_stop_the_others_and_every_report_says_why(tmp_path):
    saved(tmp_path / "m.onnx")
    (tmp_path / "die.py").write_text("import os\nos.kill(os.getpid(), 9)")
    (tmp_path / "models.yaml").write_text("""models:
  dies: {model: m.onnx, plugins: die.py}
  "<b>|broken": {model: "gone\\n::warning::.onnx"}
  good: {model: m.onnx, output: repo/good/1/model.onnx}
  unchecked: {model: m.onnx, verify: false}""")
    flags = "--no-cache", "--json", "--junit", "out/junit.xml", "--summary", "summary.md"
    done = command("batch", "models.yaml", *flags, cwd=tmp_path, env={"GITHUB_ACTIONS": "true"}, status=6)
    report = json.loads(done.stdout)
    assert [job["exit_status"] for job in report["jobs"].values()] == [6, 3, 0, 0]
    assert (report["status"], report["unverified"]) == ("failed", ["unchecked"])
    assert all((tmp_path / file).is_file() for file in report["jobs"]["good"]["files"])
    suite = ElementTree.parse(tmp_path / "out" / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert "lack of memory" in suite.find("testcase[@name='dies']/failure").text
    assert "unverified" in suite.find("testcase[@name='unchecked']/system-out").text
    assert r"| \<b\>\|broken | **failed** |" in (tmp_path / "summary.md").read_text()
    commands = [line.split(" ")[0] for line in done.stderr.splitlines() if line.lstrip().startswith("::")]
    assert commands == ["::error", "::error", "::warning"]


def test_a_timeout_ends_a_job_and_fail_fast_skips_the_rest(batch, tmp_path):
    saved(tmp_path / "m.onnx")
    (tmp_path / "wait.py").write_text(WAITING)
    models = {"slow": {"model": "m.onnx", "plugins": "wait.py"}, "next": {"model": "m.onnx"}}
    assert batch("--dry-run", **models)["jobs"]["next"] == {
        "cached": False,
        "model": "m.onnx",
        "output": "build/next.onnx",
    }
    jobs = batch("--timeout", 0.5, "--fail-fast", "--jobs", 1, status=6)["jobs"]
    assert ("did not finish in 0.5 seconds" in jobs["slow"]["error"], jobs["next"]["status"]) == (True, "skipped")
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
@posix_only
def test_an_interrupted_batch_leaves_no_process_and_no_file(tmp_path, how):
    saved(tmp_path / "m.onnx")
    # It waits with the model staged, but not yet published.
    pausing = "import converter.system.publishing as p\np.Stage.publish = lambda *_: exec(open('wait.py').read())"
    (tmp_path / "pause.py").write_text(pausing)
    (tmp_path / "wait.py").write_text(WAITING)
    (tmp_path / "models.yaml").write_text("models: {m: {model: m.onnx, plugins: pause.py}}")
    before = set(contents(tmp_path))
    process = subprocess.Popen([CONVERT, "batch", "models.yaml", "--no-cache"], cwd=tmp_path)
    (worker,) = until(lambda: started(tmp_path))
    assert any(name.endswith("m.onnx.data") for name in contents(tmp_path))
    process.send_signal(how)
    assert process.wait(120) == (130 if how == signal.SIGINT else -how)
    until(lambda: is_gone(worker))
    assert set(contents(tmp_path)) == before | {f"started-{worker}"}


def test_a_mace_file_with_a_url_runs_as_it_is_and_is_cached(batch, server, tmp_path):
    shutil.copy(CAFFE / "layers.prototxt", tmp_path)
    model = {
        "platform": "caffe",
        "model_file_path": "layers.prototxt",
        "model_sha256_checksum": checksum("layers.prototxt"),
        "weight_file_path": f"{server.url.replace('://', '://me:hunter2@')}/layers.caffemodel?token=hunter2",
        "weight_sha256_checksum": checksum("layers.caffemodel"),
        "subgraphs": [{"input_tensors": "data", "input_shapes": "1,20,24,3", "output_tensors": "conv1"}],
        "runtime": "cpu",
    }
    job = batch(net=model)["jobs"]["net"]
    assert (job["inputs"][0]["shape"], job["cached"]) == ([1, 3, 20, 24], False)
    again = batch("--junit", "junit.xml", "--summary", "summary.md")
    assert again["jobs"]["net"]["cached"]
    assert "hunter2" not in json.dumps([job, again])
    assert [name for name, content in contents(tmp_path).items() if content and b"hunter2" in content] == [
        "models.yaml"
    ]


def test_code_has_no_input_and_cannot_move_the_output(batch, tmp_path):
    saved(tmp_path / "m.onnx")
    (tmp_path / "elsewhere").mkdir()
    # On Windows, numpy does not load while a thread waits on standard input, so nothing may be waiting there.
    (tmp_path / "code.py").write_text("import os, sys\nassert sys.stdin.read() == ''\nos.chdir('elsewhere')")
    model = {"model": "m.onnx", "plugins": "code.py", "depends_on": [], "report": "page.html"}
    jobs = [batch("--timeout", 100, m=model)["jobs"]["m"] for _ in range(2)]
    assert [(job["cached"], job["files"][0]) for job in jobs] == [(False, "build/m.onnx"), (True, "build/m.onnx")]
    assert (contents(tmp_path / "elsewhere"), (tmp_path / "page.html").is_file()) == ({}, True)


def test_names_stay_text_in_every_report():
    name = "a\n::error::\x1b[2J\ufffe|<b>[x](https://x.invalid) www.x.invalid :smile:"
    unverified = Result.skipped(name)
    unverified.report["status"] = "ok"
    results = {name: unverified, "failed": Result.failure(SetupError(name))}
    assert reports.totals(results).isprintable()
    assert all(line.isprintable() for line in reports.github_annotations(results, name))
    cases = ElementTree.fromstring(reports.junit(results, name)).findall("*/testcase")
    shown = name.replace("\x1b", r"\x1b").replace("\ufffe", r"\ufffe")
    assert (cases[0].get("name"), cases[1].find("failure").text) == (shown, shown.replace("\n", r"\n"))
    summary = reports.markdown(results)
    assert len(summary.splitlines()) == 6
    assert summary.count(r"\|\<b\>\[x\](https\://x.invalid) www\.x.invalid \:smile\:") == 4


@pytest.mark.parametrize(
    "address", ["me:hunter2@{}", "tcp://me:hunter2@{}", "tcp://{}?token=hunter2", "ws://me:hunter2@{}"]
)
def test_the_secret_of_a_scheduler_is_not_shown(address, monkeypatch, capfd, request):
    # Dask deadlocks if an earlier client is collected just while a new one starts.
    gc.disable()
    request.addfinalizer(gc.enable)
    monkeypatch.setattr(executors, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(SetupError, match=f"://{host}") as caught, executors.executor_for(address.format(host)):
            pass
    assert "hunter2" not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


@contextlib.contextmanager
def cluster(folder, size):
    """Yields the address of a new Dask cluster, its scheduler's process, and those of its workers."""
    dask, file = CONVERT.with_name("dask"), folder / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(subprocess.Popen([dask, *arguments, *local], stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]
        yield address, scheduler, [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(size)]


@pytest.mark.parametrize("fault", ["the last worker dies", "the scheduler hangs"])
@posix_only
def test_ctrl_c_ends_a_batch_on_a_broken_cluster(tmp_path, fault):
    saved(tmp_path / "m.onnx")
    (tmp_path / "wait.py").write_text(WAITING)
    (tmp_path / "models.yaml").write_text("models: {m: {model: m.onnx, plugins: wait.py}}")
    with cluster(tmp_path, 1) as (address, scheduler, (worker,)):
        arguments = [CONVERT, "batch", "models.yaml", "--no-cache", "--scheduler", address]
        with subprocess.Popen(arguments, cwd=tmp_path) as process, contextlib.ExitStack() as stack:
            stack.callback(process.kill)
            until(lambda: started(tmp_path))
            worker.kill() if "worker" in fault else scheduler.send_signal(signal.SIGSTOP)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(batch, tmp_path):
    saved(tmp_path / "m.onnx")
    (tmp_path / "wait.py").write_text(WAITING)
    models = {name: {"model": "m.onnx", "plugins": "wait.py", "opset": opset} for name, opset in (("a", 17), ("b", 21))}
    with cluster(tmp_path, 2) as (address, _, workers):

        def kill_one_mid_job():
            job = until(lambda: len(started(tmp_path)) == 2 and started(tmp_path))[0]
            next(worker for worker in workers if worker.pid == psutil.Process(job).ppid()).kill()
            until(lambda: is_gone(job))
            (tmp_path / "go").touch()

        threading.Thread(target=kill_one_mid_job, daemon=True).start()
        assert batch("--scheduler", address, "--no-cache", "--timeout", 200, **models)["status"] == "ok"
    assert len(started(tmp_path)) == 3
    os.rename(tmp_path / "build", tmp_path / "cluster")
    batch("--no-cache")
    assert contents(tmp_path / "build") == contents(tmp_path / "cluster")


def test_a_report_that_cannot_be_written_is_refused_before_any_job(batch, tmp_path):
    saved(tmp_path / "m.onnx")
    assert "is a file" in batch("--junit", "m.onnx/junit.xml", status=2, m={"model": "m.onnx"})["error"]
    assert not (tmp_path / "build").exists()
