import pytest

from converter import UsageError
from converter.options import Options, parse_bytes, parse_shape


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("batch,3,224,224", ("batch", 3, 224, 224)),
        ("1x3x224x224", (1, 3, 224, 224)),
        ("1 X 3 x 8", (1, 3, 8)),
        ("Nx3xHxW", ("N", 3, "H", "W")),
        ("batchx128", ("batch", 128)),
        ("?x-1x4", (None, None, 4)),
        (" [1, max_len, -1] ", (1, "max_len", None)),
        ("(None, 28,)", (None, 28)),
        ("1 3 höhe", (1, 3, "höhe")),
        ("max_boxes", ("max_boxes",)),
        ("x", ("x",)),
        ("[]", ()),
        (["n", 3, None, -1], ("n", 3, None, None)),
    ],
)
def test_shapes_as_people_type_them(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["1,,3", "1,-2", "1.5,3", "2n,3", "1;3", "~1"])
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(UsageError, match="invalid dimension"):
        parse_shape(text)


def test_sizes_in_bytes():
    assert [parse_bytes(size) for size in (4096, "500MB", "1.5 gib", "2k")] == [4096, 5 * 10**8, 3 << 29, 2000]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tolerance": "small"}, "--tolerance cannot be 'small'"),
        ({"tolerance": float("nan")}, "--tolerance cannot be nan"),
        ({"min_cosine": 5}, "less than or equal to 1"),
        ({"input_shapes": [1, 4]}, "--input-shape cannot be"),
        ({"verify": "perhaps"}, "valid boolean"),
        ({"weights": 3}, "--weights cannot be 3"),
        ({"opst": 17}, "did you mean 'opset'"),
    ],
)
def test_values_of_the_wrong_type_are_wrong_use(given, message):
    with pytest.raises(UsageError, match=message):
        Options.of(**given)


def test_each_option_lands_in_its_group():
    options = Options.of(plugins="rules.py", to="ONNX", precision="FP16", verify="no", opset=None)
    assert [path.name for path in options.source.plugins] == ["rules.py"]
    assert (options.output.to, options.output.opset) == ("onnx", None)
    assert options.compression.precision == "fp16"
    assert options.verification.verify is False
