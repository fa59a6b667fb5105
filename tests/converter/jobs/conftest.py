import os

import pytest
import yaml

from tests.converter.jobs.file_server import serving
from tests.support import command_json


@pytest.fixture
def server(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with serving() as served:
        yield served


@pytest.fixture
def batch(tmp_path):
    """Writes a manifest where models are given, and runs it."""

    def run(*flags, status=0, env=None, **models):
        if models:
            (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": models}, sort_keys=False))
        return command_json("batch", "models.yaml", "--cache", "cache", *flags, cwd=tmp_path, status=status, env=env)

    return run
