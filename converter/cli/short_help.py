"""`convert --help`, which fits one screen. `--help-all` explains every option."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from converter.options import OPTIONS

_WIDTH = 80
_COMMON_CASE = """\
Usage: convert MODEL [OPTIONS]        (--help-all explains every option)
Convert a PyTorch, TensorFlow, Caffe, MegEngine or ONNX model to ONNX.

  convert model.pt2 -o model.onnx
  convert net.py:build --weights last.ckpt --input-shape x=batch,3,224,224
  convert hf:distilbert/distilgpt2 --target web -o distilgpt2/

MODEL is a file, a folder, file.py:callable, module:callable or hf:ORG/NAME.
In --input-shape, a number fixes a size and a word keeps it dynamic.
"""


def short_help(commands: Iterable[str]) -> str:
    groups: dict[str, list[str]] = {}
    for option in OPTIONS.values():
        groups.setdefault(option.group.title, []).extend(option.flag.split("/"))
    groups["Output"] = ["-o", *groups["Output"], "--json", "--debug"]
    groups["Commands"] = list(commands)
    lines = (
        textwrap.fill(f"{title}: {' '.join(words)}", _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for title, words in groups.items()
    )
    return "\n".join([_COMMON_CASE, *lines])
