"""Assigns weights from a `.keras` file to layers. The file names each layer by its class and a counter."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

from converter.ir.weights import Weight

from ..common.checks import expect
from ..common.hdf5 import Contents
from .model import QUANTIZING_WRAPPERS, Layer
from .quantized_weights import divide_weights

# Sublayers that are not in the config, in the order in which Keras builds them. Some versions prefix them with `_`.
_UNLISTED = ("cell", "query_dense", "key_dense", "gate_dense", "value_dense", "output_dense")
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies", "cells")
_TABLES = ("", "_lookup_layer/")


class ArchiveWeights:
    """`asset` returns the text of a file under `assets/`, or `None`."""

    def __init__(self, contents: Contents, asset: Callable[[str], str | None]) -> None:
        # Some versions wrote backslashes on Windows.
        self._datasets = {path.replace("\\", "/"): weight for path, weight in contents.datasets.items()}
        self._asset = asset
        groups = (path.replace("\\", "/") + "/" for path in contents.groups)
        self._paths = {path[: slash.end()] for path in groups for slash in re.finditer("/", path)}
        self._seen: dict[object, list[Layer]] = {}
        self._lists: set[str] = set()  # the paths of the lists of layers that were bound
        self._bound: set[str] = set()

    def unused(self) -> list[str]:
        """The paths of the saved layers that have weights, and that `bind` found no layer for."""
        found = (
            path[: slash.start()]
            for path in self._datasets
            if "seed_generator/" not in path
            for before, slash in itertools.pairwise(re.finditer("/", path))
            if path[: before.end()] in self._lists and path[: slash.end()] not in self._bound
        )
        return list(dict.fromkeys(found))

    def bind(self, layer: Layer, path: str = "") -> None:
        self._bound.add(path)
        for key in (layer.shared_id, (layer.kind, layer.name)):
            self._seen.setdefault(key, []).append(layer)
        settings = layer.settings
        if layer.graph or layer.kind in ("Pipeline", "StackedRNNCells"):
            container = next((name for name in _CONTAINERS if f"{path}{name}/" in self._paths), "layers")
            self._bind_listed(layer.parts(), f"{path}{container}/")
        elif layer.kind == "Bidirectional":
            self.bind(settings["layer"], f"{path}forward_layer/")
            self.bind(expect(settings["backward_layer"], Layer, "a wrapped layer"), f"{path}backward_layer/")
        elif layer.parts():
            for name in ("layer", "cell"):
                if name in settings:
                    self._bind_or_share(expect(settings[name], Layer, "a wrapped layer"), f"{path}{name}/")
            if layer.kind in QUANTIZING_WRAPPERS:
                divide_weights(layer, self._variables(path), has_own_list=True)
        else:
            places = ["", *(f"{prefix}{name}/" for name in _UNLISTED for prefix in ("", "_"))]
            layer.weights = [weight for place in places for weight in self._variables(path + place)]
            for place in _TABLES:
                if (text := self._asset(f"{path}{place}vocabulary.txt")) is not None:
                    layer.vocabulary = (text.rstrip("\n") if layer.dialect == 3 else text).split("\n")  # as Keras does
                if (idf := self._datasets.get(f"{path}{place}vars/idf_weights")) is not None:
                    layer.weights.append(idf)

    def _bind_listed(self, layers: Sequence[Layer], path: str) -> None:
        self._lists.add(path)
        counts: Counter[str] = Counter()
        for layer in layers:
            # A layer shared by several models is stored only at its first use. Keras 3 still advances the counter for
            # later uses, and Keras 2 does not.
            if layer.dialect == 2 and layer.shared_id is not None and layer.shared_id in self._seen:
                self._share(layer)
            elif not layer.is_operation:
                name = _snake_case(layer.kind)
                self._bind_or_share(layer, f"{path}{name}_{counts[name]}/" if counts[name] else f"{path}{name}/")
                counts[name] += 1

    def _bind_or_share(self, layer: Layer, path: str) -> None:
        if path in self._paths:
            self.bind(layer, path)
        else:
            self._share(layer)

    def _share(self, layer: Layer) -> None:
        # Keras 3 sometimes gives the first use no shared id, so fall back on the layer's class and name.
        marked = self._seen.get(layer.shared_id, [])[:1] if layer.shared_id is not None else []
        candidates = marked or self._seen.get((layer.kind, layer.name), [])
        if len(candidates) == 1:
            for part, original in zip(layer.walk(), candidates[0].walk(), strict=True):
                part.weights, part.vocabulary = original.weights, original.vocabulary

    def _variables(self, path: str) -> list[Weight]:
        names = (f"{path}vars/{index}" for index in itertools.count())
        return [self._datasets[name] for name in itertools.takewhile(self._datasets.__contains__, names)]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
