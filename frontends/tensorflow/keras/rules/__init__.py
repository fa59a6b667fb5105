"""The rules for Keras layers and operations, by family. Importing a family fills the table."""

from frontends.tensorflow.keras.rules import (  # noqa: F401
    activations,
    attention,
    contrast,
    convolution,
    dense,
    elementwise,
    encodings,
    graph_nodes,
    images,
    merging,
    normalization,
    pooling,
    recurrent,
    reductions,
    reshaping,
    shapes,
    spectrograms,
)
from frontends.tensorflow.keras.table import rule

__all__ = ["rule"]
