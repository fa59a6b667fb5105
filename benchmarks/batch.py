"""A batch of saved models, built once and then run again unchanged: `python -m benchmarks.batch`."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.harness import CONVERT

_WIDTH = 256


def save_model(path: Path, seed: int) -> None:
    """One dense layer of 256 KiB. A small model is the hard case, since its first run is short."""
    weight = np.random.default_rng(seed).standard_normal((_WIDTH, _WIDTH), np.float32)
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, _WIDTH]) for name in "xy")
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = onnx.helper.make_graph(nodes, "dense", [x], [y], [onnx.numpy_helper.from_array(weight, "w")])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), path)


def run_batch(folder: Path, expected: str) -> tuple[float, float]:
    """The seconds on the clock, and the CPU seconds of the command and its jobs."""
    before, start = os.times(), time.perf_counter()
    command = [CONVERT, "batch", "models.yaml", "--cache", "cache"]
    totals = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()
    seconds, after = time.perf_counter() - start, os.times()
    if totals != expected:
        raise SystemExit(f"expected {expected}, but got {totals}")
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=50)
    count = parser.parse_args().models
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index in range(count):
            save_model(folder / f"{index}.onnx", index)
        models = {f"m{index}": {"model": f"{index}.onnx"} for index in range(count)}
        (folder / "models.yaml").write_text(json.dumps({"models": models}))
        first = run_batch(folder, f"{count} built")
        repeats = [run_batch(folder, f"{count} cached") for _ in range(5)]
    print("| seconds | first run | unchanged | ratio |\n| --- | ---: | ---: | ---: |")
    for clock, built, cached in zip(("wall", "CPU"), first, zip(*repeats, strict=True), strict=True):
        median = statistics.median(cached)
        print(f"| {clock} | {built:.1f} | {median:.2f} | 1/{built / median:.0f} |")


if __name__ == "__main__":
    main()
