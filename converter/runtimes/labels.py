"""Reads label files, and picks the best classes from each row of scores."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.system.source import read_text

_INDEXED = re.compile(r'"?(\d+)"?\s*[,;:\t]\s*(.*)')
_SYNSET = re.compile(r"n\d{8}\s+")


class Ranked(TypedDict):
    index: int
    label: str | None
    score: float | None


def read_labels(path: Path) -> list[str]:
    """Read one label per line, `index,text` lines, ImageNet synsets, or JSON (a list, a mapping or an `id2label`)."""
    if not path.is_file():
        raise UsageError(f"the label file {path} does not exist", "check the path")
    text = read_text(path).strip()
    if path.suffix.lower() == ".json" or re.match(r'\{|\[\s*["\[]', text):
        return _from_json(path, text)
    lines = [line.strip(" \t,;") for line in text.split("\n") if line.strip(" \t,;")]
    rows = [_INDEXED.fullmatch(line) for line in lines]
    has_header = bool(lines) and not rows[0] and bool(re.search("[,;\t]", lines[0]))
    if any(rows) and all(rows[has_header:]):
        return _in_order(path, [(row[1], _unquoted(row[2])) for row in rows if row])
    return [_SYNSET.sub("", line, count=1) if _SYNSET.match(line) else line for line in lines]


def _unquoted(text: str) -> str:
    return next(csv.reader([text]))[0] if text.startswith('"') else text


def _from_json(path: Path, text: str) -> list[str]:
    try:
        found = json.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}", "fix it, or write one label per line") from error
    found = found.get("id2label", found) if isinstance(found, dict) else found
    if not isinstance(found, dict | list):
        raise UsageError(f"{path} holds no labels", "write a list, or a mapping from index to label")
    pairs = found.items() if isinstance(found, dict) else enumerate(found)
    return _in_order(path, [(str(index), str(x[-1] if isinstance(x, list) and x else x)) for index, x in pairs])


def _in_order(path: Path, pairs: Sequence[tuple[str, str]]) -> list[str]:
    labels = {int(index): label for index, label in pairs if index.isdecimal()}
    if (missing := next((index for index in range(len(pairs)) if index not in labels), None)) is not None:
        raise UsageError(f"{path} has no label for the index {missing}", "number the labels from 0, each once")
    return [labels[index] for index in range(len(pairs))]


def top_classes(scores: NDArray[Any], count: int, labels: Sequence[str] | None, softmax: bool) -> list[list[Ranked]]:
    """The best classes of each row of the batch, best first. In a tie the lower index wins, and NaN comes last."""
    if not isinstance(scores, np.ndarray) or scores.dtype.kind not in "fiu" or not scores.size:
        raise UsageError("the output holds no scores to rank", "choose another with --output")
    rows = scores.astype(np.float64).reshape(len(scores) if scores.ndim > 1 else 1, -1)
    if labels is not None and len(labels) != rows.shape[1]:
        raise UsageError(
            f"there are {len(labels)} labels, and the output has {rows.shape[1]} scores in a row",
            "use the model's own labels (some have a background class first), or choose another --output",
        )
    if softmax:
        rows = np.exp(rows - rows.max(1, keepdims=True))
        rows /= rows.sum(1, keepdims=True)
    return [
        [
            Ranked(
                index=index,
                label=labels[index] if labels else None,
                score=row[index] if np.isfinite(row[index]) else None,
            )
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row in rows
    ]
