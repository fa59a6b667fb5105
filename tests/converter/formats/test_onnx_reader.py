import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from converter import convert
from converter.errors import ConversionError, UnreadableModelError
from converter.formats.onnx_reader import read_onnx
from converter.ir.weights import FileWeight
from converter.system.source import Source
from tests.onnx_support import parse

MATRIX = np.arange(512, dtype=np.float32).reshape(32, 16)


def read(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return read_onnx(Source(folder / "m.onnx"), folder / "m.onnx")


def holding(*weights):
    model = parse(21, "(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.initializer.extend(weights)
    return model


def external(**entries):
    tensor = TensorProto(name="kernel", data_type=TensorProto.FLOAT, dims=MATRIX.shape, data_location=1)
    tensor.external_data.extend(onnx.StringStringEntryProto(key=key, value=str(text)) for key, text in entries.items())
    return holding(tensor)


@pytest.mark.parametrize("count", [5, 8193])
def test_raw_and_typed_data_of_every_type(count, tmp_path):
    codes = [code for code in TensorProto.DataType.values() if code not in (TensorProto.UNDEFINED, TensorProto.STRING)]
    arrays = {code: (np.arange(count) % 2).astype(helper.tensor_dtype_to_np_dtype(code)) for code in codes}
    raw = [numpy_helper.from_array(array, f"raw{code}") for code, array in arrays.items()]
    typed = [helper.make_tensor(f"typed{code}", code, [count], array) for code, array in arrays.items()]
    weights = read(holding(*raw, *typed), tmp_path).graph.initializers
    for tensor in (*raw, *typed):
        weight = weights[tensor.name].const_value
        assert weight.tobytes() == numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data, tensor.name
        assert isinstance(weight, FileWeight) or count == 5 or not (tensor.raw_data or tensor.float_data)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices, tmp_path):
    model = holding()
    values, places = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert read(model, tmp_path).graph.initializers["w"].const_value.numpy().tolist() == [[0, 7, 0], [0, 0, 8]]
    model.graph.sparse_initializer[0].dims[1] = 2
    with pytest.raises(UnreadableModelError, match="indices of the sparse tensor 'w'"):
        read(model, tmp_path)


def test_a_hub_cache_opens(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    (blobs / "1").write_bytes(external(location="m.data", offset=3).SerializeToString())
    (blobs / "2").write_bytes(b"abc" + MATRIX.tobytes() + b"more")
    (snapshot / "m.onnx").symlink_to(blobs / "1"), (snapshot / "m.data").symlink_to(blobs / "2")
    model = read_onnx(Source(snapshot / "m.onnx"), snapshot / "m.onnx")
    np.testing.assert_array_equal(model.graph.initializers["kernel"].const_value.numpy(), MATRIX)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "other.data"}, "does not exist"),
        ({"location": "m.data", "offset": 4}, "cut short"),
        ({"location": "m.data", "offset": -4}, "cut short"),
        ({"location": "m.data", "offset": "first"}, "damaged"),
        ({"location": "m.data", "length": 8}, "it has 8 bytes"),
        ({"location": "../m.data"}, "outside the model's folder"),
        ({}, "names no file"),
    ],
)
def test_bad_external_data_names_the_tensor(entries, message, tmp_path):
    (tmp_path / "model").mkdir()
    MATRIX.tofile(tmp_path / "m.data"), MATRIX.tofile(tmp_path / "model" / "m.data")
    with pytest.raises(UnreadableModelError, match=f"'kernel'.*{message}"):
        read(external(**entries), tmp_path / "model")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle: the Add node 'a' reads 'y'"),
        ("y = Relu(a)  a = Neg(x)", "'y' reads 'a' before"),
        ("y = Relu(nowhere)", "'nowhere', which nothing before it makes"),
        ("y = Relu(x)  y = Neg(x)", "'y' is given to two tensors"),
        ("a = Relu(x)", "nothing makes the output 'y'"),
    ],
)
def test_bad_structure_names_the_node(nodes, message, tmp_path):
    with pytest.raises(UnreadableModelError, match=message):
        read(parse(21, f"(float[2] x) => (float[2] y) {{ {nodes} }}"), tmp_path)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Transpose<perm=[1,0]>(x)  y = Transpose<perm=[2,0]>(a)",
        "a = Transpose<perm=[1,0]>(x)  y = Transpose<perm=1.5>(a)",
        "a = Concat(x, x)  y = Concat<axis=0>(a, x)",
    ],
)
def test_a_node_that_is_not_valid_is_no_bug_of_a_pass(nodes, tmp_path):
    with pytest.raises(ConversionError, match="not valid ONNX") as caught:
        convert(parse(21, f"(float[2,2] x) => (float[n,2] y) {{ {nodes} }}"), tmp_path / "m.onnx", verify=False)
    assert caught.value.exit_status in (3, 4)


