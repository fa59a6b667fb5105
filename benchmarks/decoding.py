"""Decodes with the benchmark's Llama as we and Mobius convert it: `python -m benchmarks.decoding`."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from benchmarks.harness import CONVERT, Peer, measure, prepared
from benchmarks.rows.huggingface import LLAMA, MOBIUS, ROWS
from converter.system.ort import onnxruntime

_PROMPT = 32


def decode(path: Path) -> Iterator[tuple[int, float]]:
    """Each token, and the seconds that it took. The first is the prompt's."""
    session = onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
    presents = [y.name for y in session.get_outputs() if y.name.startswith("present")]
    empty = (1, LLAMA["num_key_value_heads"], 0, LLAMA["hidden_size"] // LLAMA["num_attention_heads"])
    cache, ids, length = [np.zeros(empty, np.float32)] * len(presents), np.arange(3, 3 + _PROMPT)[None], _PROMPT
    while True:
        feed = {name.replace("present", "past_key_values"): x for name, x in zip(presents, cache, strict=True)}
        feed |= {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64)}
        feed["position_ids"] = np.arange(length - ids.size, length)[None]
        start = time.perf_counter()
        logits, *cache = session.run(["logits", *presents], {x.name: feed[x.name] for x in session.get_inputs()})
        ids, length = logits[:, -1:].argmax(-1), length + 1
        yield ids.item(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32)
    count, folder = parser.parse_args().tokens, prepared(ROWS[0])
    ours = Peer("convert", [CONVERT, "llama", "-o", "out/model.onnx", "--opset", "23", "--no-verify"])
    print("| program | Attention nodes | ms a token | first tokens |\n| --- | ---: | ---: | --- |")
    for side in (ours, MOBIUS):
        measure(side, folder)
        path = folder / "out" / "model.onnx"
        attentions = sum("Attention" in node.op_type for node in onnx.load(path, load_external_data=False).graph.node)
        tokens, seconds = zip(*(step for _, step in zip(range(count + 1), decode(path), strict=False)), strict=True)
        print(
            f"| {side.name} | {attentions} | {statistics.median(seconds[1:]) * 1000:.1f} | {tokens[:6]} |", flush=True
        )


if __name__ == "__main__":
    main()
