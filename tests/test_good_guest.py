"""The library in someone else's process: other threads, a project's own modules, and shared state."""

import logging
import os
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from converter import UnsupportedModelError, convert
from converter.system.guest import library_call, running_user_code
from tests.models import saved
from tests.support import ROOT, assert_close, run_onnx

ONES = np.ones((1, 4), np.float32)
GAIN = 'input: "x"\ninput_shape { dim: 1 dim: 4 }\nlayer { name: "g" type: "Gain" bottom: "x" top: "y" }\n'
RULE = "from converter import rules_for\nrules_for('caffe')('Gain')(lambda b, layer, x: b.Mul(x, {}))\n"
NET = "import torch\n{}\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        {}\n        return x * K\n"
UNTIDY = """
import io, logging, os, random, sys, warnings, numpy, torch
os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ["GAIN"] = "2"
sys.path.append("elsewhere")
sys.stderr = io.StringIO()
logging.basicConfig(level=logging.DEBUG, force=True)
warnings.simplefilter("ignore", FutureWarning)
random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def gain_of(model):
    return run_onnx(str(model), ONES)[0].mean()


def process_state():
    import torch

    return (
        (os.getcwd(), dict(os.environ), list(sys.path), sys.stdout, sys.stderr, list(warnings.filters)),
        (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    )


@pytest.mark.parametrize("kind", ["model", "plugin"])
def test_untidy_code_moves_no_path_and_leaves_the_process_as_it_was(kind):
    write("net.prototxt", GAIN)
    write("project/out.onnx", "another model")
    write("project/net.py", NET.format(UNTIDY, "K = float(os.environ['GAIN'])"))
    write("project/plugin.py", UNTIDY + RULE.format("float(os.environ['GAIN'])"))
    np.savez("sample.npz", x=ONES)
    process_state()
    before = process_state()
    if kind == "model":
        report = convert("project/net.py:Net", "out.onnx", sample="sample.npz", report="page.html", verify=True)
    else:
        report = convert("net.prototxt", "out.onnx", plugins="project/plugin.py", report="page.html")
    assert process_state() == before
    assert (report.files, gain_of("out.onnx"), Path("page.html").exists()) == (["out.onnx"], 2, True)
    assert Path("project/out.onnx").read_text() == "another model"


def test_each_thread_sees_only_its_own_plugins():
    write("net.prototxt", GAIN)
    for gain in (2, 3):
        write(f"gain{gain}.py", RULE.format(f"{gain}.0") + "import time\ntime.sleep(0.05)\n")

    def one(index):
        gain = (2, 3, None)[index % 3]
        try:
            convert("net.prototxt", f"{index}.onnx", plugins=gain and f"gain{gain}.py", verify=False)
        except UnsupportedModelError:
            return None
        return gain_of(f"{index}.onnx")

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(one, range(9))) == [2, 3, None] * 3


def test_calls_overlap_but_user_code_runs_alone():
    both_inside, running = threading.Barrier(2, timeout=60), []

    def call(_):
        with library_call():
            both_inside.wait()
            with running_user_code(), library_call(), running_user_code():  # as if the code called the library
                running.append(1)
                threading.Event().wait(0.02)
                return running.pop() + len(running)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, range(2))) == [1, 1]


@pytest.mark.parametrize(
    ("files", "at_top", "in_forward", "model"),
    [
        (["converter.py"], "from converter import K", "", "net.py:Net"),
        (["frontends/__init__.py", "frontends/mel.py"], "from frontends.mel import K", "", "net:Net"),
        (["frontends/mel.py"], "", "from frontends.mel import K", "net.py:Net"),
        (["frontends/__init__.py", "frontends/common.py"], "from .common import K", "", "frontends/net.py:Net"),
        ([], "K = 3", "", "converter.py:Net"),
    ],
)
def test_a_project_may_have_modules_named_like_our_packages(files, at_top, in_forward, model, monkeypatch):
    # pytest puts the checkout on the path, and with it the folder `frontends`, which an install does not have.
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(ROOT)])
    for file in files:
        write(file, "K = 3")
    write(model.partition(":")[0].removesuffix(".py") + ".py", NET.format(at_top, in_forward))
    ours = sys.modules["converter"]
    convert(model, "out.onnx", input_shapes={"x": (1, 4)}, verify=True)
    assert (gain_of("out.onnx"), sys.modules["converter"], "frontends.mel" in sys.modules) == (3, ours, False)


def test_the_calling_script_may_have_its_own_frontends_package():
    write("frontends/__init__.py", "")
    write("frontends/mel.py", "K = 3")
    write("script.py", "import frontends.mel, converter\nconverter.convert('m.onnx', 'out.onnx', verify=False)")
    saved("m.onnx")
    subprocess.run([sys.executable, "script.py"], check=True)
    assert Path("out.onnx").exists()


def test_two_threads_convert_modules_and_leave_them_and_the_process_as_they_were():
    import torch

    class Net(torch.nn.Sequential):
        def forward(self, x):
            threading.Event().wait(0.05)  # so that the calls overlap
            return super().forward(x)

    def state(net):
        tensors = {name: (x.tolist(), x.requires_grad) for name, x in net.state_dict(keep_vars=True).items()}
        return tensors, [(type(x), x.training, len(x._forward_hooks), sorted(vars(x))) for x in net.modules()]

    def one(index):
        convert(nets[index], f"{index}.onnx", sample=(torch.ones(2, 4),), input_shapes={"x": ("batch", 4)})

    nets = [Net(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()).eval() for _ in range(3)]
    one(0)  # importing a framework may set variables
    before = process_state(), torch.is_grad_enabled(), list(map(state, nets))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one, (1, 2)))
    assert (process_state(), torch.is_grad_enabled(), list(map(state, nets))) == before
    for index, net in enumerate(nets):
        assert_close(run_onnx(f"{index}.onnx", ONES)[0], net(torch.ones(1, 4)).detach().numpy())


def test_a_model_proto_is_left_as_it_was():
    proto = onnx.load(saved("m.onnx"))
    before = proto.SerializeToString()
    convert(proto, "out.onnx", opset=17, rename={"x": "image"}, precision="fp16")
    assert proto.SerializeToString() == before
