"""Reads a MACE deployment file as a list of jobs."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from converter.jobs.job import Job
from converter.jobs.yaml_document import AnyCase, Document, Strict

T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
Numbers = Annotated[list[T], BeforeValidator(lambda given: given if isinstance(given, list) else str(given).split(","))]

# These keys configure MACE's own devices, builds, calibration and validation. They are ignored, with a note.
_IGNORED_KEYS = frozenset(
    """library_name target_abis target_socs model_graph_format model_data_format runtime limit_opencl_kernel_time
    opencl_queue_window_size nnlib_graph_mode obfuscate winograd cl_mem_type graph_optimize_options backend order
    apu_version_with_no_device accelerator_api docker_image_tag dockerfile_path dockerfile_sha256_checksum check_tensors
    check_shapes quantize_range_file quantize_stat quantize_schema change_concat_ranges accuracy_validation_script
    validation_inputs_data validation_outputs_data output_data_types""".split()  # noqa: SIM905
)
_PRECISIONS = {"fp16_fp32": "fp16", "fp16_fp16": "fp16", "bf16_fp32": "bf16"}


class _Graph(Strict):
    input_tensors: Several[str] = Field([])
    input_shapes: Several[Numbers[int]] = Field([])
    input_data_types: Several[AnyCase[Literal["float32", "int32", "float16", "bfloat16"]]] = Field([])
    input_data_formats: Several[AnyCase[Literal["none", "nhwc", "nchw"]]] = Field([])
    input_ranges: Several[Annotated[Numbers[float], Field(min_length=2, max_length=2)]] = Field([])
    input_aliases: Several[str] = Field([])
    output_tensors: Several[str] = Field([])
    output_shapes: Several[Numbers[int]] = Field([])
    output_data_formats: Several[AnyCase[Literal["none", "nhwc", "nchw"]]] = Field([])
    output_aliases: Several[str] = Field([])
    validation_threshold: dict[AnyCase[str], Annotated[float, Field(le=1)]] = Field({})
    data_type: Literal["fp32_fp32", "fp16_fp32", "fp16_fp16", "bf16_fp32", "uint8"] | None = None
    quantize: bool = False


class _Model(_Graph):
    platform: AnyCase[Literal["tensorflow", "keras", "caffe", "onnx", "pytorch", "megengine"]]
    model_file_path: str
    model_sha256_checksum: str | None = None
    weight_file_path: str | None = None
    weight_sha256_checksum: str | None = None
    quantize_large_weights: bool = False
    # A list, or a mapping by name if the model is split into parts for different devices.
    subgraphs: Annotated[list[_Graph], BeforeValidator(lambda x: list(x.values()) if isinstance(x, dict) else x)] = (
        Field([])
    )


class _File(Strict):
    models: dict[str, _Model]


def is_deployment_file(data: Any) -> bool:
    models = data.get("models") if isinstance(data, dict) else None
    return isinstance(models, dict) and any(isinstance(m, dict) and "model_file_path" in m for m in models.values())


def read_jobs(document: Document, folder: Path) -> tuple[list[Job], list[str]]:
    """The jobs, and notes for the user."""
    scopes, dropped = [document.data], set()
    for model in (model for model in document.data["models"].values() if isinstance(model, dict)):
        graphs = model.get("subgraphs")
        scopes += [
            model,
            *(graphs.values() if isinstance(graphs, dict) else graphs if isinstance(graphs, list) else ()),
        ]
    for scope in (scope for scope in scopes if isinstance(scope, dict)):
        for key in _IGNORED_KEYS.intersection(scope):
            dropped.add(key)
            del scope[key]
    jobs = [_job(name, model, folder, document) for name, model in document.validated(_File).models.items()]
    notes = [f"these keys of MACE do not apply: {', '.join(sorted(dropped))}"] if dropped else []
    return jobs, notes


def _by_tensor(graphs: Sequence[_Graph], key: str) -> dict[str, Any]:
    """The values of `key` by tensor name. The file lists one value for each tensor, or a single value for all."""
    found: dict[str, Any] = {}
    for graph in graphs:
        names, values = getattr(graph, key.partition("_")[0] + "_tensors"), getattr(graph, key)
        if values and len(values) != len(names) and (len(values) > 1 or key.endswith(("shapes", "aliases"))):
            raise ValueError(f"{key} has {len(values)} entries, for {len(names)} tensors")
        found |= zip(names, values * len(names) if len(values) == 1 else values, strict=False)
    return found


def _job(name: str, model: _Model, folder: Path, document: Document) -> Job:
    graphs = [model, *model.subgraphs]
    boundary = next((graph for graph in graphs if graph.input_tensors), model)
    options: dict[str, Any] = {"from_": "tensorflow" if model.platform == "keras" else model.platform}
    sizes: list[int] = []
    try:
        options |= _interface(model.platform, boundary, graphs)
        shapes = _by_tensor(graphs, "output_shapes")
        sizes = [math.prod(shapes[output]) for output in boundary.output_tensors if output in shapes]
    except ValueError as error:
        document.mistake(("models", name, "subgraphs"), str(error), "give one for each tensor")
    data_type = next((graph.data_type for graph in graphs if graph.data_type), None)
    quantized = model.quantize or model.quantize_large_weights or data_type == "uint8"
    # Quantize dynamically: MACE's range files use its internal tensor names, which we cannot match to ours.
    options |= {"quantize": "dynamic"} if quantized else {"precision": _PRECISIONS.get(data_type or "")}
    thresholds = {device: least for graph in graphs for device, least in graph.validation_threshold.items()}
    devices = ("quantize", "hexagon", "dsp", "cpu") if quantized else ("cpu", "gpu")
    options["min_cosine"] = next((thresholds[device] for device in devices if device in thresholds), None)
    options["weights"] = model.weight_file_path and _expanded(model.weight_file_path)
    sums = {"model": model.model_sha256_checksum, "weights": options["weights"] and model.weight_sha256_checksum}
    checksums = {key: checksum.lower() for key, checksum in sums.items() if checksum}
    given = {key: value for key, value in options.items() if value}
    return Job(name, folder, _expanded(model.model_file_path), f"build/{name}.onnx", given, checksums, sizes)


def _expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _interface(platform: str, boundary: _Graph, graphs: Sequence[_Graph]) -> dict[str, Any]:
    """The options for inputs and outputs. They keep the source's layout, unless the file asks TensorFlow for NCHW."""
    channels_last, cuts = platform in ("tensorflow", "keras"), platform in ("tensorflow", "caffe", "onnx")
    formats = _by_tensor(graphs, "input_data_formats") | _by_tensor(graphs, "output_data_formats")
    shapes = _by_tensor(graphs, "input_shapes") | _by_tensor(graphs, "output_shapes")
    images = [name for name in (*boundary.input_tensors, *boundary.output_tensors) if len(shapes.get(name, ())) == 4]
    for name in images:
        if formats.get(name, "nhwc") == ("nchw" if channels_last else "nhwc"):
            shapes[name] = [shapes[name][axis] for axis in ((0, 2, 3, 1) if channels_last else (0, 3, 1, 2))]

    def by_input(values: dict[str, Any]) -> dict[str, Any]:
        # If MACE does not cut the graph at these names, they are only labels, and may differ from the model's names.
        only_input = not cuts and len(boundary.input_tensors) == 1
        return {"" if only_input else name: values[name] for name in boundary.input_tensors if name in values}

    aliases = _by_tensor(graphs, "input_aliases") | _by_tensor(graphs, "output_aliases")
    return {
        "input_tensors": cuts and boundary.input_tensors,
        "output_tensors": cuts and boundary.output_tensors,
        "input_shapes": by_input(shapes),
        "input_types": by_input(_by_tensor(graphs, "input_data_types")),
        "input_ranges": by_input(_by_tensor(graphs, "input_ranges")),
        "channels_first": [name for name in images if channels_last and formats.get(name) == "nchw"],
        "rename": {
            name: aliases[name] for name in (*boundary.input_tensors, *boundary.output_tensors) if name in aliases
        },
    }
