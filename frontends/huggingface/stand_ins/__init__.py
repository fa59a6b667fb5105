"""What runs in place of some of transformers' code while a model is traced.

Each stand-in computes the same as the original, in a form that a graph can hold. Verification runs the originals.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from transformers.integrations import moe

from ...pytorch.capture import special_cases
from . import packed_images, recurrences, rotary, single_models
from .shortcuts import GENERAL_OUTCOMES, WITH_DELTA_RULE

# Sorts the tokens by expert, and multiplies each group by its expert's weights. Under its own name, transformers
# refuses it for a model that has no experts.
EXPERTS = "sorted_by_expert"
moe.ExpertsInterface.register(EXPERTS, moe.grouped_mm_experts_forward)

# transformers copies these functions into the file of each model that uses them, so they are found by name.
_FUNCTIONS = recurrences.FUNCTIONS | packed_images.FUNCTIONS


@contextlib.contextmanager
def stand_ins(model: Any) -> Iterator[None]:
    files = {type(layer).__module__ for layer in model.modules()}
    with contextlib.ExitStack() as stack:
        # Keep transformers from repeating keys and values for each group of heads: ONNX's Attention can share them.
        stack.enter_context(mock.patch.dict(os.environ, TRANSFORMERS_SDPA_FORCE_GQA="1"))
        outcomes = special_cases.GENERAL_OUTCOMES["transformers"]
        stack.enter_context(mock.patch.dict(outcomes, GENERAL_OUTCOMES))
        for file in (sys.modules[name] for name in files if name.startswith("transformers.")):
            for key, stand_in in (_FUNCTIONS | single_models.FUNCTIONS).items():
                if hasattr(file, name := key.removeprefix(file.__name__.split(".")[-2] + ".")):
                    stack.enter_context(mock.patch.object(file, name, stand_in))
                    outcomes |= WITH_DELTA_RULE if "delta" in name else {}
        for layer in model.modules():
            for attributes in filter(None, (x.attributes_for(layer) for x in (packed_images, rotary, single_models))):
                stack.enter_context(mock.patch.multiple(layer, **attributes))
        yield
