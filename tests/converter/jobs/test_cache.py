"""A stale hit is a wrong model, so each thing that must invalidate has a test."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from converter import UsageError, convert
from converter.jobs import cache as caching
from converter.jobs.batch import Batch
from converter.jobs.cache import Cache
from converter.jobs.dependencies import Dependencies, why_not_cached
from converter.jobs.job import Job
from converter.jobs.manifest import read_manifest
from converter.report import Report
from converter.weights import externalize
from tests.faults import killed_at
from tests.models import contents, images, saved
from tests.support import posix_only, run_onnx

# A rule that reads a file through a C library, a link and a variable, none of which Python could see being read.
GAIN_PLUGIN = """
import os, h5py
from converter import rules_for
gain = h5py.File("gain.h5")["gain"][:] + int(os.getenv("SHIFT", "0"))
rules_for("caffe")("Gain")(lambda b, layer, x: b.Mul(x, gain))
"""
NET = 'input: "x"\ninput_shape { dim: 1 dim: 4 }\nlayer { name: "g" type: "%s" bottom: "x" top: "y" }\n'


def built(job, cache):
    (result,) = Batch(cache, 1 << 30).run([job], lambda *_: None)
    assert result.status == "ok", result.report["error"]
    return result


def stored(job, cache, read=(), framework="onnx"):
    """Store an entry as if the job had run and its reader had opened the files in `read`."""
    facts = Dependencies(job, job.folder / "scratch").facts([job.folder / name for name in read], framework)
    cache.store(job, Report().to_dict(), facts)
    assert cache.holds(job)
    return job


@contextlib.contextmanager
def appearing(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("new")
    yield
    path.unlink()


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
    (folder / "plugin.py").write_text("import os, sys\nsys.path.append(os.getcwd())\nimport limits")
    (folder / "limits.py").write_text("LIMIT = 1")
    job = Job("m", folder, "m.onnx", "build/m.onnx", {"sample": "sample.npz", "plugins": ["plugin.py"]}, depends_on=[])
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


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "sample.npz", "plugin.py", "limits.py"])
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
@posix_only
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


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("net.py:build", {}, "Python source"),
        ("package.net:build", {}, "Python source"),
        ("m.onnx", {"plugins": "rules.py"}, "a plugin"),
        ("m.onnx", {"trust_code": True}, "trusted code"),
        ("m.onnx", {"reference_python": "env/bin/python"}, "reference_python"),
    ],
)
def test_user_code_is_cached_only_with_depends_on(tmp_path, model, options, reason):
    job = Job("m", tmp_path, model, "out.onnx", options)
    assert reason in why_not_cached(job)
    assert why_not_cached(dataclasses.replace(job, depends_on=[])) is None


@pytest.mark.parametrize("group", ["converter.plugins", "converter.frontends"])
def test_an_installed_plugin_is_user_code(tmp_path, monkeypatch, group):
    job = Job("m", tmp_path, "https://example.invalid:8443/m.onnx", "out.onnx", {"trust_code": False})
    assert why_not_cached(job) is None
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nextra = extra\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "the installed plugin 'extra'" in why_not_cached(job)


def test_a_hub_model_needs_a_commit(tmp_path):
    job = Job("m", tmp_path, "hf:org/name@main", "out/", {}, depends_on=[])
    assert "names no commit" in why_not_cached(job)
    assert why_not_cached(dataclasses.replace(job, model=f"hf:org/name@{'a' * 40}", depends_on=None)) is None


def test_a_plugin_is_run_again_unless_the_manifest_says_what_it_reads(tmp_path, monkeypatch):
    (tmp_path / "net.prototxt").write_text(NET % "Gain")
    (tmp_path / "gain.py").write_text(GAIN_PLUGIN)
    for gain in (2, 5):
        with h5py.File(tmp_path / f"{gain}.h5", "w") as file:
            file["gain"] = np.full(4, gain, np.float32)
    job, cache = Job("net", tmp_path, "net.prototxt", "net.onnx", {"plugins": "gain.py"}), Cache(tmp_path / "cache")

    def build(gain):
        (tmp_path / "gain.h5").unlink(missing_ok=True)
        (tmp_path / "gain.h5").symlink_to(f"{gain}.h5")
        result = built(job, cache)
        return result.cached, run_onnx(tmp_path / "net.onnx", np.ones((1, 4), np.float32))[0][0, 0], result.report

    assert "list what that reads under depends_on" in build(2)[2]["notes"][-1]
    assert not cache.holds(job)
    job = dataclasses.replace(job, depends_on=["gain.h5", "$SHIFT", "typo.json"])
    assert [build(gain)[:2] for gain in (2, 5, 2)] == [(False, 2), (False, 5), (True, 2)]
    assert "depends_on: nothing matches 'typo.json'" in build(2)[2]["notes"]
    monkeypatch.setenv("SHIFT", "1")
    assert not cache.holds(job)


def test_depends_on_covers_folders_patterns_and_missing_files(tmp_path):
    for name in ("net.py", "src/deep/parts.py", "conf/a.json", "conf/notes.txt", "run[1].json", "shared/table.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "src" / "linked").symlink_to("../shared")
    (tmp_path / "src" / "loop").symlink_to(".")
    cache, declared = Cache(tmp_path / "cache"), ["src", "conf/**/*.json", "local.py", "run[1].json"]
    job = stored(Job("net", tmp_path, "net.py:build", "net.onnx", {}, depends_on=declared), cache)
    for name in ("net.py", "src/deep/parts.py", "conf/a.json", "run[1].json", "shared/table.csv", "conf/notes.txt"):
        changed_keeping_size_and_time(tmp_path / name)
        assert cache.holds(job) == (name == "conf/notes.txt"), name
        changed_keeping_size_and_time(tmp_path / name)
    for name in ("src/__pycache__/parts.pyc", "src/.git/index", "other.py"):
        with appearing(tmp_path / name):
            assert cache.holds(job), name
    for name in ("local.py", "conf/more/b.json", "src/.env"):
        with appearing(tmp_path / name):
            assert not cache.holds(job), name
    assert cache.holds(job)
    (tmp_path / "src" / "cats").mkdir()
    assert not cache.holds(job)


@pytest.mark.parametrize(
    ("model", "framework", "options", "new", "matters"),
    [
        ("bert", "pytorch", {}, "bert/vocab.txt", True),
        ("bert", "pytorch", {}, "bert/1_Pooling/config.json", True),
        ("net.prototxt", "caffe", {}, "trained.caffemodel", True),
        ("net.prototxt", "caffe", {}, "other.prototxt", False),
        ("net.caffemodel", "caffe", {}, "deploy.prototxt", True),
        ("net.meta", "tensorflow", {}, "net.index", True),
        ("net.meta", "tensorflow", {}, "trained.caffemodel", False),
        ("net.meta", "tensorflow", {}, "README.md", False),
        *(("net.meta", "tensorflow", {key: "bert"}, "bert/b.npz", True) for key in ("sample", "calibration", "expect")),
    ],
)
def test_a_file_that_appears(tmp_path, model, framework, options, new, matters):
    (tmp_path / "bert").mkdir()
    for name in ("bert/config.json", "net.prototxt", "net.caffemodel", "net.meta"):
        (tmp_path / name).write_text("old")
    cache = Cache(tmp_path / "cache")
    job = stored(Job("m", tmp_path, model, "build/m.onnx", options), cache, framework=framework)
    with appearing(tmp_path / new):
        assert cache.holds(job) != matters


def test_a_link_to_a_weights_file_is_followed_anew(job, cache):
    (data := job.folder / "m.onnx.data").rename(job.folder / "first")
    changed_keeping_size_and_time(Path(shutil.copy(job.folder / "first", job.folder / "second")))
    data.symlink_to("first")
    shutil.rmtree(cache.folder)
    assert [built(job, cache).cached for _ in range(2)] == [False, True]
    data.unlink()
    data.symlink_to("second")
    assert not cache.holds(job)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a system folder that can be written")
def test_a_model_in_a_system_folder_counts_like_any_other(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        model, cache = saved(Path(folder, "m.onnx")), Cache(tmp_path / "cache")
        job = stored(Job("m", tmp_path, str(model), "out.onnx", {}), cache, read=[model])
        saved(model, seed=1)
        assert not cache.holds(job)


def test_an_output_that_became_a_folder_is_rebuilt(tmp_path):
    job = stored(Job("m", tmp_path, "m.onnx", "out", {}), cache := Cache(tmp_path / "cache"))
    (tmp_path / "out").mkdir()
    assert not cache.holds(job)


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "samples/new.npz"])
def test_a_file_that_changes_during_the_job_keeps_it_out_of_the_cache(job, name):
    (job.folder / "samples").mkdir()
    dependencies = Dependencies(dataclasses.replace(job, options={"sample": "samples"}), job.folder / "scratch")
    read = [job.folder / "m.onnx", job.folder / "m.onnx.data"]
    assert dependencies.facts(read, "onnx")
    time.sleep(0.02)  # a file's times come from a clock that ticks every few milliseconds
    (job.folder / name).write_text("changed")
    assert dependencies.facts(read, "onnx") is None


def test_what_the_batch_writes_is_no_change(tmp_path):
    (tmp_path / "net.pt2").write_text("model")
    (tmp_path / "m.yaml").write_text("models: {net: {model: net.pt2, output: net.onnx, depends_on: [., '**/*']}}")
    (job,) = read_manifest(tmp_path / "m.yaml", {"--junit": tmp_path / "out" / "junit.xml"}).jobs
    stored(job, cache := Cache(tmp_path / "cache"))
    with appearing(tmp_path / "net.onnx"), appearing(tmp_path / "out" / "junit.xml"):
        assert cache.holds(job)


def test_a_download_is_known_by_its_checksum_and_not_its_signature(tmp_path):
    job = Job("m", tmp_path, "https://me:one@example.invalid/m.onnx?token=one", "out.onnx", {}, {"model": "a" * 64})
    stored(job, cache := Cache(tmp_path / "cache"))
    assert cache.holds(dataclasses.replace(job, model=job.model.replace("one", "two")))
    assert not cache.holds(dataclasses.replace(job, checksums={"model": "b" * 64}))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their own cache folders")
def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert caching.default_folder() == tmp_path / ".cache" / "model-convert"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert caching.default_folder() == tmp_path / "other" / "model-convert"


@pytest.mark.parametrize("obstacle", ["another model's weights", "a folder"])
def test_a_hit_does_not_replace_what_a_conversion_would_not(job, cache, obstacle):
    shutil.rmtree(out := job.folder / "build")
    if obstacle == "a folder":
        (out / "m.onnx.data").mkdir(parents=True)
    else:
        externalize(saved(job.folder / "new.onnx", seed=1), out / "best.onnx", data="m.onnx.data")
    before = contents(job.folder)
    with pytest.raises(UsageError, match=r"not a plain file|weights of best"):
        cache.restore(job)
    assert contents(job.folder) == before


def converted_and_stored(job, cache):
    with contextlib.chdir(job.folder):
        cache.store(job, convert(job.model, job.output, **job.options).to_dict(), {})


def test_a_hit_is_published_whole_or_not_at_all(tmp_path):
    job, cache = Job("m", tmp_path, "m.onnx", "build/m.onnx", {"report": "pages/m.html"}), Cache(tmp_path / "cache")
    saved(tmp_path / "m.onnx")
    converted_and_stored(job, cache)
    for folder in ("build", "pages"):
        shutil.rmtree(tmp_path / folder)
    changed_keeping_size_and_time(next(cache.folder.glob("*/2")))  # the page
    assert cache.restore(job) is None
    assert sorted(os.listdir(tmp_path)) == ["cache", "m.onnx"]


@posix_only
def test_a_private_model_stays_private_in_the_cache_and_out_of_it(tmp_path):
    job, cache = Job("m", tmp_path, "m.onnx", "build/m.onnx", {"report": "build/m.html"}), Cache(tmp_path / "cache")
    saved(tmp_path / "m.onnx").chmod(0o600)
    converted_and_stored(job, cache)
    shutil.rmtree(tmp_path / "build")
    assert cache.restore(job)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.rglob("*") if file.is_file()] == [0o600] * 8
