"""`--target`: finding the profile, choosing the opset, and fitting a model to the runtime."""

from __future__ import annotations

import dataclasses

import onnx_ir as ir

from converter.errors import UnsupportedModelError, UsageError
from converter.formats.cir import snapshot
from converter.formats.onnx_file import MESSAGE_LIMIT
from converter.ir.checks import constraints_of
from converter.ir.nodes import all_nodes, fed_inputs
from converter.ir.program import Program
from converter.ir.weights import weight_of
from converter.opsets import convert_opset
from converter.options import DEFAULT_OPSET, Options, OutputOptions
from converter.passes import optimize
from converter.pipeline.read import read_program
from converter.report import Problem, Target
from converter.system import ort
from converter.system.source import Source
from converter.targets import Profile, profile_named
from converter.targets.fitting import dynamic_inputs, fit, misfits
from converter.targets.onnxruntime import old_faults
from converter.targets.onnxruntime.checks import drop_checks
from converter.targets.onnxruntime.edges import write_exact_forms
from converter.targets.onnxruntime.kernels import cast_around_missing_kernels
from converter.targets.registry import targets_added_temporarily
from converter.targets.runtimes.onnxruntime import WITHOUT_TARGET

_ROOM_FOR_THE_GRAPH = 64 << 20


def read_with_profile(source: Source, options: Options) -> tuple[Program, Profile]:
    """The `--plugin` files run while the source is read, and may add the profile."""
    with targets_added_temporarily():
        if not options.source.plugins:
            _profile_for(options.output)  # so that a wrong name is refused before a long read
        return read_program(source, options.source), _profile_for(options.output)


def _profile_for(options: OutputOptions) -> Profile:
    profile = profile_named(options.target) if options.target else WITHOUT_TARGET
    if options.opset and options.opset not in profile.opsets:
        raise UsageError(
            f"--target {profile.name} takes opsets {profile.oldest_opset} to {profile.newest_opset} only",
            f"leave out --opset, which gives {profile.opset}",
        )
    if options.opset and options.opset > ort.newest_opset():
        raise UsageError(
            f"onnxruntime {ort.onnxruntime().__version__} cannot check a model of opset {options.opset}",
            f"--opset {ort.newest_opset()}, or pip install --upgrade onnxruntime",
        )
    if profile.opset > DEFAULT_OPSET and old_faults.is_installed():  # it lacks kernels of later opsets
        return dataclasses.replace(profile, opset=max(DEFAULT_OPSET, profile.oldest_opset))
    return profile


def opset_for(model: ir.Model, profile: Profile, *, from_onnx: bool) -> int:
    """A model read from ONNX keeps its opset, if the runtime takes that."""
    own = model.opset_imports.get("", profile.opset)
    return own if from_onnx and (own in profile.opsets or not profile.name) else profile.opset


def fit_or_refuse(model: ir.Model, profile: Profile, unchecked: list[str]) -> Target:
    if problems := dynamic_inputs(model, profile):
        raise UnsupportedModelError(f"{profile.runtime} takes no part of a model with dynamic sizes", None, problems)
    problems = _fitted(model, profile)
    if problems and not profile.falls_back:
        count = f"{len(problems)} node{'s' * (len(problems) > 1)}"
        raise UnsupportedModelError(f"{count} cannot run in {profile.runtime}", None, problems)
    types = {value.dtype for value in (*fed_inputs(model.graph), *model.graph.outputs)}
    notes = [note for dtype, note in profile.notes.items() if dtype in types]
    return Target(profile.name, profile.runtime, on_cpu=problems, unchecked=unchecked, notes=notes)


def _fitted(model: ir.Model, profile: Profile) -> list[Problem]:
    """Whatever the target, onnxruntime checks the result first, so that must have its kernels too."""
    cast_around_missing_kernels(model)
    if fit(model, profile):
        cast_around_missing_kernels(model)
    return misfits(model, profile)


def takes_one_file(model: ir.Model, profile: Profile, options: OutputOptions) -> bool:
    if options.inline_weights or options.data or not profile.inline_weights:
        return options.inline_weights
    weights = {weight for node in all_nodes(model.graph) for x in node.inputs if (weight := weight_of(x)) is not None}
    return sum(weight.nbytes for weight in weights) < MESSAGE_LIMIT - _ROOM_FOR_THE_GRAPH


def inspect_for(program: Program, profile: Profile) -> Target:
    """An ONNX file is judged as it is. Any other source is judged as `--target` would convert it."""
    target = Target(profile.name, profile.runtime)
    target.verification.reason = "inspect does not run the model"
    for model in program.models.values():
        problems = _left_after_converting(snapshot(model)(), program.framework, profile)
        if program.framework == "onnx":
            problems = _with_cures(misfits(model, profile), problems, profile)
            if (opset := model.opset_imports.get("", profile.opset)) not in profile.opsets:
                target.notes.append(f"its opset is {opset}, and the profile is for opsets {profile.oldest_opset} to "
                                    f"{profile.newest_opset}: convert it with --target {profile.name}")  # fmt: skip
        target.refused += dynamic_inputs(model, profile)
        (target.on_cpu if profile.falls_back else target.refused).extend(problems)
        target.unchecked += [] if profile.enforces_checks else constraints_of(model.graph)
    return target


def _left_after_converting(model: ir.Model, framework: str, profile: Profile) -> list[Problem]:
    drop_checks(model)
    if framework != "onnx":
        write_exact_forms(model, framework)
    try:
        convert_opset(model, opset_for(model, profile, from_onnx=framework == "onnx"))
    except UnsupportedModelError as error:
        return list(error.problems) or [Problem("", "model", error.message, error.hint)]
    optimize(model)
    return _fitted(model, profile)


def _with_cures(problems: list[Problem], left: list[Problem], profile: Profile) -> list[Problem]:
    """Say which problems converting would mend."""
    lasting, hint = {problem.name for problem in left}, f"convert it with --target {profile.name}, which replaces it"
    return [x if lasting & {x.name, ""} else dataclasses.replace(x, hint=hint) for x in problems]
