"""Marks for tests of what some releases of a library lack."""

from importlib import import_module

import pytest
from packaging.version import Version


def is_older(library, release):
    return Version(import_module(library).__version__).release < Version(release).release


def needs(library, release, feature):
    """`release` is the oldest one that is known to have the feature."""
    return pytest.mark.skipif(is_older(library, release), reason=f"{feature} needs {library} {release}")


def needs_torchscript():
    return pytest.mark.skipif(not hasattr(import_module("torch").jit, "script"), reason="this torch has no TorchScript")
