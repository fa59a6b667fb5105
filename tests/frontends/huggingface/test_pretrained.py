"""Pretrained models from the Hub, with no flags, against transformers and in the runtimes that expect our layout.

OPTIMUM_PYTHON names a Python that has `optimum-onnx`, and TRANSFORMERS_JS a folder where npm installed
`@huggingface/transformers`. GENAI_PYTHON names a Python that has `onnxruntime-genai`.
"""

import functools
import json
import os
import subprocess

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from converter import convert
from examples.generate import generate, open_model, run
from tests.frontends.huggingface.tiny import assert_same_outputs, converted, greedy_tokens, tensors
from tests.frontends.huggingface.tiny_vision import prompts_with_images, saved_with_vision
from tests.support import assert_close

pytestmark = pytest.mark.conformance

TEXTS = ["translate English to German: Ada Lovelace wrote the first program in London.", "The capital of France is"]
GPT2, T5, MINILM = "distilbert/distilgpt2", "google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"
OPTIMUM = """
import json, sys, torch, optimum.onnxruntime
kind, folder, inputs = sys.argv[1:]
model = getattr(optimum.onnxruntime, kind).from_pretrained(folder)
model.generation_config.eos_token_id = None
inputs = {name: torch.tensor(x) for name, x in json.loads(inputs).items()}
print(model.generate(**inputs, max_new_tokens=32, pad_token_id=0)[:, -32:].tolist())
"""
GENAI = """
import json, sys, onnxruntime_genai as genai
genai.disable_telemetry_events()
model, ids = genai.Model(sys.argv[1]), json.loads(sys.argv[2])
settings = genai.GeneratorParams(model)
settings.set_search_options(do_sample=False, max_length=len(ids) + 16)
generator = genai.Generator(model, settings)
generator.append_tokens(ids)
while not generator.is_done():
    generator.generate_next_token()
print(generator.get_sequence(0)[len(ids):].tolist())
"""
JAVASCRIPT_WITH_IMAGE = """
import { env, AutoModelForImageTextToText, Tensor } from "@huggingface/transformers";
env.allowRemoteModels = false;
const [folder, text] = process.argv.slice(1), inputs = {};
for (const [name, [type, data, dims]] of Object.entries(JSON.parse(text)))
    inputs[name] = new Tensor(type, type == "int64" ? data.map(BigInt) : data, dims);
const model = await AutoModelForImageTextToText.from_pretrained(folder);
const tokens = await model.generate({ ...inputs, max_new_tokens: 8, eos_token_id: null, do_sample: false });
console.log(JSON.stringify(tokens.tolist()[0].slice(-8).map(Number)));
"""
JAVASCRIPT = """
import { env, pipeline } from "@huggingface/transformers";
env.allowRemoteModels = false;
const [task, folder, text] = process.argv.slice(1);
const [answer] = await (await pipeline(task, folder))(text, { max_new_tokens: 8, do_sample: false });
console.log(JSON.stringify(answer.generated_text));
"""


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def made(name):
        folder = tmp_path_factory.mktemp("hub")
        assert convert(f"hf:{name}", folder).verification.status == "passed"
        return folder

    return made


def original(name, head=""):
    return getattr(transformers, f"AutoModel{head}").from_pretrained(name, dtype=torch.float32)


def tokenized(folder, side="right"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, padding=True, return_tensors="np"))


