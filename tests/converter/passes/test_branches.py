import numpy as np
import onnx
import pytest

from converter import convert
from tests.converter.passes.support import normal
from tests.support import assert_close, run_onnx

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
main (float[batch, width] x, bool narrow) => (float[batch, 1] y) <float[2, 1] a = {1, 2}, float[3, 1] b = {1, 2, 3}> {
    y = If(narrow) <then_branch = one () => (float[batch, 1] p) { p = MatMul(x, a) },
                    else_branch = other () => (float[batch, 1] q) { q = MatMul(x, b) }>
}
"""


def test_branch_that_a_fixed_size_rules_out_becomes_a_check(tmp_path):
    path, x = tmp_path / "m.onnx", normal(4, 2)
    convert(onnx.parser.parse_model(MODEL), path, input_shapes={"x": "batch,2"}, verify=False)
    assert_close(run_onnx(path, x, True)[0], x @ np.float32([[1], [2]]))
    with pytest.raises(Exception, match="check: narrow == True"):
        run_onnx(path, x, False)
