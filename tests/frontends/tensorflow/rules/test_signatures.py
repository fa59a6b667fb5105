"""Files leave out attributes that equal their defaults, so the rules' signatures must match TensorFlow's registry."""

import inspect

import pytest

from converter._schemas import tensorflow_pb2 as pb
from converter_frontends.tensorflow.files.protobuf import attribute_value
from converter_frontends.tensorflow.graph.output_names import OUTPUT_NAMES
from converter_frontends.tensorflow.lowering.walk import INERT_ATTRIBUTES
from converter_frontends.tensorflow.rules import rule

registry = pytest.importorskip("tensorflow.python.framework.op_def_registry")
# One rule serves several ranks, and these defaults mean the same at each.
ALIKE = {"data_format": ["NHWC", "NDHWC", "CHANNELS_LAST"], "dilations": [[], [1] * 4, [1] * 5]}


def misfits(operator):
    definition, parameters = registry.get(operator), inspect.signature(rule.rules[operator]).parameters
    of_inputs = {name for x in definition.input_arg for name in (x.type_attr, x.type_list_attr)}
    for attribute in definition.attr:
        name = attribute.name
        if name not in parameters or parameters[name].kind != inspect.Parameter.KEYWORD_ONLY:
            if name not in INERT_ATTRIBUTES | of_inputs and attribute.type not in ("type", "list(type)"):
                yield f"{operator} does not take {name}"
        elif attribute.HasField("default_value"):
            want = attribute_value(pb.Attribute.FromString(attribute.default_value.SerializeToString()))
            got = list(default) if isinstance(default := parameters[name].default, tuple) else default
            if got != (pytest.approx(want) if isinstance(want, float) else want) and not all(
                x in ALIKE.get(name, ()) for x in (got, want)
            ):
                yield f"{operator} has {name}={got}, not {want}"
    outputs = [x.name + f"*{x.number_attr}" * bool(x.number_attr) for x in definition.output_arg]
    if len(outputs) > 1 and OUTPUT_NAMES.get(operator, "").split() != outputs:
        yield f"{operator} has the outputs {outputs}"


def test_rules_take_every_attribute_with_its_default():
    assert [misfit for operator in rule.rules for misfit in misfits(operator)] == []
