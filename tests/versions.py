"""Marks for tests of what an older release of a library lacks. `make test-floors` skips them."""

from importlib import import_module

import pytest
from packaging.version import Version


def is_older(library, release):
    return Version(import_module(library).__version__).release < Version(release).release


def needs(library, release, feature):
    """`release` is the oldest one that is known to have the feature."""
    return pytest.mark.skipif(is_older(library, release), reason=f"{feature} needs {library} {release}")
