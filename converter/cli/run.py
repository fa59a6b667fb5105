"""`convert run MODEL` and `convert runtimes`"""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from converter.cli import flags
from converter.cli.console import print_table, showing
from converter.cli.convert import Model
from converter.cli.running import Outcome, command_with
from converter.errors import UsageError
from converter.options import SourceOptions


def _option(panel: str, help_text: str, metavar: str | None = None, *spelling: str, **settings: Any) -> Any:
    return typer.Option(*spelling, help=help_text, metavar=metavar, rich_help_panel=panel, **settings)


Library = Annotated[str | None, _option("Runtime", "The ONNXIFI library. Default: the system's.", "PATH")]


@command_with(*flags.of_groups(SourceOptions))
def command(
    model: Model,
    inputs: Annotated[
        list[str] | None, _option("Data", "A .npy file or an image; several make a batch.", "NAME=FILE", "--input")
    ] = None,
    outputs: Annotated[list[str] | None, _option("Data", "Compute only this output.", "NAME", "--output")] = None,
    save: Annotated[Path | None, _option("Data", "Save the outputs.", "FILE.npz")] = None,
    repeat: Annotated[int | None, _option("Data", "Run N more times, and give the latency.", "N", min=1)] = None,
    scale: Annotated[float, _option("Images", "Each pixel, from 0 to 255, becomes A * pixel + B.", "A")] = 1,
    offset: Annotated[float, _option("Images", "See --scale.", "B")] = 0,
    mean: Annotated[str, _option("Images", "Then subtract this, for each channel.", "M,M,M")] = "0",
    std: Annotated[str, _option("Images", "Finally divide by this, for each channel.", "S,S,S")] = "1",
    reverse_channels: Annotated[bool, _option("Images", "Use BGR instead of RGB.", None, "--reverse-channels")] = False,
    center_crop: Annotated[bool, _option("Images", "Crop to the input's proportions.", None, "--center-crop")] = False,
    labels: Annotated[
        Path | None, _option("Labels", "Class names: one per line, index,text, synsets or JSON.", "FILE")
    ] = None,
    top: Annotated[int | None, _option("Labels", "How many classes to show. Default: 5.", "K", min=1)] = None,
    softmax: Annotated[bool, _option("Labels", "Show probabilities.", None, "--softmax")] = False,
    runtime: Annotated[str, _option("Runtime", "onnxruntime, openvino or onnxifi.", "NAME")] = "onnxruntime",
    device: Annotated[
        str, _option("Runtime", "cpu, gpu, high-performance, low-power, or a provider.", "NAME")
    ] = "default",
    library: Library = None,
    timeout: Annotated[
        float, _option("Runtime", "The time limit for each call into an ONNXIFI library.", "SECONDS", min=0)
    ] = 60,
    delegate: Annotated[
        str | None, _option("Runtime", "Run supported nodes on openvino, onnxifi or a plugin's delegate.", "NAME")
    ] = None,
    exclude_operator: Annotated[
        list[str] | None, _option("Runtime", "Do not run this operator on the delegate.", "TYPE")
    ] = None,
    save_parts: Annotated[Path | None, _option("Runtime", "Write the parts as ONNX files.", "DIR")] = None,
    **options: Any,
) -> Outcome:
    """Run a model on arrays or images, and show its outputs or best classes."""
    import statistics

    from converter.runtimes.images import Preprocessing
    from converter.runtimes.inputs import gather_inputs
    from converter.runtimes.labels import read_labels, top_classes
    from converter.runtimes.session import Session
    from converter.samples.npz import encode_arrays
    from converter.system.publishing import check_targets, write_whole

    steps = Preprocessing(
        scale, offset, _numbers("--mean", mean), _numbers("--std", std), reverse_channels, center_crop
    )
    names, sample = read_labels(labels) if labels else None, options["sample"] and Path(options["sample"])
    # An input is `FILE` or `NAME=FILE`.
    given = [Path(file) for text in inputs or () for file in (text, text.partition("=")[2]) if file]
    with showing("loading and running"), Session(
        model, runtime=runtime, device=device, delegate=delegate, exclude_operators=exclude_operator or (),
        library=library, timeout=timeout, **options,
    ) as session:  # fmt: skip
        check_targets(filter(None, [save]), filter(None, [*session.source_files, *given, sample, labels]))
        arrays = gather_inputs(session.inputs, inputs or (), sample, steps)
        results, seconds = session.run(arrays, outputs), []
        for _ in range(repeat or 0):
            start = time.perf_counter()
            session.run(arrays, outputs)
            seconds.append(time.perf_counter() - start)
        ranked = top_classes(next(iter(results.values())), top or 5, names, softmax) if labels or top or softmax else []
        files = session.save_parts(save_parts) if save_parts else []
    if save:
        write_whole(save, encode_arrays(results), session.source_files)
    types = {output.name: output.type for output in session.outputs}
    data = {
        "status": "ok",
        "outputs": {
            name: {"type": types[name], "shape": list(getattr(y, "shape", [len(y)] if isinstance(y, list) else []))}
            for name, y in results.items()
        },
        "top": ranked,
        "parts": [part._asdict() for part in session.parts],
        "left_behind": session.left_behind,
        "latency": {"runs": repeat, "median": statistics.median(seconds), "best": min(seconds)} if seconds else None,
        "files": [str(file) for file in (*files, *filter(None, [save]))],
    }
    return Outcome(data, lambda: print_table(_summary(data)))


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError as error:
        raise UsageError(f"{flag} cannot read '{text}'", "write numbers, as in 0.485,0.456,0.406") from error


def _summary(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for part in data["parts"]:
        yield "ran on", f"{part['runtime']}, {part['nodes']} node{'s' * (part['nodes'] != 1)}"
    yield from (("stayed", f"{count} {why}") for why, count in data["left_behind"].items())
    yield from (("output", f"{name}: {y['type']}{y['shape']}") for name, y in data["outputs"].items())
    for number, row in enumerate(data["top"]):
        for rank, entry in enumerate(row):
            score = "     nan" if entry["score"] is None else f"{entry['score']:8.4f}"
            yield "" if rank else f"row {number}", f"{score}  {entry['index']:>4}  {entry['label'] or ''}"
    if latency := data["latency"]:
        yield (
            "latency",
            f"{latency['median'] * 1e3:.2f} ms median, {latency['best'] * 1e3:.2f} ms best of {latency['runs']}",
        )
    yield from (("wrote", file) for file in data["files"])


@command_with()
def runtimes(library: Library = None) -> Outcome:
    """List the installed runtimes and their devices."""
    from converter.runtimes.session import available_runtimes

    found = available_runtimes(library)
    rows = [(entry["name"], entry["reason"] or ", ".join(entry["devices"]) or "no device") for entry in found]
    return Outcome({"runtimes": found}, lambda: print_table(rows))
