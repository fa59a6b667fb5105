"""A few steps of decoding, which give the samples that a decoder is verified on.

Verification compares a graph with the step that it was traced from. That would miss a state that the step loses, so
the steps are also compared with transformers' own `generate`, which builds its own cache and inputs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from converter.errors import UnsupportedModelError
from converter.ir.program import Arrays

from .part import Function, Run, Tensors
from .state import as_past

_CACHED_STEPS = 3
_TOLERANCE = 1e-3  # of the largest logit


def decoding_steps(
    run: Run, function: Function, first: Arrays, after: Callable[[Any], Arrays], prompt: Arrays | None
) -> list[Arrays]:
    """The inputs of each step. `after` takes the tokens chosen so far, and gives the inputs that change with them."""
    wanted = run(_generated, prompt) if prompt else {}
    steps, chosen = [first], []
    for at in range(_CACHED_STEPS):
        answers = run(function, steps[-1])
        logits = answers["logits"][:, -1]
        if wanted:
            _confirm(logits, wanted["logits"][:, at], at)
        chosen.append(wanted["tokens"][:, at] if wanted else logits.argmax(-1))
        steps.append(steps[-1] | as_past(answers) | after(np.stack(chosen, 1)))
    return steps


def _generated(model: Any, **prompt: Any) -> Tensors:
    start = {"decoder_start_token_id": int(prompt["decoder_input_ids"][0, 0])} if "decoder_input_ids" in prompt else {}
    try:
        found = transformers.GenerationMixin.generate(
            model, **prompt, **start, min_new_tokens=_CACHED_STEPS, max_new_tokens=_CACHED_STEPS, do_sample=False,
            num_beams=1, num_return_sequences=1, use_cache=True, output_logits=True, return_dict_in_generate=True,
        )  # fmt: skip
    except MemoryError:
        raise
    except Exception:  # custom code is often too old for `generate`, and its steps can still be verified
        return {}
    return {"logits": torch.stack(found.logits, 1), "tokens": found.sequences[:, -_CACHED_STEPS:]}


def _confirm(logits: Any, wanted: Any, step: int) -> None:
    scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)  # some models rule tokens out with the lowest float
    if not np.allclose(logits, wanted, rtol=0, atol=_TOLERANCE * scale, equal_nan=True):
        raise UnsupportedModelError(
            f"the model generates in a way of its own: at step {step + 1}, a call of it with the usual inputs and "
            "cache gives other logits than transformers' generate",
            "build one step in a Python function, and convert that: see docs/pytorch.md",
        )
