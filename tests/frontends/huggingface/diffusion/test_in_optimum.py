"""Optimum's pipelines, on our graphs, give the images that diffusers gives."""

import json
import os
import subprocess

import numpy as np
import pytest
import torch

from benchmarks.harness import Peer, environment
from converter import convert
from tests.frontends.huggingface.diffusion.pipelines import FAMILIES, saved_pipeline

pytestmark = pytest.mark.conformance
# Optimum needs transformers 4, and so an older diffusers.
OPTIMUM = Peer("Optimum", [], ["optimum-onnx==0.1.0", "diffusers==0.35.2"], ["--no-compile"])
CALLS = [
    {"prompt": ["a red cat", "two dogs"], "height": 32, "width": 48, "num_inference_steps": 3, "output_type": "np"},
    {"prompt": "a boat", "height": 56, "width": 24, "num_inference_steps": 2, "output_type": "np"},
]
GENERATE = """
import json, sys, numpy, torch
from optimum.onnxruntime import ORTDiffusionPipeline
pipeline = ORTDiffusionPipeline.from_pretrained("out", export=False)
images = [pipeline(**call, generator=torch.Generator().manual_seed(1)).images for call in json.loads(sys.argv[1])]
numpy.savez("images.npz", *images)
"""


@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_images(family, tmp_path):
    pipeline = saved_pipeline(tmp_path / "saved", family)
    report = convert(tmp_path / "saved", tmp_path / "out", verify=True)
    assert {model.verification.status for model in report.models.values()} == {"passed"}
    command = [environment(OPTIMUM) / "python", "-c", GENERATE, json.dumps(CALLS)]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1", "USE_TF": "0"}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-1000:]
    for call, got in zip(CALLS, np.load(tmp_path / "images.npz").values(), strict=True):
        want = pipeline(**call, generator=torch.Generator().manual_seed(1)).images
        assert want.std() > 0.05
        np.testing.assert_allclose(got, want, atol=1 / 255 / 4)
