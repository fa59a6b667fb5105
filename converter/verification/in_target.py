"""Opens and verifies a converted model in the runtime that `--target` names, if that is installed."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from converter.errors import UnsupportedModelError
from converter.ir.nodes import fed_inputs
from converter.ir.ports import Interface
from converter.ir.program import Arrays
from converter.report import Target, Verification
from converter.samples.generate import feed
from converter.targets.engines import Engine, EngineFailed, NotInstalled
from converter.verification.converted import Converted
from converter.verification.sessions import RunFailed
from converter.verification.verifier import Verifier


def open_in(target: Target, engine: Engine, path: Path, data: Sequence[str]) -> None:
    """Sets `target.opened_in`, or else the reason why the model is not run there."""
    try:
        engine.run(path, data, [], [])
        target.opened_in = engine.name
    except NotInstalled as why:
        target.verification = Verification(reason=f"not run in {engine.name}: {why}")
    except EngineFailed as error:
        raise UnsupportedModelError(
            f"{engine.name} cannot load the converted model: {error}",
            "fix the inputs' sizes with --input-shape; if that does not help, report it, so that the profile can learn",
        ) from error


def verify_in(engine: Engine, verifier: Verifier, path: Path, data: Sequence[str], checked: Path) -> Verification:
    """`checked` is the model with its run-time checks."""
    return verifier.verify(path, checked=checked, runner=functools.partial(_InTarget, engine=engine, data=data))


class _InTarget(Converted):
    """Each start of the engine opens the model again, so all the samples that are known by then are run at once."""

    imitates_halves = False

    def __init__(self, path: Path, interface: Interface, scratch: Path, engine: Engine, data: Sequence[str]) -> None:
        super().__init__(path, interface, scratch)
        self.runtime, self._engine, self._data = engine.name, engine, data
        self._in_onnxruntime = functools.cache(lambda: Converted.open(self, None))
        self._ready: dict[int, list[Any]] = {}

    def with_state(self, samples: Sequence[Arrays], first: Arrays, pairs: Mapping[str, str]) -> Iterator[Arrays]:
        if not first:
            results = self._run(self.path, [y.name or "" for y in self.outputs], samples)
            self._ready = dict(zip(map(id, samples), results, strict=True))
        return super().with_state(samples, first, pairs)

    def open(self, edited: onnx.ModelProto | None) -> Any:
        return edited

    def fetch(self, session: Any, names: Sequence[str], sample: Arrays, seconds: float | None = None) -> list[Any]:
        if session is None:
            return self._ready.pop(id(sample), None) or self._run(self.path, names, [sample])[0]
        # Beside the model, where its data file is.
        with tempfile.NamedTemporaryFile(dir=self.path.parent, suffix=".onnx", delete=False) as file:
            file.write(session.SerializeToString())
        try:
            return self._run(Path(file.name), names, [sample], [y.name for y in session.graph.output])[0]
        finally:
            Path(file.name).unlink()

    def _run(
        self, path: Path, wanted: Sequence[str], samples: Sequence[Arrays], outputs: Sequence[str] = ()
    ) -> list[list[Any]]:
        outputs = outputs or [y.name or "" for y in self.model.graph.outputs]
        order = [x.name or "" for x in fed_inputs(self.model.graph)]
        feeds = [feed(self._interface, self.inputs, sample) for sample in samples]
        try:
            runs = self._engine.run(path, self._data, outputs, [{name: x[name] for name in order} for x in feeds])
        except EngineFailed as error:
            raise RunFailed(error) from error
        named = [dict(zip(outputs, run, strict=True)) for run in runs]
        return [[self._shaped(name, run[name], x) for name in wanted] for run, x in zip(named, samples, strict=True)]

    def _shaped(self, name: str, y: Any, sample: Arrays) -> Any:
        """Not every runtime has scalars, or keeps the shape of an empty tensor."""
        value: ir.Value | None = next((output for output in self.outputs if output.name == name), None)
        if y.size > 1 or value is None:
            return y
        shape = Converted.fetch(self, self._in_onnxruntime(), [name], sample)[0].shape
        return y.reshape(shape) if math.prod(shape) == y.size else y
