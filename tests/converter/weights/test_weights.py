import numpy as np
import onnx
import pytest

from converter import UsageError, weights
from tests.models import contents, images, saved, seeded
from tests.support import command_json, run_onnx

BRANCHING = """
<ir_version: 10, opset_import: ["" : 21]>
branching (float[2, 32] x, bool flag) => (float[2, 32] y) {
    outer = Neg(x)
    y = If(flag) <then_branch = yes () => (float[2, 32] a) { twice = Add(outer, outer)  a = MatMul(twice, inner) },
                  else_branch = no () => (float[2, 32] b) { b = Identity(x) }>
}"""


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "m.onnx")


def places(path):
    return {weight.name: weight.location for weight in weights.list_weights(path) if weight.location}


def answers(path):
    onnx.checker.check_model(path, full_check=True)
    return run_onnx(path, images())[0].tolist()


def test_out_and_in_again_gives_the_same_model(model, tmp_path):
    original, want = onnx.load(model), answers(model)
    assert command_json("weights", "externalize", model)["files"] == [str(model), f"{model}.data"]
    listed = command_json("weights", "list", model)["weights"]
    assert listed[1] == {
        "name": "b1", "type": "float32", "shape": [16], "bytes": 64, "location": None, "offset": None, "length": None,
    }  # fmt: skip
    assert (listed[2]["location"], listed[2]["offset"], listed[2]["length"]) == ("m.onnx.data", 4096, 9216)
    assert answers(model) == want
    weights.inline(model, tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == original


def test_append_adds_and_update_moves(model, tmp_path):
    want = answers(model)
    weights.externalize(model, data="a.bin", tensors=["w1"])
    start = (tmp_path / "a.bin").read_bytes()
    weights.externalize(model, data="a.bin", tensors=["b1"], append=True)
    assert (tmp_path / "a.bin").read_bytes().startswith(start)
    weights.externalize(model, data="b.bin", tensors=["w1", "w2"], update=True)
    assert places(model) == {"w1": "b.bin", "b1": "a.bin", "w2": "b.bin"}
    assert answers(model) == want


def test_rewriting_the_file_that_the_model_reads_loses_nothing(model, tmp_path):
    want = answers(model)
    weights.externalize(model, tensors=["w3"])
    weights.externalize(model, tensors=["w1"])
    assert places(model) == {"w1": "m.onnx.data", "w3": "m.onnx.data"}
    assert answers(model) == want
    assert list(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]


def test_a_copy_elsewhere_takes_all_its_weights_and_files_can_be_bounded(model, tmp_path):
    weights.externalize(model, tensors=["w1"])
    copy = tmp_path / "far" / "copy.onnx"
    weights.externalize(model, copy, max_file_size="16 KiB")
    assert places(copy) == {"w1": "copy.onnx.data", "w2": "copy.onnx.data", "w3": "copy.onnx.data.1"}
    assert answers(copy) == answers(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensors": ["w2", "w4"]}, "no weight 'w4'"),
        ({"tensors": ["w1"]}, "--update"),
        ({"data": "none.bin", "append": True}, "to append to"),
        ({"data": "m.onnx"}, "both be"),
        ({"output": "other.onnx", "data": "m.onnx.data"}, "overwrite"),
        ({"max_file_size": "large"}, "invalid size"),
    ],
)
def test_a_refusal_changes_nothing(model, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    weights.externalize(model, tensors=["w1"])
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=message):
        weights.externalize(model, **options)
    assert contents(tmp_path) == before


def test_narrow_types_held_in_int32_data_are_narrowed(tmp_path):
    model = seeded("""<ir_version: 10, opset_import: ["" : 21]> g () => (int8[3] y) { y = Identity(w) }""")
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT8, [3], [-1, 2, -128]))
    onnx.save(model, tmp_path / "m.onnx")
    weights.externalize(tmp_path / "m.onnx", tensors=["w"])
    assert run_onnx(tmp_path / "m.onnx")[0].tolist() == [-1, 2, -128]


@pytest.mark.parametrize("name", ["b1", "w1", "w2"])
def test_a_weight_is_replaced_whichever_way_it_is_stored(model, name):
    weights.externalize(model, tensors=["w2", "w3"])
    before = {weight.name: weights.read_weight(model, weight.name) for weight in weights.list_weights(model)}
    weights.replace_weight(model, name, before[name] + 1)
    for tensor in onnx.load(model).graph.initializer:
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), before[tensor.name] + (tensor.name == name))
    assert set(places(model)) == {"w2", "w3"}
    with pytest.raises(UsageError, match="not float64"):
        weights.replace_weight(model, name, before[name].astype(float))


def test_the_tools_enter_subgraphs(tmp_path):
    model, path = seeded(BRANCHING), tmp_path / "m.onnx"
    inner = onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32), "inner")
    model.graph.node[1].attribute[0].g.initializer.append(inner)
    onnx.save(model, path)
    weights.externalize(path)
    assert places(path) == {"inner": "m.onnx.data"}
    nodes = list(weights.walk_nodes(path))
    assert [node.op_type for node in nodes] == ["Neg", "If", "Add", "MatMul", "Identity"]
    assert [value.name for value in weights.captured_values(nodes[1].attributes["then_branch"].value)] == ["outer"]
    assert {"flag", "inner", "twice", "b"} <= {value.name for value in weights.walk_values(path)}
    weights.inline(path)
    assert onnx.load(path) == model
