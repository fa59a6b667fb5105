"""Builds the job for `reference.py`, which holds the original prototxt text of the converted layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from converter.ir.origins import Origin, SourceTensor
from converter.ir.program import ScriptReference

from .net import Net
from .wiring import Step


def reference_for(
    net: Net,
    steps: Sequence[Step],
    outputs: Mapping[str, str],
    weights: Path | None,
    lenders: set[str],
    trust_code: bool,
) -> ScriptReference | str:
    """`outputs` maps the model's outputs to blobs. `lenders` are the layers whose weights the steps use."""
    layers = {step.layer for step in steps}
    for layer, _, _ in steps:
        if not trust_code and (layer.type == "Python" or "save_output_param" in layer.settings()):
            return f"in Caffe the layer '{layer.name}' runs code or writes files; allow that with --trust-code"
    if missing := sorted(lenders - {layer.name for layer in layers}):
        return f"Caffe would need the shared weights of the layer '{missing[0]}', which is cut off"
    # Keep V0's padding layers, which Caffe folds into their readers itself.
    stated = [layer for layer in net.layers if layer in layers or layer.type == "padding"]
    request = {
        "text": "".join(f"{net.layer_field} {net.text[layer.message.span]}\n" for layer in stated),
        "stages": net.stages,
        "weights": str(weights.absolute()) if weights else None,
        "layers": [
            {
                "type": layer.type,
                "tops": layer.tops,
                "keys": [SourceTensor(*top, None, Origin(layer.type, layer.name)).key for top in tops],
            }
            for layer, _, tops in steps
        ],
        "outputs": dict(outputs),
    }
    return ScriptReference(Path(__file__).with_name("reference.py"), "caffe", request)
