"""Feeds damaged files to one parser, and lists each distinct crash.

    python -m tests.fuzz FORMAT --cpu-seconds 600 --seed 1

A crash is anything but success or a refusal with status 2, 3 or 4. Its input is saved, with the traceback.
If the process itself dies, the input is the damaged file in the work folder that is printed at the start.
"""

import argparse
import contextlib
import faulthandler
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import psutil

from converter import ConversionError
from converter.errors import first_line
from tests.damage import damaged
from tests.fuzz_targets import TARGETS
from tests.support import ROOT

REFUSED = (2, 3, 4)
HANG_CPU_SECONDS = 20
MEMORY_BYTES = 4 << 30  # beyond what the process has already
FILE_BYTES = 1 << 30


class Hang(BaseException):
    """Not an `Exception`, so that no reader catches it."""


@contextlib.contextmanager
def cpu_limit(seconds):
    def expire(*_):
        raise Hang(f"no result after {seconds} s of CPU time")

    before = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@contextlib.contextmanager
def memory_limit():
    """A file that asks for too much must fail, and not take the machine with it."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().vms + MEMORY_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def rounds(target, folder, seed):
    """Damage one file at a time, without end. Yields the file, still damaged, and the error if reading it failed."""
    choose, files = random.Random(seed), sorted(folder.glob(target.pattern))
    while True:
        file = choose.choice(files)
        whole, error = file.read_bytes(), None
        file.write_bytes(damaged(whole, choose))
        try:
            with cpu_limit(HANG_CPU_SECONDS), memory_limit():
                target.read(file)
        except (Exception, Hang) as caught:
            error = caught
        try:
            yield file, error
        finally:
            file.write_bytes(whole)


def is_crash(error):
    return error is not None and not (isinstance(error, ConversionError) and error.exit_status in REFUSED)


def cause_and_place(error):
    """The exception behind a crash, and the last line of ours in its traceback."""
    while isinstance(error, ConversionError) and error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if frame.filename.startswith((f"{ROOT}/converter", f"{ROOT}/frontends"))]
    last = (ours or frames)[-1]
    return error, f"{type(error).__name__} at {os.path.relpath(last.filename, ROOT)}:{last.lineno}"


def cpu_seconds():
    """Of this process and its children, since HDF5 files are read in a child."""
    return sum(os.times()[:4])


def fuzz(name, seconds, seed, crash_folder):
    """Returns the number of distinct crashes."""
    target, places, refused = TARGETS[name], set(), 0
    with tempfile.TemporaryDirectory(prefix="fuzz-") as work:
        print(f"{name}: working in {work}", flush=True)
        target.make(Path(work))
        resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
        end = cpu_seconds() + seconds
        with contextlib.closing(rounds(target, Path(work), seed)) as attempts:
            for count, (file, error) in enumerate(attempts, 1):
                if is_crash(error):
                    cause, place = cause_and_place(error)
                    if place not in places:
                        places.add(place)
                        kept = crash_folder / f"{name}-seed{seed}-round{count}"
                        shutil.copytree(work, kept, ignore=shutil.ignore_patterns("out"), dirs_exist_ok=True)
                        (kept / "traceback.txt").write_text(
                            "".join(traceback.format_exception(error)), errors="replace"
                        )
                        print(f"{place}: {first_line(cause)!a}\n  {kept / file.relative_to(work)}", flush=True)
                elif error:
                    refused += 1
                if cpu_seconds() >= end:
                    break
    print(f"{name}: {count} rounds, {refused} refused, {len(places)} distinct crashes")
    return len(places)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=TARGETS)
    parser.add_argument("--cpu-seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--crashes", type=Path, default=ROOT / "build" / "fuzz", help="where to save the inputs")
    arguments = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.exit(bool(fuzz(arguments.format, arguments.cpu_seconds, arguments.seed, arguments.crashes)))


if __name__ == "__main__":
    main()
