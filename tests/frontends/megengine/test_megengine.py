"""Against a real MegEngine, in the Python that $MEGENGINE_PYTHON names."""

import subprocess
from pathlib import Path

import pytest

from benchmarks.rows.megengine import ROWS
from converter import convert
from converter.errors import VerificationError
from converter.frontend.discovery import rules_for

pytestmark = pytest.mark.conformance
FIXTURES = Path(__file__).with_name("fixtures")


def test_every_network_in_every_form(megengine_python, tmp_path, matches_record):
    subprocess.run([megengine_python, "-B", Path(__file__).with_name("record.py"), tmp_path], check=True)
    models = [*tmp_path.glob("*.mge"), *tmp_path.glob("*.tm")]
    assert len(models) > 40
    for model in models:
        if "stateful" not in model.name:
            matches_record(model)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("packed.tested.mge", {}),
        ("packed.unnamed.mge", {}),
        ("packed.nchw44.mge", {"x0": "n,3,h,w"}),
        ("recurrent.v1.mge", {"x0": "steps,n,3"}),
        ("int8.traced.tm", {}),
        ("shapes.traced.tm", {"x": "n,4,h,w"}),
    ],
)
@pytest.mark.conformance_sample
def test_verification(name, shapes, megengine_python, tmp_path):
    settings = {"reference_python": megengine_python, "trust_code": name.endswith(".tm"), "input_shapes": shapes}
    assert convert(FIXTURES / name, tmp_path / "m.onnx", verify=True, **settings).verification.status == "passed"


# In the dump, one operator adds the bias and takes the tanh, so it is fused with the convolution.
@pytest.mark.parametrize(("name", "operator"), [("layers.mge", "Convolution"), ("layers.traced.tm", "F.tanh")])
def test_a_wrong_rule_is_found_at_its_layer(name, operator, megengine_python, tmp_path, monkeypatch):
    monkeypatch.setitem(rules_for("megengine.elemwise").rules, "TANH", lambda b, x: b.Sigmoid(x))
    with pytest.raises(VerificationError) as failure:
        convert(FIXTURES / name, tmp_path / "m.onnx", reference_python=megengine_python, trust_code=True)
    divergence = failure.value.report.verification.first_divergence
    assert divergence.operator == operator
    assert "tanh" in (divergence.name + divergence.message).lower()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_resnet_50(row, megengine_python, tmp_path):
    row.prepare(tmp_path)
    model = tmp_path / row.arguments[0]
    report = convert(model, tmp_path / "m.onnx", verify=True, reference_python=megengine_python, trust_code=True)
    assert report.verification.max_error < 1e-4
