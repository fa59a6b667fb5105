"""Counts the work that each function does. Unlike a timing, the counts are the same on a busy machine."""

import gc
import sys
import tracemalloc
from collections import Counter
from unittest import mock

import onnx_ir as ir

# Methods that may walk their whole list or tuple without calling any Python code.
_SCANNING = {"index", "count", "remove", "insert", "sort", "reverse"}


def _same(first, second):
    return first is second


def measure(action):
    """By function name: its calls, the items that its list methods scan, and the bytes allocated at each call site."""
    calls, scanned, allocated, largest = Counter(), Counter(), Counter(), Counter()
    held = 0

    def count(frame, event, callee):
        nonlocal held
        if event == "c_call" and callee.__name__ in _SCANNING and isinstance(callee.__self__, list | tuple):
            scanned[frame.f_code.co_qualname] += len(callee.__self__)
        if event != "call":
            return
        # Memory is sampled only at calls, for speed. What was allocated since the last call counts for this call site.
        grown, caller = (
            tracemalloc.get_traced_memory()[1] - held,
            (frame.f_back.f_code.co_qualname, frame.f_back.f_lasti),
        )
        calls[frame.f_code.co_qualname] += 1
        allocated[caller] += grown
        if grown > largest[caller]:
            largest[caller] = grown
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()

    # With `__eq__` written in Python, each comparison of `node in some_list` counts as a call.
    with mock.patch.object(ir.Node, "__eq__", _same), mock.patch.object(ir.Value, "__eq__", _same):
        gc.disable()
        tracemalloc.start()
        sys.setprofile(count)
        try:
            action()
        finally:
            sys.setprofile(None)
            tracemalloc.stop()
            gc.enable()
    # Leave out each call site's largest allocation: it may be a process-wide cache that happened to grow.
    return {"calls": calls, "scanned items": scanned, "bytes": allocated - largest}
