"""Whole models, pretrained ones among them. Each is compared with PyTorch at other sizes than it was captured at."""

import pytest
import torch

from converter import convert
from converter_frontends.pytorch.lowering import walk
from tests.frontends.pytorch.modules import assert_same_answers, numbers

pytestmark = pytest.mark.conformance

CLASSIFIERS = {
    "alexnet": 64, "convnext_tiny": 32, "densenet121": 32, "efficientnet_b0": 32, "efficientnet_v2_s": 96,
    "googlenet": 32, "inception_v3": 80, "maxvit_t": 224, "mnasnet0_5": 32, "mobilenet_v2": 32,
    "mobilenet_v3_small": 32, "regnet_y_400mf": 32, "resnet18": 32, "resnext50_32x4d": 32, "shufflenet_v2_x0_5": 32,
    "squeezenet1_1": 32, "swin_t": 64, "swin_v2_t": 64, "vgg11": 32, "vit_b_32": 224, "wide_resnet50_2": 32,
}  # fmt: skip
SEGMENTERS = {"fcn_resnet50": 32, "deeplabv3_mobilenet_v3_large": 64, "lraspp_mobilenet_v3_large": 64}
IN_CI = {"efficientnet_b0", "googlenet", "lraspp_mobilenet_v3_large", "resnet18", "shufflenet_v2_x0_5", "swin_t"}
SETTINGS = {name: {"weights_backbone": None} for name in SEGMENTERS}
SETTINGS |= {name: {"init_weights": False, "aux_logits": False} for name in ("googlenet", "inception_v3")}


@pytest.fixture(autouse=True)
def direct_rules_only(monkeypatch):
    """So that the .pt2 files of these models need no torch."""
    monkeypatch.setattr(walk, "decompose", lambda *_: None)


def assert_converts(module, tmp_path, shapes, other, **options):
    report = convert(module, tmp_path / "m.onnx", input_shapes=shapes, **options)
    assert report.inputs[0].shape[0] == "batch"
    assert_same_answers(tmp_path / "m.onnx", module, other)
    return report


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.conformance_sample] * (name in IN_CI)) for name in CLASSIFIERS | SEGMENTERS],
)
def test_torchvision_family(name, tmp_path):
    from torchvision import models

    torch.manual_seed(0)
    size, module = (CLASSIFIERS | SEGMENTERS)[name], models.get_model(name, **SETTINGS.get(name, {}))
    # As built, a head may be all zeros and the signal may fade, so that any graph would match.
    for part in module.modules():
        if isinstance(part, torch.nn.Linear) and not part.weight.any():
            part.reset_parameters()
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        module.train()(numbers(8 if size < 224 else 2, 3, size, size))
    assert_converts(module.eval(), tmp_path, {"": f"batch,3,{size},{size}"}, (numbers(3, 3, size, size),), verify=False)


def test_pretrained_resnet50(tmp_path):
    import timm

    module = timm.create_model("hf_hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    assert_converts(module, tmp_path, {"x": "batch,3,224,224"}, (numbers(1, 3, 224, 224),), verify=True)


def test_pretrained_vit(tmp_path):
    from transformers import ViTForImageClassification

    module = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    assert_converts(module, tmp_path, {"pixel_values": "batch,3,224,224"}, (numbers(1, 3, 224, 224),), verify=True)


def test_pretrained_bert(tmp_path):
    from transformers import AutoTokenizer, BertModel

    name, inputs = "google-bert/bert-base-uncased", ("input_ids", "attention_mask", "token_type_ids")
    texts = ["A short one.", "This sentence is a good deal longer, so that the others are padded.", "Third."]
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    shapes, types = dict.fromkeys(inputs, "batch,length"), dict.fromkeys(inputs, "int64")
    other = tuple(tokens[key] for key in inputs)
    report = assert_converts(BertModel.from_pretrained(name), tmp_path, shapes, other, input_types=types, verify=True)
    assert report.checks[0] == "input_ids >= 0 in embeddings.word_embeddings"
