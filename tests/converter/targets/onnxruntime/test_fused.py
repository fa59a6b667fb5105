import json

import numpy as np
import onnx
import pytest

from converter import convert
from converter.system.ort import onnxruntime
from converter.targets.onnxruntime.fused.shared_cache import SHARES_BUFFER
from tests.models import saved
from tests.onnx_support import answers, assert_same_answers, parse, rewriting_session
from tests.support import assert_close, operators, run_onnx
from tests.versions import needs

HEADS, SIZE = 2, 8


def shares_buffer(path):
    return any(entry.key == SHARES_BUFFER for entry in onnx.load(path, load_external_data=False).graph.metadata_props)


@pytest.fixture(scope="module", params=["Llama", "Mistral", "Qwen3", "GPT2"])
def decoder(request, tmp_path_factory):
    """A model, and its conversion. Mistral's mask has a window, and Qwen3 normalizes each head."""
    import torch
    import transformers

    torch.manual_seed(0)
    folder, name = tmp_path_factory.mktemp(request.param), request.param
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": HEADS}
    sizes = {"n_embd": HEADS * SIZE, "n_head": HEADS} if name == "GPT2" else sizes | {"head_dim": SIZE}
    sizes |= {"sliding_window": 4} if name == "Mistral" else {}
    config = getattr(transformers, f"{name}Config")(vocab_size=50, num_hidden_layers=2, initializer_range=0.2, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder / "source")
    convert(folder / "source", f"{folder}/out/", target="onnxruntime", verify=True)
    return model, folder / "out/onnx/model.onnx"


def text(model):
    """Rows that are whole, padded on the left, and padded in the middle, with odd positions; and their logits."""
    import torch

    random = np.random.default_rng(0)
    ids, positions = random.integers(0, 50, (3, 9)), np.minimum(random.integers(0, 9, (3, 9)), np.arange(9))
    mask = np.array([[1] * 9, [0] * 5 + [1] * 4, [1, 1, 0, 0, 1, 1, 1, 0, 1]])
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    with torch.no_grad():
        return inputs, model(**{name: torch.from_numpy(x) for name, x in inputs.items()}).logits.numpy()


def chunks(inputs):
    for start, stop in ((0, 3), (3, 4), (4, 8), (8, 9)):
        yield {name: x[:, 0 if "mask" in name else start : stop].copy() for name, x in inputs.items()}


def caches(length, fill=0):
    names = [f"past_key_values.{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    return {name: np.full((3, HEADS, length, SIZE), fill, np.float32) for name in names}


@needs("onnxruntime", "1.32", "fused attention")
def test_a_decoder_takes_any_padding_positions_and_chunks(decoder):
    model, path = decoder
    assert operators(path).count("GroupQueryAttention") == 2
    assert not {"Transpose", "Attention", "Softmax"} & {*operators(path)}
    (inputs, want), cache, session, logits = text(model), caches(0), rewriting_session(path), []
    for chunk in chunks(inputs):
        own, *presents = session.run(None, chunk | cache)
        cache = dict(zip(cache, presents, strict=True))
        logits.append(own)
    assert_close(np.concatenate(logits, 1), want, 1e-4)
    assert presents[0].shape == (3, HEADS, 9, SIZE)


@needs("onnxruntime", "1.32", "fused attention")
def test_past_and_present_may_share_a_buffer(decoder):
    model, path = decoder
    assert shares_buffer(path)
    assert json.loads((path.parents[1] / "genai_config.json").read_text())["search"][SHARES_BUFFER] is True
    makers = {name: node.op_type for node in onnx.load(path).graph.node for name in node.output}
    assert {makers[name] for name in makers if name.startswith("present")} == {"GroupQueryAttention"}
    (inputs, want), session, logits = text(model), rewriting_session(path), []
    buffers = {name: onnxruntime().OrtValue.ortvalue_from_numpy(x) for name, x in caches(12, np.nan).items()}
    for chunk in chunks(inputs):
        binding = session.io_binding()
        binding.bind_output("logits")
        for name, x in chunk.items():
            binding.bind_cpu_input(name, x)
        for name, buffer in buffers.items():
            binding.bind_ortvalue_input(name, buffer)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffer)
        session.run_with_iobinding(binding)
        logits.append(binding.get_outputs()[0].numpy().copy())
    assert_close(np.concatenate(logits, 1), want, 1e-4)