def needed(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


@pytest.mark.conformance_sample
def test_sentence_embeddings(folder_of):
    inputs = tokenized(folder_of(MINILM))
    tokens = original(MINILM)(**tensors(inputs))[0].detach().numpy()
    total = (tokens * inputs["attention_mask"][..., None].astype(np.float32)).sum(1)
    got = run(open_model(folder_of(MINILM), "model"), inputs)
    assert_close(got["last_hidden_state"], tokens)
    assert_close(got["sentence_embedding"], total / np.linalg.norm(total, axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
    ],
)
def test_text(folder_of, name, head):
    assert_same_outputs(folder_of(name), original(name, head), tokenized(folder_of(name)), ["logits"])


@pytest.mark.parametrize(
    ("name", "head", "outputs"),
    [
        ("google/vit-base-patch16-224", "ForImageClassification", ["logits"]),
        ("timm/resnet18.a1_in1k", "ForImageClassification", ["logits"]),
        ("facebook/detr-resnet-50", "ForObjectDetection", ["logits", "pred_boxes"]),
    ],
)
def test_images(folder_of, name, head, outputs):
    image = Image.effect_mandelbrot((320, 240), (-2, -1.2, 1, 1.2), 50).convert("RGB")
    processor = transformers.AutoImageProcessor.from_pretrained(folder_of(name))
    inputs = {key: x.numpy() for key, x in processor(image, return_tensors="pt").items()}
    assert_same_outputs(folder_of(name), original(name, head), inputs, outputs, 1e-3)


@pytest.mark.parametrize(
    ("name", "head", "start"),
    [
        (GPT2, "ForCausalLM", None),
        (T5, "ForSeq2SeqLM", [0]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM", None),
    ],
)
def test_greedy_decoding(folder_of, name, head, start):
    folder, model = folder_of(name), original(name, head)
    padded = tokenized(folder, "right" if start else "left")
    for inputs in (padded, {key: x[:1] for key, x in padded.items()}):
        np.testing.assert_array_equal(generate(folder, inputs, 32, start), greedy_tokens(model, inputs, 32, start))


def test_speech_recognition(folder_of):
    name = "openai/whisper-tiny"
    folder, model = folder_of(name), original(name, "ForSpeechSeq2Seq")
    sounds = [np.sin(np.arange(length) ** 1.2 / 30) for length in (16000, 40000)]
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = dict(extractor(sounds, sampling_rate=16000, return_tensors="np"))
    start = [50258, 50259, 50359, 50363]  # transcribe English, without timestamps
    np.testing.assert_array_equal(generate(folder, inputs, 32, start), greedy_tokens(model, inputs, 32, start))


@pytest.mark.parametrize(("name", "head", "start"), [(GPT2, "ForCausalLM", None), (T5, "ForSeq2SeqLM", [0])])
def test_optimum(folder_of, name, head, start):
    python, folder = needed("OPTIMUM_PYTHON"), folder_of(name)
    inputs = tokenized(folder, "right" if start else "left")
    text = json.dumps({key: x.tolist() for key, x in inputs.items()})
    printed = subprocess.check_output([python, "-c", OPTIMUM, f"ORTModel{head}", folder, text])
    assert json.loads(printed) == greedy_tokens(original(name, head), inputs, 32, start).tolist()


@pytest.mark.parametrize(
    ("name", "task", "start"), [(GPT2, "text-generation", None), (T5, "text2text-generation", [0])]
)
def test_transformers_js(folder_of, name, task, start):
    home, folder = needed("TRANSFORMERS_JS"), folder_of(name)
    printed = subprocess.check_output(
        ["node", "--input-type=module", "-e", JAVASCRIPT, task, folder, TEXTS[0]], cwd=home
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = generate(folder, tokenizer(TEXTS[:1], return_tensors="np"), 8, start)[0]
    assert json.loads(printed).removeprefix(TEXTS[0]) == tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("kind", ["llava", "gemma3"])
def test_transformers_js_with_an_image(kind, tmp_path):
    home, (model, processor) = needed("TRANSFORMERS_JS"), saved_with_vision(tmp_path, kind)
    converted(tmp_path)
    inputs = prompts_with_images(model, processor, [[(30, 40)]])
    text = json.dumps({name: [x.dtype.name, x.ravel().tolist(), x.shape] for name, x in inputs.items()})
    command = ["node", "--input-type=module", "-e", JAVASCRIPT_WITH_IMAGE, tmp_path / "out", text]
    assert json.loads(subprocess.check_output(command, cwd=home)) == greedy_tokens(model, inputs, 8)[0].tolist()


@pytest.mark.parametrize("name", [GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_onnxruntime_genai(folder_of, name):
    python, folder = needed("GENAI_PYTHON"), folder_of(name)
    inputs = dict(transformers.AutoTokenizer.from_pretrained(folder)(["Once upon a time"], return_tensors="np"))
    printed = subprocess.check_output([python, "-c", GENAI, folder, json.dumps(inputs["input_ids"][0].tolist())])
    assert json.loads(printed) == greedy_tokens(original(name, "ForCausalLM"), inputs, 16)[0].tolist()
