"""Writes an ONNX file, streaming the weights, and makes sure that it is valid and loads."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

import onnx
import onnx_ir as ir

from converter.errors import UsageError, first_line
from converter.formats import wire
from converter.formats.onnx_writer import Location, clear_data, is_large, to_proto
from converter.ir.shapes.declared import restore_declared_shapes
from converter.ir.weights import Weight
from converter.system import ort

# A progress callback. It gets the bytes of weights written so far and the total.
Advance = Callable[[int, int], None]
MESSAGE_LIMIT = 2**31 - 1
_WRITE_BACK_BYTES = 32 << 20
# Reading, transforming and writing a weight all release the GIL. More threads would hold more weights in memory.
_WRITERS = 2


def aligned(offset: int, length: int) -> int:
    """A weight's offset.

    Page-aligned so that it can be memory-mapped, and for a large one aligned to Windows' 64 KiB.
    """
    step = 65536 if length >= 1 << 20 else 4096
    return -(-offset // step) * step


def write_external(model: ir.Model, path: Path, data: str, advance: Advance = lambda done, total: None) -> bool:
    """Write the graph to `path`, and large weights to the file `data` beside it. Returns whether `data` was written."""
    offsets: dict[Weight, int] = {}
    end = 0

    def place(value: ir.Value, weight: Weight) -> Location | None:
        nonlocal end
        if not is_large(value, weight):
            return None
        if weight not in offsets:
            offsets[weight] = aligned(end, weight.nbytes)
            end = offsets[weight] + weight.nbytes
        return Location(posixpath.normpath(data), offsets[weight])

    path.write_bytes(to_proto(model, place).SerializeToString())
    if offsets:
        (path.parent / data).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / data).unlink(missing_ok=True)
        stream(path.parent / data, offsets, advance)
    return bool(offsets)


def stream(path: Path, offsets: Mapping[Weight, int], advance: Advance = lambda done, total: None) -> None:
    """Write weights at their offsets, which must be ascending. The file is created if it does not exist."""

    def write(weight: Weight) -> Weight:
        with path.open("r+b") as file:
            file.seek(offsets[weight])
            weight.tofile(file)
        return weight

    total, done, started = sum(weight.nbytes for weight in offsets), 0, 0
    with path.open("ab") as whole, ThreadPoolExecutor(_WRITERS) as pool:
        for weight in pool.map(write, offsets):
            done, end = done + weight.nbytes, offsets[weight] + weight.nbytes
            if end - started >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
                # Make the system start flushing these bytes now, so that the final sync has little left to wait for.
                os.posix_fadvise(whole.fileno(), started, end - started, os.POSIX_FADV_DONTNEED)
                started = end
            advance(done, total)


def write_inline(model: ir.Model, path: Path, advance: Advance = lambda done, total: None) -> None:
    """Write the graph and all its weights into one file."""
    large: list[Weight] = []

    def place(value: ir.Value, weight: Weight) -> Location | None:
        read_in_main = value.graph is model.graph or any(user.graph is model.graph for user, _ in value.uses())
        if not (read_in_main and is_large(value, weight)):
            return None
        large.append(weight)
        return Location("", 0)

    proto = to_proto(model, place)
    marked = [tensor.name for tensor in proto.graph.initializer if tensor.data_location == onnx.TensorProto.EXTERNAL]
    write_message(proto, dict(zip(marked, large, strict=True)), path, advance)


def write_message(
    proto: onnx.ModelProto, streamed: Mapping[str, Weight], path: Path, advance: Advance = lambda done, total: None
) -> None:
    """Write `proto`, streaming the named weights into the main graph's initializers. This empties `proto`."""
    tensors = []
    for tensor in proto.graph.initializer:
        weight, length = streamed.get(tensor.name), 0
        if weight is not None:
            clear_data(tensor)
        head = tensor.SerializeToString()
        if weight is not None:
            length = weight.nbytes
            head += wire.delimited_header(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, length)
        header = wire.delimited_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + length)
        tensors.append((header + head, weight))
    proto.graph.ClearField("initializer")
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    total = sum(weight.nbytes for weight in streamed.values())
    graph_length = len(graph) + sum(len(head) for head, _ in tensors) + total
    start = proto.SerializeToString() + wire.delimited_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph_length)
    if len(start) + graph_length > MESSAGE_LIMIT:
        raise UsageError(
            f"the model takes {graph_length / 1e9:.1f} GB, and one ONNX file holds at most 2 GiB",
            "keep its weights in a data file",
        )
    with path.open("wb") as file:
        file.write(start + graph)
        for head, weight in tensors:
            file.write(head)
            if weight is not None:
                weight.tofile(file)
                advance(min(file.tell(), total), total)


@contextlib.contextmanager
def written(model: ir.Model) -> Iterator[Path]:
    """Write the model to a temporary file, and yield its path."""
    restore_declared_shapes(model)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_external(model, Path(folder, "trial.onnx"), "trial.data")
        yield Path(folder, "trial.onnx")


def why_invalid(path: Path) -> str | None:
    try:
        onnx.checker.check_model(str(path), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return first_line(error)
    return None


def load_failure(path: Path) -> str | None:
    """Why onnxruntime cannot open the model, if it cannot."""
    try:
        ort.plain_session(path, threads=1)
    except Exception as error:  # onnxruntime's exceptions have no common base class
        return first_line(error).replace(str(path), path.name)
    return None


def data_name(given: str | os.PathLike[str]) -> str:
    """Check `--data`, and return it as an ONNX file stores it: a relative path with forward slashes."""
    name = PurePath(given)
    if name.anchor or ".." in name.parts:
        raise UsageError(f"--data {name} is not beside the model", "give a name relative to the model's folder")
    return name.as_posix()
