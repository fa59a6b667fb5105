"""Inputs to verify a recurrent net on. Random markers would continue a sequence, and so stop the converted model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from converter.ir.nodes import dims_of
from converter.ir.program import Arrays
from converter.samples.generate import random_array, trial_sizes, vocabularies
from converter.samples.sizes import concrete_shape

_COUNT = 3


def samples_with_markers(graph: ir.Graph, inputs: Sequence[str], markers: Sequence[str]) -> list[Arrays]:
    """Random inputs, with markers that start a sequence at the first step and at some later ones."""
    shapes = {str(value.name): dims_of(value) or () for value in graph.inputs if value.name in inputs}
    random, ids = np.random.default_rng(0), {name: (0, rows) for name, rows in vocabularies(graph).items()}
    samples = []
    for sizes in itertools.islice(itertools.cycle(trial_sizes(shapes)), _COUNT):
        sample = {
            name: random_array(random, ir.DataType.FLOAT, concrete_shape(shape, sizes), ids.get(name))
            for name, shape in shapes.items()
        }
        for name in sample.keys() & markers:
            sample[name] = (sample[name] > -0.5).astype(np.float32)
            sample[name][0] = 0
        samples.append(sample)
    return samples
