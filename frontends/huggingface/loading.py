"""Captures a Hugging Face model and lowers its graphs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, UsageError, first_line
from converter.ir.program import MAIN, Answers, Arrays, NoReference, Program
from converter.options import SourceOptions

from ..common.unused_weights import first_few
from ..pytorch import replay
from ..pytorch.graph.aliasing import needed_nodes
from ..pytorch.graph.input_sizes import Interface
from ..pytorch.graph.nodes import Export
from ..pytorch.live import tensors
from ..pytorch.live.user_code import located
from ..pytorch.lowering.model import lower_export
from .empty_model import EmptyModel
from .genai_config import genai_config
from .pretrained import Pretrained
from .repository import Repository
from .side_files import side_files
from .tasks.decoder import text_decoder
from .tasks.encoder_decoder import encoder_and_decoder
from .tasks.inputs import plan_inputs
from .tasks.multimodal import multimodal_parts
from .tasks.part import Part, trace
from .tasks.prompted_masks import encoder_and_mask_decoder
from .tasks.registry import PROMPTED_MASKS, WITH_ATTENTIONS
from .tasks.single_pass import single_pass_parts
from .unused_tensors import judge_unused
from .weights.checkpoint import Checkpoint


def load(checkpoint: Checkpoint, options: SourceOptions) -> Program:
    repository, pretrained = checkpoint.repository, Pretrained(checkpoint, options)
    empty, program = pretrained.empty, Program("pytorch", "huggingface", {})
    with _capturing():
        parts = _parts(pretrained, repository, options)
        captured = {name: _captured(empty, part) for name, part in parts.items()}
        program.side_files = side_files(repository, empty.model.config, options, program.notes)
        if pretrained.task.generates and MAIN in parts:
            program.side_files |= genai_config(repository, empty.model.config, parts[MAIN].shapes)
    for name, (export, interface) in captured.items():
        program.models[name] = lower_export(export, interface)
    program.notes.insert(0, f"{type(empty.model).__name__}, for {pretrained.task.name}")
    program.notes += judge_unused(repository.source.name, empty.model, empty.unused, options.ignore_weights)

    def answer(name: str, inputs: Arrays, inner: Sequence[str]) -> Answers:
        values = replay.replay(captured[name][0], inputs, inner)[1] if inner else {}
        return Answers(pretrained.run(parts[name].function, inputs), values)

    def samples(name: str) -> list[Arrays]:
        try:
            return parts[name].samples(pretrained.run, captured[name][1])
        except (ConversionError, MemoryError):
            raise
        except Exception as error:  # a decoder's samples are made by running the model, which may raise anything
            reason = f"transformers does not run the model: {type(error).__name__}: {first_line(error)}"
            if options.sample is None:
                raise NoReference(reason) from error
            raise UsageError(reason, "give a --sample as its tokenizer or preprocessor makes it") from error

    program.reference = lambda name, runs, inner: [answer(name, inputs, inner) for inputs in runs]
    program.samples, program.samples_suffice = samples, True
    return program


def _parts(pretrained: Pretrained, repository: Repository, options: SourceOptions) -> dict[str, Part]:
    task, model = pretrained.task, pretrained.empty.model
    if task.generates and options.input_shapes:
        raise UsageError(
            "--input-shape does not apply to a model that generates text: its sizes grow with each token",
            "leave it out",
        )
    tokenizer = repository.settings("tokenizer_config.json")
    inputs = plan_inputs(model, task, pretrained.preprocessor, tokenizer, options)
    if task is PROMPTED_MASKS:
        return encoder_and_mask_decoder(pretrained.empty, inputs)
    if not task.generates:
        return single_pass_parts(pretrained.empty, task, inputs)
    if model.config.is_encoder_decoder:
        return encoder_and_decoder(pretrained.empty, inputs, with_attentions=task is WITH_ATTENTIONS)
    if task.reads == "text":
        return {MAIN: text_decoder(pretrained.empty, inputs)}
    return multimodal_parts(pretrained.empty, task.reads, inputs)


def _captured(empty: EmptyModel, part: Part) -> tuple[Export, Interface]:
    try:
        captured = trace(empty, part.traced or part.function, part.example, part.shapes, part.sums)
    except UnsupportedModelError:
        if part.otherwise is None:
            raise
        return _captured(empty, part.otherwise)
    export, interface, absent = captured.export, captured.interface, set(empty.missing)
    read = {name for node in needed_nodes(export.graph) for name in node.reads()}
    if missing := [stored.name for key, stored in export.weights.items() if key in read and stored.name in absent]:
        raise UnreadableModelError(
            f"the weights do not fit {type(empty.model).__name__}: they lack {first_few(missing)}",
            "check that config.json and the weights come from the same model, and that it was trained for this --task",
        )
    part.finish(export, interface)
    return export, interface


@contextlib.contextmanager
def _capturing() -> Iterator[None]:
    try:
        with tensors.quietly():
            yield
    except (ConversionError, MemoryError):
        raise
    except Exception as error:  # the model's own code may raise anything
        raise UnsupportedModelError(
            f"the model cannot be traced: {type(error).__name__}: {first_line(error)}{located(error)}",
            "give fixed sizes with --input-shape, or try another --task; --debug shows the traceback",
        ) from error
