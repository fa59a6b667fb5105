"""A stale hit is a wrong model, so each thing that must invalidate has a test."""

import dataclasses
import itertools
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from converter.jobs import cache as caching
from converter.jobs.batch import Batch
from converter.jobs.cache import Cache
from converter.jobs.executors import run_in_process
from converter.jobs.job import Job
from converter.weights import externalize
from tests.faults import killed_at
from tests.models import contents, images, saved

SOURCE = """
import json, os, pathlib
import safetensors.torch, torch
from parts import OFFSET

def build():
    layer = torch.nn.Linear(2, json.loads(pathlib.Path("config.json").read_text()))
    layer.load_state_dict(safetensors.torch.load_file("w.safetensors"))
    layer.bias.data += OFFSET + len(os.listdir("classes")) + os.path.exists("tuned") + int(os.getenv("SHIFT", "0"))
    return layer.eval()
"""


def built(job, cache):
    (result,) = Batch(cache, 1 << 30).run([job], lambda *_: None)
    assert result.status == "ok", result.report["error"]
    return result


def changed_keeping_size_and_time(path):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    externalize(saved(folder / "m.onnx"))
    np.savez(folder / "sample.npz", x=images())
    (folder / "plugin.py").write_text("LIMIT = 1")
    job = Job("m", folder, "m.onnx", "build/m.onnx", {"sample": "sample.npz", "plugins": ["plugin.py"]})
    assert not built(job, Cache(folder / "cache")).cached
    return job


@pytest.fixture
def job(original, tmp_path):
    """A copy of the project and its cache, elsewhere."""
    return dataclasses.replace(original, folder=shutil.copytree(original.folder, tmp_path / "copy"))


@pytest.fixture
def cache(job):
    return Cache(job.folder / "cache")


def test_a_hit_puts_plain_files_back(job, cache):
    before = contents(job.folder)
    (job.folder / "build" / "m.onnx").unlink()
    changed_keeping_size_and_time(job.folder / "build" / "m.onnx.data")
    assert built(job, cache).cached
    assert contents(job.folder) == before
    assert (job.folder / "build" / "m.onnx.data").stat().st_nlink == 1


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "sample.npz", "plugin.py"])
def test_one_byte_of_any_file_invalidates(job, cache, name):
    assert cache.holds(job)
    changed_keeping_size_and_time(job.folder / name)
    assert not cache.holds(job)


def test_options_outputs_and_software_invalidate(job, cache, monkeypatch):
    assert not cache.holds(dataclasses.replace(job, options=job.options | {"opset": 17}))
    assert not cache.holds(dataclasses.replace(job, output="build/other.onnx"))
    (job.folder / "torch-99.dist-info").mkdir()
    monkeypatch.setattr(caching, "software", caching.software.__wrapped__)
    assert cache.holds(job)
    monkeypatch.syspath_prepend(job.folder)
    assert not cache.holds(job)


@pytest.mark.parametrize("name", ["1", "record"])
def test_a_damaged_entry_is_rebuilt(job, cache, name):
    want = contents(job.folder / "build")
    shutil.rmtree(job.folder / "build")
    changed_keeping_size_and_time(next(cache.folder.glob(f"*/{name}")))
    assert [built(job, cache).cached for _ in range(2)] == [False, True]
    assert contents(job.folder / "build") == want


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_while_storing_or_restoring_leaves_nothing_partial(job, cache):
    report, out = built(job, cache).report, job.folder / "build"
    want = contents(out)

    def store_and_restore():
        cache.store(job, report, {})
        shutil.move(out, job.folder / "old")
        assert cache.restore(job)

    for step in itertools.count():
        shutil.rmtree(cache.folder)
        if not killed_at(step, store_and_restore):
            break
        assert not (job.folder / job.output).exists() or contents(out).items() >= want.items()
        if not cache.restore(job):
            cache.store(job, report, {})
        cache.trim(1 << 30)
        assert contents(out) == want
        assert not [*cache.folder.glob(".*"), *job.folder.glob(".*")]
        shutil.rmtree(job.folder / "old", ignore_errors=True)
    assert step > 5


def test_runs_share_a_cache_and_its_size_is_bounded(job, cache):
    report = built(job, cache).report
    os.utime(next(cache.folder.iterdir()), (0, 0))
    others = [dataclasses.replace(job, options={"opset": 13 + index % 2}) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda other: cache.store(other, report, {}) or cache.restore(other), others))
    assert len(list(cache.folder.iterdir())) == 3
    cache.trim(150_000)
    assert [cache.holds(each) for each in (job, *others[:2])] == [False, True, True]


def test_python_source_depends_on_all_that_it_touched(tmp_path, monkeypatch):
    (tmp_path / "classes").mkdir()
    for name, text in {"net.py": SOURCE, "parts.py": "OFFSET = 1", "config.json": "2", "unrelated.py": ""}.items():
        (tmp_path / name).write_text(text)
    arrays = {"weight": np.eye(2, dtype=np.float32), "bias": np.zeros(2, np.float32)}
    safetensors.numpy.save_file(arrays, tmp_path / "w.safetensors")
    job = Job("net", tmp_path, "net.py:build", "net.onnx", {"input_shapes": {"input": [1, 2]}, "verify": False})
    cache = Cache(tmp_path / "cache")
    assert built(job, cache).report["notes"] == []
    (tmp_path / "unrelated.py").write_text("changed = True")
    for name in ("net.py", "parts.py", "config.json", "w.safetensors"):
        assert cache.holds(job)
        changed_keeping_size_and_time(tmp_path / name)
        assert not cache.holds(job), name
        changed_keeping_size_and_time(tmp_path / name)
    for path in (tmp_path / "classes" / "cat", tmp_path / "tuned"):
        path.touch()
        assert not cache.holds(job), path
        path.unlink()
    assert cache.holds(job)
    monkeypatch.setenv("SHIFT", "1")
    assert not cache.holds(job)


def test_code_that_cannot_be_followed_is_not_cached(job):
    (job.folder / "plugin.py").write_text("import subprocess, sys\nsubprocess.run([sys.executable, '-V'])")
    answer = run_in_process(job, True, None, threading.Event())
    assert answer["facts"] is None
    assert "not cached: its code uses subprocess.Popen" in answer["report"]["notes"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their own cache folders")
def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert caching.default_folder() == tmp_path / ".cache" / "model-convert"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert caching.default_folder() == tmp_path / "other" / "model-convert"
