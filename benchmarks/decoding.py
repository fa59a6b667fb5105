"""Tokens a second of the benchmark's Llama with `--target onnxruntime`, and from onnxruntime-genai's builder.

`python -m benchmarks.decoding`. Both run in one loop, in turns, with past and present bound to one buffer.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CONVERT, Peer, measure, prepared
from benchmarks.rows.huggingface import BUILDERS, LLAMA, ROWS, write_llama
from converter.system.ort import onnxruntime

_CONTEXTS = (128, 2048)
_FLAGS = {"fp32": [], "int4": ["--quantize", "int4"]}


def open_session(path: Path, threads: int) -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the other side's turn
    return onnxruntime().InferenceSession(path, options, providers=["CPUExecutionProvider"])


def step_at(session: Any, context: int) -> Callable[[], np.ndarray]:
    """A function that gives the logits of the last of `context` tokens. The others are a seeded cache."""
    binding, random = session.io_binding(), np.random.default_rng(0)
    shape = (1, LLAMA["num_key_value_heads"], max(_CONTEXTS), LLAMA["hidden_size"] // LLAMA["num_attention_heads"])
    arrays = {"input_ids": [[3]], "attention_mask": [[1] * context], "position_ids": [[context - 1]]}
    values = {}
    for name in sorted(x.name for x in session.get_inputs()):
        array = np.array(arrays[name], np.int64) if name in arrays else random.standard_normal(shape, np.float32)
        values[name] = onnxruntime().OrtValue.ortvalue_from_numpy(array)
    binding.bind_output("logits")
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        if name not in arrays:
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def step(bound: object = values) -> np.ndarray:  # the binding does not keep its arrays alive
        session.run_with_iobinding(binding)
        return np.ravel(binding.get_outputs()[0].numpy())

    return step


def compare(paths: list[Path], rounds: int, tokens: int, threads: int) -> Iterator[str]:
    """Where a session's weights land in memory changes its speed by up to a fifth, so each round opens new ones."""
    clock = time.process_time if threads == 1 else time.perf_counter
    seconds: dict[tuple[Path, int], list[float]] = defaultdict(list)
    logits = {}
    for number in range(rounds):
        sessions = {path: open_session(path, threads) for path in (paths[::-1] if number % 2 else paths)}
        steps = {(path, context): step_at(sessions[path], context) for context in _CONTEXTS for path in sessions}
        for key in list(steps) * tokens:
            start = clock()
            logits[key] = steps[key]().copy()
            seconds[key].append(clock() - start)
        del sessions, steps
    for context in _CONTEXTS:
        ours, theirs = (1 / statistics.median(seconds[path, context]) for path in paths)
        similarity = np.corrcoef([logits[path, context] for path in paths])[0, 1]
        yield f"{context} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.3f} | {similarity:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=16, help="how many steps are timed in each round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--layers", type=int, help="a Llama of the same width with this many layers")
    parser.add_argument("--threads", type=int, default=1, help="with 1, CPU time is measured; 0 is all cores")
    arguments, row = parser.parse_args(), ROWS[0]
    if arguments.layers:
        write = functools.partial(write_llama, num_hidden_layers=arguments.layers)
        row = dataclasses.replace(row, name=f"Llama, {arguments.layers} layers", prepare=write)
    folder = prepared(row)
    print("| weights | context | our tokens a second | the builder's | ratio | correlation of the logits |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for precision, flags in _FLAGS.items():
        command = [CONVERT, "llama", "-o", "out/model.onnx", "--target", "onnxruntime", "--no-verify", *flags]
        with tempfile.TemporaryDirectory(dir=folder) as kept:
            paths: list[Path] = []
            for side in (Peer("convert", command), BUILDERS[precision]):
                measure(side, folder)
                paths.append((folder / "out").rename(Path(kept, str(len(paths)))) / "model.onnx")
            for line in compare(paths, arguments.rounds, arguments.tokens, arguments.threads):
                print(f"| {precision} | {line} |", flush=True)


if __name__ == "__main__":
    main()
