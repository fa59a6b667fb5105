"""The rule tables. Rules see NCHW and real values, and take the settings that `megengine.fbs` names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from converter.errors import Refusal
from converter.ir.rule_table import RuleTable

T = TypeVar("T")

rule = RuleTable("megengine")
mode = RuleTable("megengine.elemwise", noun="elementwise mode")


def choose(choices: Mapping[str, T], given: str, what: str) -> T:
    if given not in choices:
        raise Refusal(f"the {what} {given} is not supported", f"use {' or '.join(choices)}")
    return choices[given]
