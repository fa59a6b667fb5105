"""A run changes only its own files, all in one step, and shows them to nobody new."""

import itertools
import json
import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from converter import SetupError, UsageError, convert, verify, weights
from converter.formats.cir import write_cir
from converter.options import SourceOptions
from converter.pipeline.read import read_program
from converter.system.locks import scratch_folder
from converter.system.source import Source
from tests.faults import at_step
from tests.models import contents, images, saved
from tests.support import command, posix_only, run_onnx

EVIDENCE = {"report": "pages/page.html", "save_expect": "runs.npz"}


@pytest.fixture(autouse=True)
def two_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("old.onnx", seed=0)
    saved("new.onnx", seed=1)
    before = os.umask(0o022)
    yield
    os.umask(before)


def answers(path):
    return run_onnx(path, images())[0].tolist()


def modes(*names):
    return {stat.S_IMODE(os.stat(name).st_mode) for name in names}


def refused(message, work):
    before = contents(Path())
    with pytest.raises(UsageError, match=message):
        work()
    assert contents(Path()) == before


def test_another_models_data_file_is_not_replaced():
    convert("old.onnx", "out/a.onnx", data="w/all.bin", verify=False)
    refused("weights of a.onnx", lambda: convert("new.onnx", "out/b.onnx", data="w/all.bin", verify=False))
    refused("weights of a.onnx", lambda: weights.externalize("new.onnx", "out/b.onnx", data="w/all.bin"))
    convert("new.onnx", "out/a.onnx", data="w/all.bin", verify=False)


def test_a_renamed_model_keeps_its_weights_but_a_deleted_one_does_not():
    convert("old.onnx", "m.onnx", verify=False)
    os.rename("m.onnx", "best.onnx")
    refused("weights of best.onnx", lambda: convert("new.onnx", "m.onnx", verify=False))
    convert("old.onnx", "m.onnx", verify=False)  # the same bytes change nothing
    os.remove("best.onnx")
    os.remove("m.onnx")
    convert("new.onnx", "m.onnx", verify=False)


def test_a_file_that_is_no_data_file_is_not_replaced():
    Path("notes.bin").write_text("mine")
    refused("not a data file of m.onnx", lambda: convert("old.onnx", "m.onnx", data="notes.bin", verify=False))
    refused("not a data file of old.onnx", lambda: weights.externalize("old.onnx", data="notes.bin"))


@pytest.mark.parametrize(("edited", "other"), [("variant.onnx", "base.onnx"), ("base.onnx", "variant.onnx")])
def test_editing_one_of_two_models_that_share_weights_leaves_the_other(edited, other):
    weights.externalize("old.onnx", "base.onnx")
    weights.replace_weight("base.onnx", "w1", 2 * weights.read_weight("base.onnx", "w1"), "variant.onnx")
    want, new = answers(other), 2 * weights.read_weight(edited, "w2")
    weights.replace_weight(edited, "w2", new)
    weights.externalize(edited, update=True)
    assert answers(other) == want
    np.testing.assert_array_equal(weights.read_weight(edited, "w2"), new)


def test_editing_through_a_link_leaves_what_it_points_to():
    weights.externalize("old.onnx", "v1.onnx")
    os.symlink("v1.onnx", "latest.onnx")
    weights.replace_weight("latest.onnx", "w2", 2 * weights.read_weight("latest.onnx", "w2"))
    assert answers("v1.onnx") == answers("old.onnx") != answers("latest.onnx")
    os.link("v1.onnx.data", "backup")
    refused("is a link", lambda: weights.externalize("v1.onnx", tensors=["b1"], append=True))


def with_side_files(**files):
    program = read_program(Source("old.onnx"), SourceOptions())
    program.side_files = {"config.json": b"{}"} | {f"{name}.txt": text for name, text in files.items()}
    with open("hub.cir", "wb") as file:
        write_cir(program, file, lambda *_: None)
    return lambda: convert("hub.cir", "app/", verify=False)


@pytest.mark.parametrize("name", ["config.json", "vocab.txt"])
def test_a_foreign_side_file_is_not_replaced(name):
    os.mkdir("app")
    Path("app", name).write_text('{"database": "orders"}')
    refused(f"{name} would be replaced", with_side_files(vocab=b"a"))


def test_only_the_side_files_that_we_wrote_are_replaced():
    with_side_files(vocab=b"a")()
    with_side_files(vocab=b"b")()
    assert Path("app/vocab.txt").read_text() == "b"
    Path("app/merges.txt").write_text("mine")
    refused("merges.txt would be replaced", with_side_files(vocab=b"b", merges=b"c"))


