"""Adapters and quantized checkpoints that their own libraries wrote, against what those libraries compute."""

import functools
import os
import subprocess

import numpy as np
import pytest

from benchmarks.harness import Peer, environment
from converter import convert
from examples.generate import open_model, run
from tests.frontends.huggingface.weights import made_by_libraries
from tests.frontends.huggingface.weights.comparing import first_output
from tests.support import assert_close

pytestmark = pytest.mark.conformance
REQUIREMENTS = """peft==0.22.0 accelerate==1.16.0 compressed-tensors==0.21.0 loguru==0.8.0 auto-gptq==0.7.1
    autoawq==0.2.9 bitsandbytes==0.51.0"""
LIBRARIES = Peer("quantizers", [], REQUIREMENTS.split(), ["--no-deps", "--no-compile"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    command = [environment(LIBRARIES) / "python", made_by_libraries.__file__, folder]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""})
    return folder


@pytest.mark.parametrize("case", made_by_libraries.CASES)
def test_the_same_logits_as_the_library(case, made):
    folder, failure = made / case, made / f"{case}.failed"
    assert not failure.exists(), failure.read_text()
    source, adapter = (folder / "base", str(folder)) if (folder / "adapter_config.json").exists() else (folder, None)
    converted = functools.partial(convert, source, f"{folder}/out/", adapter=adapter, verify=True)
    if "convolutions" in case:
        converted(input_shapes={"pixel_values": ("batch", 3, 16, 16)})
        got = run(open_model(folder / "out", "model"), {"pixel_values": made_by_libraries.IMAGE.numpy()})["logits"]
    else:
        converted()
        got = first_output(folder)
    assert_close(got, np.load(folder / "logits.npy"), 2e-4)
