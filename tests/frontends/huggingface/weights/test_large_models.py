"""Models that do not fit in memory."""

import subprocess
import sys

import pytest
import transformers

from benchmarks import harness
from benchmarks.rows.huggingface import LLAMA_7B, write_large_llama
from converter import verify
from converter.errors import VerificationError
from converter.verification import in_parts
from converter_frontends.huggingface.weights import on_demand
from tests.frontends.huggingface.tiny import converted
from tests.frontends.huggingface.weights.comparing import llama
from tests.support import CONVERT


def test_verifying_a_layer_at_a_time_passes_and_fails(tmp_path, monkeypatch):
    llama(tmp_path, tie_word_embeddings=True)
    monkeypatch.setenv("CONVERT_MEMORY_MIB", "0")
    monkeypatch.setattr(in_parts, "_PART_BYTES", 80_000)
    monkeypatch.setattr(on_demand, "_ALWAYS_LOADED_BYTES", 0)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", None)
    assert converted(tmp_path).verification.status == "passed"
    with (tmp_path / "out/onnx/model.onnx_data").open("r+b") as data:
        data.seek(-4096, 2)
        data.write(bytes(4096))
    with pytest.raises(VerificationError):
        verify(tmp_path, tmp_path / "out/onnx/model.onnx")


@pytest.mark.conformance
@pytest.mark.skipif(sys.platform != "linux", reason="the unit of peak memory differs")
def test_a_model_larger_than_the_memory_that_is_used(tmp_path, monkeypatch):
    write_large_llama(
        tmp_path,
        LLAMA_7B | {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 16, "vocab_size": 16000},
    )
    monkeypatch.setenv("CONVERT_MEMORY_MIB", "2000")
    command = [sys.executable, "-S", "-c", harness._MEASURE, CONVERT, "llama", "-o", "out/", "--verify"]
    peak = 1024 * int(subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout)
    print(f"peak memory: {peak >> 20} MiB")
    assert peak < 0.75 * (tmp_path / "out/onnx/model.onnx_data").stat().st_size
