"""Diffusion pipelines of the diffusers library, as one graph for each network, in Optimum's layout."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, UsageError, first_line
from converter.frontend.contract import Format
from converter.ir.program import Answers, Arrays, Program
from converter.options import SourceOptions

from ...pytorch import replay
from ...pytorch.capture.trace import Capture, capture
from ...pytorch.live import tensors
from ...pytorch.live.calls import Call, Method
from ...pytorch.live.user_code import located
from ...pytorch.lowering.model import lower_export
from ..detect import PIPELINE_INDEX
from ..repository import Repository
from .graphs import GRAPHS, Graph
from .network import Network
from .tokenizer_files import portable

_FORMAT = Format("a diffusers pipeline", ("ignore_weights",))
_COPIED = ("scheduler", "tokenizer", "feature_extractor")  # parts that have no weights, by the start of their names
_LEFT_OUT = ("safety_checker", "image_encoder")  # Optimum takes these from PyTorch
_OTHER_WAY = "build it in a Python function, and convert that: see docs/pytorch.md"


def load(repository: Repository, options: SourceOptions) -> Program:
    _FORMAT.check(options)
    if options.sample is not None:
        raise UsageError("--sample does not apply to a diffusers pipeline: each graph has other inputs", "leave it out")
    program = Program("pytorch", "diffusers", {}, samples_suffice=True)
    index = repository.settings(PIPELINE_INDEX)
    graphs: dict[str, tuple[Network, Graph]] = {}
    for part, (library, kind) in _parts(repository).items():
        if part in _LEFT_OUT:
            program.notes.append(f"the pipeline's {part} is not converted; pass the PyTorch one to Optimum to use it")
        elif part.startswith(_COPIED):
            index[part][1], files = portable(kind, repository.files_in(part))
            program.side_files |= {f"{part}/{name}": content for name, content in files.items()}
        else:
            network = Network(repository, part, library, kind, options.ignore_weights)
            for suffix, graph in GRAPHS[library, kind](network.empty.config, index).items():
                graphs[part + suffix] = network, graph
                program.side_files[f"{part}{suffix}/config.json"] = network.config_file
    program.side_files[PIPELINE_INDEX] = json.dumps(index, indent=2).encode()
    captures = {name: _captured(name, *pair) for name, pair in graphs.items()}
    for name, captured in captures.items():
        program.models[name] = lower_export(captured.export, captured.interface)
    loaded = functools.lru_cache(1)(Network.load)  # the graphs are verified in turn, so keep only one network

    def answer(name: str, inputs: Arrays, inner: Sequence[str]) -> Answers:
        network, graph = graphs[name]
        values = replay.replay(captures[name].export, inputs, inner)[1] if inner else {}
        return Answers(graph.run(loaded(network), inputs), values)

    program.reference = lambda name, runs, inner: [answer(name, inputs, inner) for inputs in runs]
    program.samples = lambda name: graphs[name][1].samples(captures[name].interface.admits)
    return program


def _parts(repository: Repository) -> dict[str, tuple[str, str]]:
    """The library and class of each part that the pipeline has."""
    name, parts = repository.source.name, {}
    for part, entry in repository.settings(PIPELINE_INDEX).items():
        match entry:
            case [str(library), str(kind)] if part.isidentifier() and not part.startswith("_"):
                parts[part] = library, kind
    networks = {part: pair for part, pair in parts.items() if not part.startswith((*_COPIED, *_LEFT_OUT))}
    if unknown := [f"{part} ({kind})" for part, (library, kind) in networks.items() if (library, kind) not in GRAPHS]:
        raise UnsupportedModelError(f"{name} has parts that we cannot convert: {', '.join(unknown)}", _OTHER_WAY)
    if len(networks) < 2:
        raise UnreadableModelError(f"the {PIPELINE_INDEX} of {name} lists no whole pipeline", "save the pipeline again")
    return parts


def _captured(name: str, network: Network, graph: Graph) -> Capture:
    model: Any = network.empty
    model.run_graph = functools.partial(graph.function, model)
    method, example = Method(model, "run_graph"), graph.example()
    try:
        with tensors.quietly():
            return capture(Call(method, method.bind(example, {})), example, graph.shapes, network.weights)
    except (ConversionError, MemoryError):
        raise
    except Exception as error:  # the model's own code may raise anything
        cause = f"{type(error).__name__}: {first_line(error)}{located(error)}"
        raise UnsupportedModelError(f"the pipeline's {name} cannot be traced: {cause}", _OTHER_WAY) from error
