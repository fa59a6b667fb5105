"""Pretrained models made smaller, and run on real photographs and text. `-s` shows the figures."""

import codecs
import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import perplexity
from converter import Session, convert
from converter.report import TensorInfo
from converter.runtimes.images import Preprocessing, load_images
from tests.support import command_json

pytestmark = pytest.mark.conformance

IMAGENET = Preprocessing(1 / 255, 0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), center_crop=True)
CALIBRATION = (
    "astronaut.png camera.png coins.png grass.png hubble_deep_field.jpg ihc.png motorcycle_left.png retina.jpg"
)
HELD_OUT = "chelsea.png coffee.png rocket.jpg"


def photograph(name):
    if not (spec := importlib.util.find_spec("skimage")):
        pytest.skip("needs scikit-image's photographs")
    return Path(spec.origin).with_name("data") / name


def pixels(names):
    return load_images(list(map(photograph, names.split())), TensorInfo("x", "float32", ["n", 3, 224, 224]), IMAGENET)


def prose():
    import this

    return codecs.decode(this.s, "rot13")


def tokens(name, texts):
    from transformers import AutoTokenizer

    return dict(AutoTokenizer.from_pretrained(name)(texts, padding=len(texts) > 1, return_tensors="np"))


def lowered(name, folder):
    convert(f"hf:{name}", folder / "source.onnx", verify=False)
    return folder / "source.onnx"


def shrunk(source, sample, **options):
    """The share of the size that is left, and the verification of the first output."""
    report = convert(source, source.with_name("small.onnx"), sample=sample, **options)
    share, first = report.compression.bytes_after / report.compression.bytes_before, report.verification.outputs[0]
    print(options, f"size {share:.1%}, cosine {first.cosine_similarity:.6f}, top-1 {first.top1_agreement:.1%}")
    return share, first


def test_resnet50(tmp_path):
    source, sample = lowered("timm/resnet50.a1_in1k", tmp_path), (pixels(HELD_OUT),)
    share, output = shrunk(source, sample, precision="fp16")
    assert (share < 0.505, output.cosine_similarity >= 0.9999) == (True, True)
    (tmp_path / "typical").mkdir()
    np.savez(tmp_path / "typical" / "photographs.npz", pixels(CALIBRATION))
    share, output = shrunk(source, sample, quantize="static", calibration=tmp_path / "typical")
    assert (share <= 0.3, output.cosine_similarity >= 0.98) == (True, True)


def test_minilm(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    source, sample = lowered(name, tmp_path), tokens(name, prose().splitlines()[2:])
    share, output = shrunk(source, sample, precision="fp16")
    assert (share < 0.505, output.cosine_similarity >= 0.9999) == (True, True)
    share, output = shrunk(source, sample, quantize="dynamic", min_cosine=0.98)
    assert (share <= 0.3, output.cosine_similarity >= 0.98) == (True, True)


def test_t5_stays_finite_in_fp16(tmp_path):
    report = convert("hf:google-t5/t5-small", f"{tmp_path}/t5/", precision="fp16", verify=True)
    print({name: model.verification.max_error for name, model in report.models.items()})
    assert report.verification.status == "passed"


@pytest.mark.parametrize("mode", ["int4", "dynamic"])
def test_distilgpt2(tmp_path, mode):
    source, sample = lowered("distilbert/distilgpt2", tmp_path), tokens("distilbert/distilgpt2", [prose()])
    sample["position_ids"] = np.arange(sample["input_ids"].shape[1])[None]
    sample |= {f"past_key_values.{n}.{kind}": np.zeros((1, 12, 0, 64)) for n in range(6) for kind in ("key", "value")}
    share, _ = shrunk(source, sample, quantize=mode)
    assert share <= 0.3


@pytest.mark.parametrize("mode", ["int4", "dynamic"])
def test_smollm2_is_published_without_a_sample(tmp_path, mode):
    report = convert("hf:HuggingFaceTB/SmolLM2-135M-Instruct", f"{tmp_path}/out/", quantize=mode, verify=True)
    assert report.verification.status == "passed"


def test_calibrated_int4_costs_half_the_perplexity_of_onnxruntimes_quantizer(tmp_path):
    results = perplexity.compare("distilbert/distilgpt2", tmp_path)
    print(results)
    ours, theirs, plain = results["calibrated"], results["onnxruntime"], results["float32"].perplexity
    assert ours.megabytes <= theirs.megabytes
    assert ours.perplexity - plain <= (theirs.perplexity - plain) / 2


def test_resnet18_sees_the_cat_as_pytorch_does(tmp_path):
    import timm
    import torch

    source, names = lowered("timm/resnet18.a1_in1k", tmp_path), timm.data.ImageNetInfo().label_descriptions()
    with torch.no_grad():
        scores = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(torch.from_numpy(pixels("chelsea.png")))
    want = [names[index] for index in scores[0].topk(5).indices]
    (tmp_path / "labels.json").write_text(json.dumps(names))
    with Session(source) as session:
        shape = f"{session.inputs[0].name}=1,3,224,224"
    flags = [
        "--input",
        photograph("chelsea.png"),
        "--center-crop",
        "--scale",
        1 / 255,
        "--labels",
        tmp_path / "labels.json",
    ]
    flags += ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--input-shape", shape]
    for runtime in ("onnxruntime", "openvino"):
        (top,) = command_json("run", source, *flags, "--runtime", runtime)["top"]
        assert [entry["label"] for entry in top] == want
    print(want)
