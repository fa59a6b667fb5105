import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from converter import Delegate, Session, SetupError, UnsupportedModelError
from converter.formats.onnx_writer import to_proto
from converter.system.ort import plain_session
from tests.models import images, saved
from tests.support import assert_close, command_json, run_onnx

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
WITH_DET = f"""{HEADER} with_det (float[n, 3, 3] x) => (float[n] y) {{
    a = MatMul(x, w)  b = Tanh(a)  c = Det(b)  d = Abs(c)  y = Sqrt(d) }}"""


class Chosen(Delegate):
    def __init__(self, names):
        self.names = names

    def why_unsupported(self, node):
        return None if node.outputs[0].name in self.names else "not chosen"

    def compile(self, model):
        session = plain_session(to_proto(model).SerializeToString(), threads=1)
        return lambda inputs: dict(zip([y.name for y in session.get_outputs()], session.run(None, inputs), strict=True))


@st.composite
def graphs(draw):
    values, lines = ["x"], []
    for index in range(draw(st.integers(1, 12))):
        a, b = draw(st.sampled_from(values)), draw(st.sampled_from([*values, "w"]))
        captures = (
            f"If(flag) <then_branch = t () => (float[4] t{index}) {{ t{index} = Sub({a}, {b}) }},"
            f" else_branch = e () => (float[4] e{index}) {{ e{index} = Neg({b}) }}>"
        )
        lines.append(
            f"v{index} = " + draw(st.sampled_from([f"Add({a}, {b})", f"Sub({a}, {b})", f"Sin({a})", captures]))
        )
        values.append(f"v{index}")
    outputs = ", ".join(f"float[4] {name}" for name in {values[-1]: 0, draw(st.sampled_from(values[1:])): 0})
    return f"{HEADER} g (float[4] x, bool flag) => ({outputs}) {{ {'  '.join(lines)} }}", draw(
        st.sets(st.sampled_from(values))
    )


@settings(max_examples=60)
@given(graphs())
def test_parts_form_no_cycle_and_keep_the_answers(tmp_path_factory, case):
    text, chosen = case
    folder = tmp_path_factory.mktemp("graph")
    model = saved(folder / "m.onnx", text, {"w": (4,)})
    inputs = {"x": np.float32([1, -2, 3, 0.5]), "flag": np.array(True)}
    with Session(model, delegate=Chosen(chosen)) as session:
        got, parts, runtimes = session.run(inputs), session.save_parts(folder), [part.runtime for part in session.parts]
    assert all(first != second for first, second in itertools.pairwise(runtimes))
    values = dict(inputs)
    for part in map(plain_session, parts):  # a cycle would have a part ask for a value that none before it made
        results = part.run(None, {x.name: values[x.name] for x in part.get_inputs()})
        values |= dict(zip([y.name for y in part.get_outputs()], results, strict=True))
    for name, want in zip(got, run_onnx(model, inputs), strict=True):
        assert_close(got[name], want)
        assert_close(values[name], want)


def test_interleaved_branches_make_one_part(tmp_path):
    text = f"{HEADER} g (float[4] x) => (float[4] y) {{ a = Sin(x) p = Cos(x) b = Sin(a) q = Cos(p) y = Add(b, q) }}"
    with Session(saved(tmp_path / "m.onnx", text, {}), delegate=Chosen({"a", "b", "y"})) as session:
        assert session.parts == [("onnxruntime", 2), ("Chosen", 3)]


def test_openvino_runs_at_float32_without_its_telemetry(tmp_path):
    model = saved(tmp_path / "m.onnx")
    with Session(model, runtime="OpenVINO") as session:
        assert_close(session.run({"x": images()})["scores"], run_onnx(model, images())[0], 1e-5)
    assert "openvino_telemetry" not in sys.modules


def test_what_openvino_lacks_runs_on_onnxruntime(tmp_path):
    model, x = saved(tmp_path / "m.onnx", WITH_DET, {"w": (3, 3)}), images()[..., :3, 0] * 9
    with pytest.raises(UnsupportedModelError, match="--delegate openvino"):
        Session(model, runtime="openvino")
    np.save(tmp_path / "x.npy", x)
    flags = "--delegate", "openvino", "--exclude-operator", "Sqrt", "--save", "y.npz", "--save-parts", "parts"
    report = command_json("run", model, "--input", "x.npy", *flags, cwd=tmp_path)
    assert [(part["runtime"], part["nodes"]) for part in report["parts"]] == [
        ("openvino", 2), ("onnxruntime", 1), ("openvino", 1), ("onnxruntime", 1),
    ]  # fmt: skip
    assert list(report["left_behind"]) == ["Det: OpenVINO cannot read it", "Sqrt: excluded by --exclude-operator"]
    assert len(list((tmp_path / "parts").glob("*.onnx"))) == 4
    assert_close(np.load(tmp_path / "y.npz")["y"], run_onnx(model, x)[0])


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_device_that_is_not_there_is_an_error_that_lists_those_that_are(tmp_path, runtime):
    with pytest.raises(SetupError, match=r"no device 'abacus'[\s\S]*CPU"):
        Session(saved(tmp_path / "m.onnx"), runtime=runtime, device="abacus")


def test_a_plugin_adds_a_delegate(tmp_path):
    (tmp_path / "plugin.py").write_text("""
from converter import Delegate

class Doubling(Delegate, name="doubling"):
    def why_unsupported(self, node):
        return None if node.op_type == "Add" and node.inputs[0] is node.inputs[1] else "it only doubles"

    def compile(self, model):
        (x,), (y,) = model.graph.inputs, model.graph.outputs
        return lambda inputs: {y.name: inputs[x.name] * 2 ** len(model.graph)}
""")
    model = saved(tmp_path / "m.onnx", f"{HEADER} g (float[1] x) => (float[1] y) {{ a = Add(x, x) y = Neg(a) }}", {})
    with Session(model, delegate="doubling", plugins=[tmp_path / "plugin.py"]) as session:
        assert (session.parts[0].runtime, session.run([3])["y"].tolist()) == ("doubling", [-6])