@pytest.mark.parametrize("text", ['[["Relu", "cut', "7", "[[1, 2]]", '[["y", 0, [5], ["Relu", "y"]]]'])
def test_damaged_origins_are_dropped(text, tmp_path):
    model = holding()
    model.graph.node[0].metadata_props.add(key="convert.origins", value=text)
    model.graph.output[0].metadata_props.add(key="convert.source_tensors", value=text)
    onnx.save(model, tmp_path / "source.onnx")
    assert convert(tmp_path / "source.onnx", tmp_path / "m.onnx").verification.status == "passed"


@pytest.mark.parametrize("text", ["[2", "7", "[[2]]", "[1.5]"])
def test_a_damaged_declared_shape_is_dropped(text, tmp_path):
    model = holding()
    model.graph.output[0].metadata_props.add(key="convert.declared_shape", value=text)
    assert not read(model, tmp_path).graph.outputs[0].metadata_props


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        (helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT), "a reference outside a function"),
        (helper.make_attribute("mode", b"\xff"), "not UTF-8"),
        (helper.make_attribute("value", TensorProto(name="t")), "'t' has no element type"),
    ],
)
def test_a_bad_attribute_is_named(attribute, message, tmp_path):
    model = holding()
    model.graph.node[0].attribute.append(attribute)
    with pytest.raises(UnreadableModelError, match=message):
        read(model, tmp_path)


@pytest.mark.parametrize("count", ["", "num_scan_inputs=1.5,", f"num_scan_inputs={2**62},"])
def test_an_invalid_scan_is_refused(count, tmp_path):
    body = "body = b (float[2] row) => (float[2] r) { r = Neg(row) }"
    model = parse(21, f"(float[3,2] x) => (float[3,2] y) {{ y = Scan(x) <{count} {body}> }}")
    with pytest.raises(ConversionError, match="not valid ONNX"):
        convert(model, tmp_path / "m.onnx", verify=False)


def test_damaged_files_convert_or_are_refused(tmp_path):
    model = parse(17, """(float[n,32] x, bool c) => (float[n,16] y) <int64[2] shape={-1,16}> {
        m = MatMul(x, w)  k = Constant<value_float=2.0>()  f = local.Scale<by=3.0>(m)
        y = If(c) <then_branch = a () => (float[n,16] r) { r = Reshape(f, shape) },
                   else_branch = b () => (float[n,16] r) { s = Mul(f, k)  r = HardSwish(s) }> }
        <domain: "local", opset_import: ["": 17]> Scale <by> (x) => (y) {
        k = Constant<value_float: float = @by>()  y = Mul(x, k) }""", ', "local": 1')  # fmt: skip
    model.graph.initializer.append(numpy_helper.from_array(MATRIX, "w"))
    whole, r = model.SerializeToString(), random.Random(0)
    weights = whole.index(MATRIX.tobytes())
    places = [*range(weights), *range(weights + MATRIX.nbytes, len(whole))]
    statuses = set()
    for _ in range(300):
        data = bytearray(whole)
        at = r.choice(places)
        data[at] = r.choice([r.randrange(256), data[at] ^ 1, 0])
        (tmp_path / "m.onnx").write_bytes(data[:at] if r.random() < 0.1 else data)
        try:
            convert(tmp_path / "m.onnx", tmp_path / "out.onnx", from_="onnx", opset=13, verify=False)
            statuses.add(0)
        except ConversionError as error:
            assert error.exit_status in (2, 3, 4), error
            statuses.add(error.exit_status)
    assert {0, 3, 4} <= statuses
