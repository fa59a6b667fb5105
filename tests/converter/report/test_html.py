from html.parser import HTMLParser

from converter.report import Comparison, ModelReport, Problem, Report, TensorInfo, Verification
from converter.report.html import render_page


def tags_and_text(name):
    layer, tensor = Comparison(name, False, 0.5, message=name, operator=name), TensorInfo(name, name, [name])
    result = Verification("failed", name, 0.5, Problem(name, name, name), 0.1, cause=name, notes=[name])
    result.outputs = result.layers = [layer]
    page = render_page(name, Report(models={name: ModelReport([tensor], [tensor], 1, result)}))
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(page.encode().decode())
    return tags, "".join(texts)


def test_names_stay_text_in_every_place():
    name = "</title></svg>\"'><script>$sections</script><img src=x>&amp;"
    (tags, text), (plain_tags, plain_text) = tags_and_text(name + "\x1b\u202e\ud800"), tags_and_text("NAME")
    assert tags == plain_tags
    assert text == plain_text.replace("NAME", name + r"\x1b\u202e\ud800")
