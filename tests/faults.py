"""Kills and failures at each call that changes the disk."""

import itertools
import os
import signal

STEPS = ("replace", "rename", "fsync", "unlink")


def at_step(number, action):
    """Stand-ins for the calls that change the disk, which take `action` in place of the one with this number."""
    counter = itertools.count()

    def wrapped(real):
        return lambda *arguments, **settings: action() if next(counter) == number else real(*arguments, **settings)

    return {name: wrapped(getattr(os, name)) for name in STEPS}


def in_child(work):
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def killed_at(number, work):
    def doomed():
        vars(os).update(at_step(number, lambda: os.kill(os.getpid(), signal.SIGKILL)))
        work()

    status = os.waitstatus_to_exitcode(os.waitpid(in_child(doomed), 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0
