import math

import pytest

from converter import convert
from converter.errors import UnreadableModelError
from converter_frontends.caffe.text import Word, parse
from tests.frontends.caffe.nets import declared, layer


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("a: 0x1F a: 010, a: -7; a: 0", {"a": [31, 8, -7, 0]}),
        ("a: [1.f, -.5F, 1e-1, 2E+2, 3f] b: []", {"a": [1.0, -0.5, 0.1, 200.0, 3.0], "b": []}),
        (
            "a: 'x # \"' \"y\" # a comment's { \n b: '\\x41\\101\\n\\u7f51\\347\\273\\234'",
            {"a": ['x # "y'], "b": ["AA\n网络"]},
        ),
        ("a { b: 1 } a: < b: 2 > a: [{}, < c {} >]", {"a": [{"b": [1]}, {"b": [2]}, {}, {"c": [{}]}]}),
    ],
)
def test_syntax(text, fields):
    assert parse(text, "f") == fields


def test_words_differ_from_strings():
    word, string, negative = parse("a: [MAX, 'MAX', -inf]", "f")["a"]
    assert (type(word), type(string), float(negative)) == (Word, str, -math.inf)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a {\n  top = 'x'\n}", "line 2, column 7: expected ':' or '{' after 'top', and found '='"),
        ("a: 1\nb {\n c: 1\n", "line 4, column 1: .* the '}' that closes line 2, and found the end"),
        ("a { b: 1 >", "column 10"),
        ("a: 'open\nb: 1", "line 1, column 4: expected a closing quote"),
        ("a: [1 2]", "column 7: expected ',' or ']'"),
        ("a: 089", "expected a value, and found '089'"),
        ("a: 1x", "expected a value"),
        ("a:", "expected a value, and found the end"),
        ("a: '\\q'", "escape"),
        ("a: '\\xff'", "escape"),
        ("a {" * 1000, "nesting"),
    ],
)
def test_errors_give_their_place(text, message):
    with pytest.raises(UnreadableModelError, match=message):
        parse(text, "f")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("gbk", "\n")])
def test_comments_and_line_ends_of_any_editor(encoding, newline, tmp_path):
    text = "# 网络\n" + declared(x=[2]) + layer("ReLU")
    (tmp_path / "net.txt").write_text(text, encoding=encoding, newline=newline)
    assert convert(tmp_path / "net.txt", tmp_path / "m.onnx", verify=False).nodes == 1


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "net.prototxt").write_text(declared(x=[2]) + layer("ReLU", tops="网络"), encoding="gbk")
    with pytest.raises(UnreadableModelError, match=r"line 2, .* not UTF-8"):
        convert(tmp_path / "net.prototxt", tmp_path / "m.onnx")
