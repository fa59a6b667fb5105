"""Prints docs/huggingface-models.md from the table that `architectures.py --tsv FILE` wrote."""

import csv
import re
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

_TOO_LARGE = "It needs more time or memory than the suite allows"
# A pattern in the error, and the cause that it shows. The first that matches wins.
_CAUSES = {
    r"has no cache|leaves its cache empty|cache of a kind|changes '|keeps ": "It has no cache, or one of its own kind",
    r"in place of tokens": "It does not take images or sounds in place of tokens",
    r"way of its own": "It generates, or numbers its tokens, in a way of its own",
    r"depends on a tensor's value|hands NumPy": "Its Python code branches or loops on a tensor's values",
    r"cannot be dynamic|but only for|graph fixes": "It converts only for some of the sizes that its preprocessor gives",
    r"no preprocessor|no graph takes|no graph gives|one call of|another task": "It has other inputs or outputs",
    r"VerificationError": "It fails verification",
    r"crashed": _TOO_LARGE,
    r"cannot be traced|cannot build": "Its code raises an error when it is traced",
    "": "Other causes",
}


def _cause(row: dict[str, str]) -> str:
    if re.search(r"out of memory|Failed to allocate", row["cause"]):
        return _TOO_LARGE
    if row["verdict"] != "failed":
        return "It converts, and gives [other answers](huggingface.md#verification)"
    return next(cause for pattern, cause in _CAUSES.items() if re.search(pattern, row["cause"]))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def main(table: Path) -> None:
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row["verdict"] != "skipped"]
    right = Counter(row["task"] for row in rows if row["verdict"] == "right")
    print("# Which Hugging Face models convert\n")
    print(
        _wrapped(
            f"Of {len(rows)} tiny seeded models, each of one type and task, {right.total()} convert and give PyTorch's "
            "answers at two sets of sizes. Types whose tiny form does not run in transformers itself are not counted. "
            "`scripts/architectures_page.py` generates this page from the verdicts of `architectures.py`."
        )
    )
    print("\n| task | right | of |\n| --- | --- | --- |")
    for task, count in Counter(row["task"] for row in rows).items():
        print(f"| {task} | {right[task]} | {count} |")
    short: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row["verdict"] != "right":
            short[_cause(row)][row["task"]].append(f"`{row['type']}`")
    for cause, tasks in short.items():
        print(f"\n## {cause}\n")
        for task, kinds in tasks.items():
            print(_wrapped(f"- {task}: {', '.join(kinds)}").replace("\n", "\n  "))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
