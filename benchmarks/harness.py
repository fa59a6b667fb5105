"""Runs a row's commands in turn, and measures each whole process."""

from __future__ import annotations

import compileall
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.outputs import latencies, node_count

WORK = Path(os.environ.get("BENCH_DIR", Path(__file__).parent.parent / "build" / "bench")).absolute()
CONVERT = str(Path(sys.executable).with_name("convert"))
_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Peer:
    """A command to compare with. It runs in the row's folder, and writes under `out/`.

    With `requirements` it gets an environment of its own, first on its PATH: these packages, over the project's.
    """

    name: str
    command: Sequence[str]
    requirements: Sequence[str] = ()
    pip_flags: Sequence[str] = ()


@dataclass(frozen=True)
class Row:
    name: str
    prepare: Callable[[Path], None]  # fills the row's folder, once; raises `Unavailable` where it cannot
    arguments: Sequence[str]  # of `convert`, in that folder; `-o out/model.onnx --no-verify` is added
    peers: Sequence[Peer] = ()
    runs_outputs: bool = False  # also measure each `out/model.onnx`


class Unavailable(Exception):
    """The row or peer cannot run on this machine; the message says why."""


class Measure(NamedTuple):
    seconds: float
    mebibytes: float
    nodes: int | None = None
    milliseconds: float | None = None


def copying(*files: str) -> Peer:
    """The limit for a converter that must write these weights, and open the result in onnxruntime."""
    script = 'python -c "import onnx_ir, onnxruntime" && cp -r "$@" out/ && sync -f out'
    return Peer("imports, cp and sync", ["sh", "-c", script, "sh", *files])


def compile_our_source() -> None:
    """pip compiles what it installs, the peers included. A checkout may have no bytecode, and never write any."""
    for package in ("converter", "frontends"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)


def prepared(row: Row) -> Path:
    folder = WORK / "".join(letter if letter.isalnum() else "-" for letter in row.name)
    if not (folder / ".ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        row.prepare(folder)
        (folder / ".ready").touch()
    return folder


def environment(peer: Peer) -> Path:
    """The folder of the peer's programs."""
    if not peer.requirements:
        return Path(sys.executable).parent
    folder = WORK / f"peer-{hashlib.sha256(repr((peer.requirements, peer.pip_flags)).encode()).hexdigest()[:8]}"
    if not (folder / ".ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # Sharing the frameworks saves gigabytes, and has both sides convert with the same versions.
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (packages / "project.pth").write_text(sysconfig.get_path("purelib"))
        install = [str(folder / "bin" / "python"), "-m", "pip", "install", "-q", *peer.pip_flags, *peer.requirements]
        if subprocess.run(install).returncode:
            raise Unavailable("it does not install")
        (folder / ".ready").touch()
    return folder / "bin"


def measure(peer: Peer, folder: Path) -> Measure:
    variables = os.environ | _QUIET | {"PATH": f"{environment(peer)}{os.pathsep}{os.environ['PATH']}"}
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    os.sync()
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", _MEASURE, *peer.command]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, errors="replace")
    seconds = time.perf_counter() - start
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.split())[-300:])
    return Measure(seconds, int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10))


def run_row(row: Row, repeats: int) -> dict[str, Measure | Unavailable]:
    """Medians of alternating runs, ours first."""
    folder = prepared(row)
    sides = [Peer("convert", [CONVERT, *row.arguments, "-o", "out/model.onnx", "--no-verify"]), *row.peers]
    runs: dict[str, list[Measure]] = {side.name: [] for side in sides}
    failures: dict[str, Unavailable] = {}
    with tempfile.TemporaryDirectory(dir=folder) as kept:
        written: dict[str, Path] = {}
        for index, side in enumerate(sides * repeats):
            try:
                if side.name not in failures:
                    runs[side.name].append(measure(side, folder))
                    if row.runs_outputs and side.name not in written and (folder / "out" / "model.onnx").exists():
                        written[side.name] = (folder / "out").rename(Path(kept, str(index))) / "model.onnx"
            except Unavailable as error:
                failures[side.name] = error
        outputs = {name: (node_count(written[name]), ms) for name, ms in latencies(written).items()}
    shutil.rmtree(folder / "out", ignore_errors=True)

    def medians(name: str) -> Measure:
        seconds, mebibytes = ([getattr(run, key) for run in runs[name]] for key in ("seconds", "mebibytes"))
        return Measure(statistics.median(seconds), statistics.median(mebibytes), *outputs.get(name, ()))

    return {name: failures.get(name) or medians(name) for name in runs}
