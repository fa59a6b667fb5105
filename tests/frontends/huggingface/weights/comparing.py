"""A tiny Llama whose matrices are large enough to quantize, and checks of what a checkpoint converts to."""

import onnxruntime
import torch

from tests.frontends.huggingface.tiny import IDS, LLAMA, saved
from tests.support import assert_close, operators

WIDE = LLAMA | {"hidden_size": 64, "intermediate_size": 128}


def llama(folder, **settings):
    return saved(folder, "LlamaForCausalLM", **WIDE | settings)


def first_output(folder):
    """Of the converted model in `folder/out`, for the unpadded prompt `IDS`."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # by default it rounds to int8
    session = onnxruntime.InferenceSession(folder / "out/onnx/model.onnx", options)
    positions = torch.arange(IDS.shape[1]).expand(IDS.shape).numpy()
    inputs = {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "position_ids": positions, "token_type_ids": IDS * 0}
    for port in session.get_inputs():
        if port.name.startswith("past"):
            inputs[port.name] = torch.zeros(len(IDS), port.shape[1], 0, port.shape[3]).numpy()
    return session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()})[0]


def assert_same_logits(folder, model):
    with torch.no_grad():
        assert_close(first_output(folder), model(torch.as_tensor(IDS)).logits.numpy(), 2e-4)


def fused_operators(folder):
    """The operators that onnxruntime runs, after its own optimisations."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "out/onnx/fused.onnx")
    onnxruntime.InferenceSession(folder / "out/onnx/model.onnx", options)
    return operators(folder / "out/onnx/fused.onnx")
