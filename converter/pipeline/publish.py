"""Puts a result in place, whether it is new or comes from the batch cache, and refuses to replace another's files."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from converter.pipeline.side_files import WRITTEN, check_side_files, check_state_file, state_file
from converter.system.publishing import Stage


def publish_result(stage: Stage, graphs: Sequence[str], others: Sequence[str]) -> None:
    """All the files are staged already. `others` are the data files and the side files."""
    # The config says which side files are ours, so it must be there whenever one of them is.
    config_first = sorted(others, key=lambda name: name not in WRITTEN)
    stage.publish(graphs, config_first, lambda: _check_ownership(stage, graphs, others))


def _check_ownership(stage: Stage, graphs: Sequence[str], others: Sequence[str]) -> None:
    existing = [name for name in others if (stage.folder / name).exists()]
    if not existing:
        return
    from converter.weights.ownership import check_data_files  # here, so that a cached batch need not load onnx

    for graph in graphs:
        if (state := state_file(graph)) in existing:
            check_state_file(stage, graph, state)
            existing.remove(state)
        # Data files lie in their graph's folder, and are named after it if there are several. Side files lie above.
        prefix = graph if len(graphs) > 1 else posixpath.join(posixpath.dirname(graph), "")
        check_data_files(stage, graph, [name for name in existing if name.startswith(prefix)])
        existing = [name for name in existing if not name.startswith(prefix)]
    check_side_files(stage.folder, {name: stage.path(name).read_bytes() for name in existing})
