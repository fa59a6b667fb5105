import re
import tomllib

from tests.support import ROOT


def test_the_lowest_protobuf_that_we_claim_loads_our_generated_code():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    generated = "".join(path.read_text() for path in (ROOT / "converter" / "_schemas").glob("*_pb2.py"))
    (version,) = set(re.findall(r"Protobuf Python Version: (\S+)", generated))
    assert f"protobuf>={version}" in dependencies
