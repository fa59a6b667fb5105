"""What 4 bits cost a pretrained language model, with us and with onnxruntime's quantizer.

`python -m benchmarks.perplexity [MODEL]`. The text is the Python language reference, as `pydoc` ships it, and Python's
licence. Calibration gets every other topic of the reference; perplexity is measured on the rest and on the licence.
"""

from __future__ import annotations

import argparse
import logging
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
import onnx

from converter import convert
from converter.system.ort import onnxruntime

_WINDOW = 256
_CALIBRATION_WINDOWS, _REFERENCE_WINDOWS, _LICENCE_WINDOWS = 32, 12, 4


class Result(NamedTuple):
    megabytes: float
    perplexity: float


def texts(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows of tokens for calibration and for the test. Topics repeat paragraphs, and each is used only once."""
    from transformers import AutoTokenizer

    tokenizer, seen = AutoTokenizer.from_pretrained(name), set()
    halves: tuple[list[str], list[str]] = [], []
    for index, topic in enumerate(sorted(topics)):
        for paragraph in (" ".join(part.split()) for part in topics[topic].split("\n\n")):
            if paragraph not in seen and paragraph.endswith("."):
                seen.add(paragraph)
                halves[index % 2].append(paragraph)
    licence = " ".join(Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text("utf-8").split())

    def windows(text: str, count: int) -> np.ndarray:
        ids = np.array(tokenizer(text, verbose=False)["input_ids"])
        rows = ids[: len(ids) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
        return np.take(rows, np.linspace(0, len(rows) - 1, count).astype(int), axis=0)

    test = [windows("\n".join(halves[1]), _REFERENCE_WINDOWS), windows(licence, _LICENCE_WINDOWS)]
    return windows("\n".join(halves[0]), _CALIBRATION_WINDOWS), np.concatenate(test)


def prompts(path: Path, rows: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    """The decoder's inputs for each row of tokens."""
    inputs = onnx.load(path, load_external_data=False).graph.input
    sizes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in inputs}
    empty = {name: np.zeros((1, *dims[1:]), np.float32) for name, dims in sizes.items() if name.startswith("past")}
    for ids in rows[:, None]:
        positions = np.arange(ids.size)[None]
        yield empty | {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}


def evaluate(path: Path, rows: np.ndarray) -> Result:
    """In a session with default settings, as users run it."""
    session, losses = onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"]), []
    for inputs in prompts(path, rows):
        logits, following = session.run(["logits"], inputs)[0][0, :-1], inputs["input_ids"][0, 1:]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), following])
    size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    return Result(size / 1e6, float(np.exp(np.mean(losses, dtype=np.float64))))


def quantize_with_onnxruntime(source: Path, path: Path, **settings: Any) -> None:
    onnxruntime()
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer, logger

    logger.setLevel(logging.ERROR)
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **settings)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)


def compare(name: str, folder: Path) -> Mapping[str, Result]:
    calibration, test = texts(name)
    source = folder / "float32.onnx"
    convert(f"hf:{name}", source, verify=False)
    (folder / "typical").mkdir()
    for index, inputs in enumerate(prompts(source, calibration)):
        np.savez(folder / "typical" / f"{index}.npz", allow_pickle=False, **inputs)
    convert(source, folder / "int4.onnx", quantize="int4", verify=False)
    convert(source, folder / "calibrated.onnx", quantize="int4", calibration=folder / "typical", verify=False)
    quantize_with_onnxruntime(source, folder / "onnxruntime.onnx")
    return {x: evaluate(folder / f"{x}.onnx", test) for x in ("float32", "onnxruntime", "int4", "calibrated")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    with tempfile.TemporaryDirectory() as folder:
        results = compare(parser.parse_args().model, Path(folder))
    print("| weights | MB | perplexity | rise |\n| --- | ---: | ---: | ---: |")
    for name, (megabytes, perplexity) in results.items():
        print(f"| {name} | {megabytes:.1f} | {perplexity:.2f} | {perplexity / results['float32'].perplexity - 1:.1%} |")


if __name__ == "__main__":
    main()
