"""Parses serialized StableHLO with jaxlib, which upgrades that of older versions.

As a script it parses its standard input, and so shows whether jaxlib crashes on it. It imports nothing of ours, to
start quickly.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def parsed(content: bytes) -> Iterator[tuple[Any, Any, Any]]:
    """jaxlib's modules for MLIR and for StableHLO, and the parsed module. Bad content raises a `ValueError`."""
    mlir, stablehlo, sharding, extensions = (
        importlib.import_module(f"jaxlib.mlir.{name}")
        for name in ("ir", "dialects.stablehlo", "dialects.sdy", "_mlir_libs._jax_mlir_ext")
    )
    dialects = mlir.DialectRegistry()
    extensions.register_dialects(dialects)
    with mlir.Context() as context:
        context.append_dialect_registry(dialects)
        context.load_all_available_dialects()
        stablehlo.register_dialect(context)
        sharding.register_dialect(context)
        context.attach_diagnostic_handler(lambda _: True)  # the exception says enough, so print nothing
        try:
            module = stablehlo.deserialize_portable_artifact(context, content)
        except mlir.MLIRError as error:
            raise ValueError(str(error)) from error
        yield mlir, stablehlo, module


if __name__ == "__main__":
    with contextlib.suppress(ImportError, ValueError), parsed(sys.stdin.buffer.read()):
        pass