def test_the_side_files_of_the_last_release_are_replaced():
    os.mkdir("app")
    hints = {"dtype": "fp32", "use_external_data_format": True}
    Path("app/config.json").write_text(json.dumps({"transformers.js_config": hints}))
    Path("app/vocab.txt").write_text("a")
    with_side_files(vocab=b"b")()
    assert Path("app/vocab.txt").read_text() == "b"


def test_a_stored_models_config_follows_where_the_weights_go():
    with_side_files(vocab=b"a")
    convert("hub.cir", "app/", inline_weights=True, verify=False)
    config = json.loads(Path("app/config.json").read_text())
    assert config["transformers.js_config"] == {"use_external_data_format": False}


def test_no_output_replaces_an_input_or_lies_under_a_file():
    os.mkdir("samples")
    np.savez("samples/x.npz", x=images())
    np.save("x.npy", images())
    refused("overwrite", lambda: convert("old.onnx", "m.onnx", sample="samples", save_expect="samples/x.npz"))
    refused("overwrite", lambda: verify("old.onnx", "old.onnx", sample="samples/x.npz", save_expect="samples/x.npz"))
    refused("is a file", lambda: convert("old.onnx", "m.onnx", report="x.npy/page.html"))
    refused("a file and a folder", lambda: convert("old.onnx", "m.onnx", report="m.onnx/page.html"))
    assert "overwrite" in command("run", "old.onnx", "--input", "x=x.npy", "--save", "x.npy", status=2).stderr


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize(("raised", "seen"), [(PermissionError, SetupError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_failure_or_ctrl_c_at_any_step_changes_none_of_the_files(monkeypatch, fresh, raised, seen):
    def fail():
        raise raised

    if not fresh:
        convert("old.onnx", "out/m.onnx", **EVIDENCE)
    before = contents(Path())
    for step in range(8 if fresh else 12):  # four files are synced, moved away if they exist, and moved in
        with monkeypatch.context() as patch, pytest.raises(seen):
            for name, stand_in in at_step(step, fail).items():
                patch.setattr(os, name, stand_in if name != "unlink" else os.unlink)
            convert("new.onnx", "out/m.onnx", **EVIDENCE)
        assert contents(Path()) == before


def test_ctrl_c_just_after_a_rename_loses_nothing(monkeypatch):
    convert("old.onnx", "m.onnx", verify=False)
    before, replace = contents(Path()), os.replace
    for step in range(4):

        def interrupted(origin, target, step=step, count=itertools.count()):  # noqa: B008
            replace(origin, target)
            if next(count) == step:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", interrupted)
            convert("new.onnx", "m.onnx", verify=False)
        assert contents(Path()) == before


def test_ctrl_c_ends_the_command_and_leaves_nothing():
    patch = "import signal, onnx\nonnx.checker.check_model = lambda *_, **__: signal.raise_signal(signal.SIGINT)\n"
    Path("interrupt.py").write_text(patch + "signal.signal(signal.SIGINT, signal.default_int_handler)")
    before = contents(Path())
    command("old.onnx", "-o", "out/m.onnx", "--plugin", "interrupt.py", status=130)
    assert contents(Path()) == before


@posix_only
def test_files_are_no_more_readable_than_their_source():
    convert("old.onnx", "open.onnx", verify=False)
    assert modes("open.onnx", "open.onnx.data") == {0o644}
    os.chmod("old.onnx", 0o640)
    convert("old.onnx", "m.onnx", **EVIDENCE)
    weights.inline("m.onnx", "one.onnx")
    assert modes("m.onnx", "m.onnx.data", "one.onnx", *EVIDENCE.values()) == {0o640}


@posix_only
def test_files_are_no_more_readable_than_those_that_they_replace():
    os.chmod(shutil.copy("old.onnx", "m.onnx"), 0o600)
    convert("new.onnx", "m.onnx", verify=False)
    os.chmod("old.onnx", 0o600)
    weights.externalize("old.onnx")
    assert modes("m.onnx", "m.onnx.data", "old.onnx", "old.onnx.data") == {0o600}


@pytest.mark.parametrize(("platform", "mode"), [("linux", 0o700), ("win32", 0o755)])
@posix_only
def test_the_staging_folder_is_private_unless_its_files_would_inherit_that(monkeypatch, platform, mode):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        with scratch_folder(Path()) as folder:
            found = modes(folder)
    assert found == {mode}
