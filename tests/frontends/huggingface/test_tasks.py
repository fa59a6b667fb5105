"""Each task that answers in one run, on other inputs than it was captured and verified on."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from examples.generate import open_model, run
from tests.frontends.huggingface.tiny import PADDED, TEXT, assert_same_outputs, converted, edit_json, saved, tensors
from tests.support import assert_close

TYPED = PADDED | {"token_type_ids": PADDED["input_ids"] % 2}


def noise(*shape):
    return np.random.default_rng(2).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("architecture", "inputs", "outputs"),
    [
        ("BertForMaskedLM", TYPED, ["logits"]),
        ("RobertaForSequenceClassification", PADDED, ["logits"]),
        ("ElectraForTokenClassification", TYPED, ["logits"]),
        ("BertForQuestionAnswering", TYPED, ["start_logits", "end_logits"]),
    ],
)
def test_text(tmp_path, architecture, inputs, outputs):
    model = saved(tmp_path, architecture, **TEXT, type_vocab_size=len(inputs) - 1)
    report = converted(tmp_path)
    assert [(x.name, x.shape) for x in report.inputs] == [(name, ["batch_size", "sequence_length"]) for name in inputs]
    assert_same_outputs(tmp_path / "out", model, inputs, outputs)


def test_task_and_shape_can_be_chosen(tmp_path):
    model = saved(tmp_path, "BertForMaskedLM", **TEXT)  # it has no pooler, which features do not need
    report = converted(tmp_path, task="feature-extraction", input_shapes={"input_ids": "rows,6"})
    assert [x.shape for x in report.inputs] == [["rows", 6]] * 3
    assert any("does not use: 'cls." in note for note in report.notes)
    assert_same_outputs(tmp_path / "out", model.bert, TYPED, ["last_hidden_state"])


def test_image_classification(tmp_path):
    model = saved(tmp_path, "ViTForImageClassification", **TEXT, image_size=16, patch_size=8)
    converted(tmp_path)
    assert_same_outputs(tmp_path / "out", model, {"pixel_values": noise(3, 3, 16, 16)}, ["logits"])


def test_timm(tmp_path):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=5, zero_init_last=False).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    converted(tmp_path)
    images = {"pixel_values": noise(3, *model.pretrained_cfg["input_size"])}
    assert_same_outputs(tmp_path / "out", lambda pixel_values: {"logits": model(pixel_values)}, images, ["logits"])


def test_object_detection_takes_any_size(tmp_path):
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    sizes = {f"{side}_{what}": 1 for side in ("encoder", "decoder") for what in ("layers", "attention_heads")}
    sizes |= {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 3}
    model = saved(tmp_path, "DetrForObjectDetection", backbone_config=backbone, **sizes)
    (tmp_path / "preprocessor_config.json").write_text('{"size": {"shortest_edge": 40, "longest_edge": 80}}')
    converted(tmp_path)
    mask = np.ones((3, 30, 45), np.int64)
    mask[1, 20:] = 0
    inputs = {"pixel_values": noise(3, 3, 30, 45), "pixel_mask": mask}
    assert_same_outputs(tmp_path / "out", model, inputs, ["logits", "pred_boxes"])


def test_speech_recognition_without_a_decoder(tmp_path):
    front = {"conv_dim": [4, 4], "conv_stride": [10, 8], "conv_kernel": [10, 8], "num_conv_pos_embedding_groups": 2}
    model = saved(tmp_path, "Wav2Vec2ForCTC", **TEXT, **front, num_conv_pos_embeddings=4)
    converted(tmp_path)
    assert_same_outputs(tmp_path / "out", model, {"input_values": noise(3, 900)}, ["logits"])


def test_sentence_embeddings(tmp_path):
    model, dense = saved(tmp_path, "BertModel", **TEXT), torch.nn.Linear(6 * 16, 5)
    stages = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in stages.items()]
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    flags = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
    for path, settings in {
        "1_Pooling": {f"pooling_mode_{flag}": True for flag in flags},
        "2_Dense": {"in_features": 96, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"},
    }.items():
        (tmp_path / path).mkdir()
        (tmp_path / path / "config.json").write_text(json.dumps(settings))
    save_file({f"linear.{key}": x for key, x in dense.state_dict().items()}, tmp_path / "2_Dense/model.safetensors")
    edit_json(tmp_path / "config.json", architectures=None)
    converted(tmp_path)

    got = run(open_model(tmp_path / "out", "model"), TYPED)["sentence_embedding"]
    with torch.no_grad():
        for row, padded, length in zip(got, model(**tensors(TYPED))[0], TYPED["attention_mask"].sum(1), strict=True):
            x, rising = padded[:length], torch.arange(1.0, length + 1)
            pooled = [x[0], x.amax(0), x.mean(0), x.sum(0) / length**0.5, rising @ x / rising.sum(), x[-1]]
            want = dense(torch.cat(pooled)).tanh()
            assert_close(row, (want / want.norm()).numpy())
    assert (tmp_path / "out/1_Pooling/config.json").exists()


def test_a_documents_boxes_are_an_input(tmp_path):
    model = saved(tmp_path, "LayoutLMForTokenClassification", **TEXT)
    converted(tmp_path)
    boxes = np.sort(np.random.default_rng(3).integers(0, 1000, (3, 6, 4)))
    assert_same_outputs(tmp_path / "out", model, TYPED | {"bbox": boxes}, ["logits"])


def test_clip_whole_and_in_halves(tmp_path):
    text, vision = TEXT | {"eos_token_id": 2}, TEXT | {"image_size": 16, "patch_size": 8}
    model = saved(tmp_path, "CLIPModel", text_config=text, vision_config=vision, projection_dim=4)
    transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained(tmp_path)
    converted(tmp_path)
    inputs = PADDED | {"pixel_values": noise(5, 3, 16, 16)}
    outputs = ["logits_per_image", "logits_per_text", "text_embeds", "image_embeds"]
    assert_same_outputs(tmp_path / "out", model, inputs, outputs)

    converted(tmp_path, task="feature-extraction")
    with torch.no_grad():
        want = model(**tensors(inputs))
    for half, name in (("text_model", "text_embeds"), ("vision_model", "image_embeds")):
        got = run(open_model(tmp_path / "out", half), inputs)[name]
        assert_close(got / np.linalg.norm(got, axis=1, keepdims=True), want[name].numpy())


def test_sounds_have_the_inputs_of_their_preprocessor(tmp_path):
    front = {"conv_dim": [4, 4], "conv_stride": [10, 8], "conv_kernel": [10, 8], "num_conv_pos_embedding_groups": 2}
    model = saved(tmp_path, "Wav2Vec2ForSequenceClassification", **TEXT, **front, num_conv_pos_embeddings=4)
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    extractor.save_pretrained(tmp_path)
    report = converted(tmp_path)
    assert [x.shape for x in report.inputs] == [["batch_size", "sequence_length"]] * 2
    made = extractor([noise(900), noise(300), noise(500)], sampling_rate=16000, padding=True, return_tensors="np")
    inputs = {"input_values": made["input_values"], "attention_mask": made["attention_mask"].astype(np.int64)}
    assert_same_outputs(tmp_path / "out", model, inputs, ["logits"])


def test_an_image_is_encoded_once_for_any_prompt(tmp_path):
    sizes = {"image_size": 32, "patch_size": 8, "hidden_size": 16}
    vision = sizes | {"num_hidden_layers": 1, "num_attention_heads": 2, "output_channels": 16, "mlp_dim": 8}
    vision |= {"num_pos_feats": 8, "global_attn_indexes": [0], "initializer_range": 0.02}
    masks = {"hidden_size": 16, "mlp_dim": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    parts = {"vision_config": vision, "prompt_encoder_config": sizes, "mask_decoder_config": masks}
    model = saved(tmp_path, "SamModel", **parts)
    converted(tmp_path, task="interactive-segmentation")
    inputs = {"pixel_values": noise(1, 3, 32, 32), "input_points": np.abs(noise(1, 4, 2, 2)) * 9}
    inputs["input_labels"] = np.array([[[1, 0], [1, 1], [0, 1], [1, -10]]])
    embeddings = run(open_model(tmp_path / "out", "vision_encoder"), inputs)
    got = run(open_model(tmp_path / "out", "prompt_encoder_mask_decoder"), inputs | embeddings)
    with torch.no_grad():
        assert_close(got["pred_masks"], model(**tensors(inputs)).pred_masks.numpy())
