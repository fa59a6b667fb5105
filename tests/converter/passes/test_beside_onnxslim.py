import subprocess

import numpy as np
import pytest

from benchmarks.harness import Peer, environment
from converter import convert
from tests.support import assert_close, operators, run_onnx

ONNXSLIM = Peer("onnxslim", ["onnxslim"], ["onnxslim==0.1.98"])


@pytest.mark.conformance
def test_minilm_keeps_its_answers_in_no_more_nodes(tmp_path):
    from huggingface_hub import hf_hub_download

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ours, theirs = tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    convert(source, ours, verify=False)
    subprocess.run([environment(ONNXSLIM) / "onnxslim", source, theirs], check=True, capture_output=True)
    assert len(operators(ours)) <= len(operators(theirs))

    rng = np.random.default_rng(0)
    for shape in [(1, 1), (3, 17)]:
        mask = (np.arange(shape[1]) <= rng.integers(shape[1], size=(shape[0], 1))).astype(np.int64)
        feed = {"input_ids": rng.integers(30_000, size=shape), "attention_mask": mask, "token_type_ids": 1 - mask}
        assert_close(run_onnx(ours, feed)[0], run_onnx(source, feed)[0])
