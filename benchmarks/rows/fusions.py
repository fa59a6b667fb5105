"""BERT-base with `--target onnxruntime`, beside PyTorch's exports after onnxruntime's transformer optimizer."""

from __future__ import annotations

import dataclasses

from benchmarks.harness import Peer, Row
from benchmarks.rows.pytorch import BERT, BERT_INPUTS, FROM_SOURCE, preparing

OPTIMIZE = """
from onnxruntime.transformers.optimizer import optimize_model
optimize_model('out/model.onnx', 'bert', num_heads=12, hidden_size=768).save_model_to_file('out/model.onnx')
"""


def optimized(exporter: Peer) -> Peer:
    *python, code = exporter.command
    return dataclasses.replace(exporter, name=f"{exporter.name}, optimized", command=[*python, code + OPTIMIZE])


ROWS = [
    Row(
        "BERT-base, --target onnxruntime",
        preparing(BERT),
        ["model.py:build", *BERT_INPUTS, "--target", "onnxruntime"],
        [optimized(exporter) for exporter in FROM_SOURCE],
        runs_outputs=True,
    )
]