@pytest.mark.parametrize("mask_length", [1, 5, 8], ids=["only the new token", "one too short", "too long"])
def test_a_mask_that_does_not_fit_the_cache_stops_the_model(decoder, mask_length):
    token = {"input_ids": np.ones((3, 1), np.int64), "position_ids": np.full((3, 1), 5)}
    with pytest.raises(Exception, match=r"check: .*total_sequence_length|GroupQueryAttention"):
        run_onnx(decoder[1], token | caches(5) | {"attention_mask": np.ones((3, mask_length), np.int64)})


CACHED = """(float[1, 2, s, 8] q, float[1, 2, p, 16] past) => (float[1, 2, s, 8] y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] last = {-1}> {
    k = Sin(q)  v = Cos(q)  pk, pv = Split<axis = 3, num_outputs = 2>(past)
    keys = Concat<axis = 2>(pk, k)  values = Concat<axis = 2>(pv, v)
    a = Shape(past)  cached = Gather(a, two)  b = Shape(q)  new = Gather(b, two)  total = Add(cached, new)
    j = Range(zero, total, one)  row = Range(cached, total, one)  i = Unsqueeze(row, last)  next = Add(i, one)
    MASK
    y = Attention(q, keys, values, mask) }"""


@pytest.mark.parametrize(
    ("mask", "causal"),
    [
        ("mask = LessOrEqual(j, i)", True),
        ("mask = Greater(next, j)", True),
        ("mask = Less(j, i)", True),
        ("c = GreaterOrEqual(i, j)  d = Greater(j, one)  mask = And(d, c)", True),
        ("mask = LessOrEqual(j, next)", False),
        ("mask = LessOrEqual(i, j)", False),
        ("c = LessOrEqual(j, i)  d = Greater(j, two)  mask = Or(c, d)", False),
    ],
)
@needs("onnxruntime", "1.32", "fused attention")
def test_only_a_mask_that_is_proven_causal_is_fused(tmp_path, mask, causal):
    model = parse(23, CACHED.replace("MASK", mask))
    convert(model, path := tmp_path / "out.onnx", target="onnxruntime")
    assert ("GroupQueryAttention" in operators(path), shares_buffer(path)) == (causal, False)
    assert_same_answers(model, path)
    assert_same_answers(model, path, {"past": np.zeros((1, 2, 0, 16), np.float32)})


@needs("onnxruntime", "1.32", "fused attention")
def test_attention_without_a_cache_splits_its_own_heads(tmp_path):
    model = parse(
        23,
        """(float[n, s, 16] x) => (float[n, s, 16] y)
        <int64[4] heads = {0, 0, 2, 8}, int64[3] whole = {0, 0, 16}> {
        a = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(a)
        b = Sin(x)  c = Reshape(b, heads)  k = Transpose<perm = [0, 2, 1, 3]>(c)
        d = Attention<is_causal = 1, scale = 0.7>(q, k, k)  e = Transpose<perm = [0, 2, 1, 3]>(d)
        y = Reshape(e, whole) }""",
    )
    convert(model, path := tmp_path / "out.onnx", target="onnxruntime")
    assert operators(path) == ["Sin", "Attention"]
    assert_same_answers(model, path)


@pytest.mark.parametrize("inputs", [40, 64, 200])
def test_low_bit_products_equal_the_standard_form(tmp_path, inputs):
    graph = f"""<ir_version: 10, opset_import: ["" : 21]>
    products (float[n, {inputs}] x) => (float[n, 7] y) {{
        a = MatMul(x, first)  b = MatMul(a, second)  y = MatMul(b, head) }}"""
    source = saved(tmp_path / "m.onnx", graph, {"first": (inputs, 256), "second": (256, 192), "head": (192, 7)})
    convert(source, standard := tmp_path / "standard.onnx", quantize="int4")
    convert(source, fused := tmp_path / "own.onnx", quantize="int4", target="onnxruntime")
    nodes = onnx.load(fused).graph.node
    assert [(node.op_type, onnx.helper.get_node_attr_value(node, "bits")) for node in nodes] == [
        ("MatMulNBits", bits) for bits in (4, 4, 8)
    ]
    x = np.random.default_rng(0).normal(size=(3, inputs)).astype(np.float32)
    assert_close(run_onnx(fused, x)[0], answers(onnx.load(standard), {"x": x})[0], 0.03)
