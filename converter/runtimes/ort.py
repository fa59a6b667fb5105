"""Runs models on onnxruntime. It uses the requested device, and never falls back to another."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from converter.errors import SetupError, UnsupportedModelError, UsageError, first_line
from converter.ir.program import Arrays
from converter.runtimes.parts import Kernel
from converter.system.ort import onnxruntime

_SUFFIX = "ExecutionProvider"
_GPUS = ("CUDA", "Tensorrt", "MIGraphX", "ROCM", "Dml", "CoreML", "WebGpu")
# Providers in order of preference.
_KINDS = {
    "default": (*_GPUS, "CPU"),
    "cpu": ("CPU",),
    "gpu": _GPUS,
    "high-performance": _GPUS,
    "low-power": ("QNN", "VitisAI", "Nnapi", "CoreML", "Dml"),
    "directml": ("Dml",),
}
_SETTINGS = {
    ("Dml", "high-performance"): {"performance_preference": "high_performance"},
    ("Dml", "low-power"): {"performance_preference": "minimum_power"},
    ("CoreML", "gpu"): {"MLComputeUnits": "CPUAndGPU"},
    ("CoreML", "low-power"): {"MLComputeUnits": "CPUAndNeuralEngine"},
}


def devices() -> list[str]:
    # Azure's provider is a remote service, not a device.
    return [
        name
        for provider in onnxruntime().get_available_providers()
        if (name := provider.removesuffix(_SUFFIX)) != "Azure"
    ]


def no_such_device(device: str, runtime: str, present: list[str]) -> SetupError:
    return SetupError(
        f"{runtime} has no device '{device}' here", f"use one that it has: {', '.join(present) or 'none'}"
    )


def load(path: Path, device: str) -> Kernel:
    kind, present = device.lower().removesuffix(_SUFFIX.lower()), devices()
    wanted = _KINDS.get(kind) or [name for name in present if name.lower() == kind]
    providers = [name for name in wanted if name in present]
    options = onnxruntime().SessionOptions()
    options.log_severity_level = 4
    for provider in providers:
        try:
            session = onnxruntime().InferenceSession(
                path, options, [(provider + _SUFFIX, _SETTINGS.get((provider, kind), {}))], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's exceptions have no common base class
            if provider == "CPU":
                raise UnsupportedModelError(
                    f"onnxruntime cannot load the model: {first_line(error)}", "convert it first"
                ) from error
            if provider == providers[-1]:
                raise SetupError(
                    f"onnxruntime cannot use {provider}: {first_line(error)}", "check its driver"
                ) from error
            continue
        # A provider that is built in but cannot start silently leaves the session on the CPU.
        if session.get_providers()[0] == provider + _SUFFIX:
            return _kernel(session)
    raise no_such_device(device, "onnxruntime", [name for name in present if name not in providers])


def _kernel(session: Any) -> Kernel:
    names = [output.name for output in session.get_outputs()]

    def run(inputs: Arrays) -> Arrays:
        try:
            return dict(zip(names, session.run(names, inputs), strict=True))
        except Exception as error:
            raise UsageError(
                f"onnxruntime cannot run these inputs: {first_line(error)}", "check their shapes and values"
            ) from error

    return run
