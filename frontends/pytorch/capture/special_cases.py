"""Tests of sizes in well-known libraries that only save work: one side of each is right for every size.

Knowing that saves a second trace and an If. A test that is not listed, or is worded anew, is traced like any other.
"""

from __future__ import annotations

import linecache
from types import FrameType

# By package: the text of a test, and the outcome that leads to its general side.
GENERAL_OUTCOMES = {
    "transformers": {
        "not self.is_initialized or self.keys.numel() == 0": False,
        "if batch_size != position_ids.shape[0]:": True,
    },
    "diffusers": {
        "if dim % default_overall_up_factor != 0:": True,
    },
}


def general_outcome(frame: FrameType) -> bool | None:
    """The outcome that serves every size, if the frame is making one of these tests."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return next((outcome for test, outcome in GENERAL_OUTCOMES.get(package, {}).items() if test in line), None)
