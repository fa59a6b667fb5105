"""The files beside the graphs in an output folder, such as config.json, and which existing ones may be replaced."""

from __future__ import annotations

import filecmp
import json
from collections.abc import Collection, Mapping
from pathlib import Path

from converter.errors import UsageError, damaged
from converter.options import CompressionOptions
from converter.system.publishing import Stage

CONFIG = "config.json"
PIPELINE_INDEX = "model_index.json"  # a diffusion pipeline has this in place of a config
_GENAI_CONFIG = "genai_config.json"
_SUFFIXES = {"fp32": "", "fp16": "_fp16", "q8": "_quantized", "q4": "_q4", "q4f16": "_q4f16"}
_HINTS = "transformers.js_config"
# This key of the config or index lists the side files that we wrote, so that a later run knows which it may replace.
WRITTEN = {CONFIG: "converted_side_files", PIPELINE_INDEX: "_converted_side_files"}


def type_suffix(options: CompressionOptions) -> str:
    """What transformers.js expects at the end of a graph's name."""
    return _SUFFIXES[_type_name(options)]


def _type_name(options: CompressionOptions) -> str:
    if options.quantize == "int4":
        return "q4f16" if options.precision == "fp16" else "q4"
    return "q8" if options.quantize else "fp16" if options.precision == "fp16" else "fp32"


def final_side_files(
    files: Mapping[str, bytes], compression: CompressionOptions, *, inline_weights: bool
) -> dict[str, bytes]:
    if (name := _listing(files)) not in files:
        return dict(files)
    try:
        config = {**json.loads(files[name]), WRITTEN[name]: sorted(files)}
    except (ValueError, TypeError) as error:
        raise damaged(f"the model's {name}", "it is not a JSON object") from error
    if inline_weights and name == CONFIG:  # tell transformers.js that there is no data file to fetch
        config.setdefault(_HINTS, {})["use_external_data_format"] = False
    changed = {name: config}
    if (suffix := type_suffix(compression)) and name == CONFIG:
        config.setdefault(_HINTS, {})["dtype"] = _type_name(compression)
        if _GENAI_CONFIG in files:
            changed[_GENAI_CONFIG] = json.loads(files[_GENAI_CONFIG])
            changed[_GENAI_CONFIG]["model"]["decoder"]["filename"] = f"onnx/model{suffix}.onnx"
    return {**files, **{name: json.dumps(x, indent=2).encode() + b"\n" for name, x in changed.items()}}


def with_shared_cache(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Tell onnxruntime-genai that the decoder can update its cache in place."""
    if _GENAI_CONFIG not in files:
        return dict(files)
    settings = json.loads(files[_GENAI_CONFIG])
    settings.setdefault("search", {})["past_present_share_buffer"] = True
    return {**files, _GENAI_CONFIG: json.dumps(settings, indent=2).encode() + b"\n"}


def check_side_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Refuse to change a file that we did not write."""
    ours = _written_earlier(folder, files) if files else ()
    for name, content in files.items():
        if name not in ours and (folder / name).is_file() and (folder / name).read_bytes() != content:
            raise UsageError(
                f"{folder / name} would be replaced, but it is not from the last conversion into that folder",
                "choose another folder with -o, or move that file away",
            )


def state_file(graph: str) -> str:
    """The file with the state for a model's first call."""
    return f"{graph.removesuffix('.onnx')}.state.npz"


def check_state_file(stage: Stage, graph: str, name: str) -> None:
    """A file of first state belongs to the graph that it is named after, and is replaced only together with that."""
    path = stage.folder / name
    if path.exists() and not (stage.folder / graph).exists() and not filecmp.cmp(stage.path(name), path, shallow=False):
        raise UsageError(
            f"{path} would be replaced, but it is not from an earlier conversion",
            "choose another name with -o, or move that file away",
        )


def _listing(names: Collection[str]) -> str:
    return PIPELINE_INDEX if PIPELINE_INDEX in names else CONFIG


def _written_earlier(folder: Path, wanted: Collection[str]) -> Collection[str]:
    try:
        config = json.loads((folder / _listing(wanted)).read_bytes())
    except (OSError, ValueError):
        return ()
    match config:
        case {"converted_side_files": list(names)} | {"_converted_side_files": list(names)}:
            return names
        # Earlier releases wrote no list, but always exactly these two hints.
        case {"transformers.js_config": {"dtype": "fp32", "use_external_data_format": bool(), **more}} if not more:
            return wanted
    return ()
