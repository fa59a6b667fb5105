import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from converter import convert
from converter.errors import UnreadableModelError, UnsupportedModelError, UsageError
from converter.system.source import Source
from converter_frontends.huggingface.diffusion.network import Network
from converter_frontends.huggingface.repository import Repository
from tests.frontends.huggingface.diffusion.pipelines import saved_pipeline, stable_diffusion
from tests.frontends.huggingface.test_downloads import constants, hub  # noqa: F401
from tests.frontends.huggingface.tiny import edit_json
from tests.support import assert_close, run_onnx

UNET = "unet/diffusion_pytorch_model.fp16.safetensors"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    return folder, saved_pipeline(folder, stable_diffusion, variant="fp16")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "saved")


def test_stable_diffusion_from_the_hub(original, folder, hub, constants, tmp_path):  # noqa: F811
    edit_json(folder / "model_index.json", safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"])
    hub.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    hub.files |= {"safety_checker/model.safetensors": b"x", "whole.safetensors": b"x"}
    out = tmp_path / "out"
    (out / "unet").mkdir(parents=True)
    (out / "unet/config.json").write_text("from an earlier conversion")
    (out / "model_index.json").write_text(
        json.dumps({"_converted_side_files": ["model_index.json", "unet/config.json"]})
    )
    report = convert("hf:org/open@v1", out, verify=True)
    assert list(report.models) == ["text_encoder", "unet", "vae_encoder", "vae_decoder"]
    assert all((out / name / file).exists() for name in report.models for file in ("model.onnx", "config.json"))
    assert (out / "scheduler/scheduler_config.json").exists() and (out / "tokenizer/tokenizer.json").exists()
    assert "safety_checker is not converted" in report.notes[0]
    assert not [path for path in hub.asked if "safety_checker/" in path or "whole" in path]
    for height, width in ((10, 4), (5, 7)):
        inputs = torch.randn(3, 4, height, width), torch.tensor(321.0), torch.randn(3, 5, 16)
        want = original[1].unet(*inputs).sample.detach()
        assert_close(run_onnx(out / "unet/model.onnx", *inputs)[0], want)


def test_an_old_autoencoder_that_does_not_fit_in_memory(original, folder, monkeypatch):
    path = folder / "vae/diffusion_pytorch_model.fp16.safetensors"
    save_file(
        {key.replace("to_q", "query").replace("to_out.0", "proj_attn"): x for key, x in load_file(path).items()}, path
    )
    monkeypatch.setenv("CONVERT_MEMORY_MIB", "0")
    network = Network(Repository(Source(folder), with_code=False), "vae", "diffusers", "AutoencoderKL", ())
    latents = torch.randn(1, 4, 3, 3)
    torch.testing.assert_close(network.load().decode(latents).sample, original[1].vae.decode(latents).sample)


def test_what_is_refused(folder, tmp_path):
    def refused(error, words, **options):
        with pytest.raises(error, match=words):
            convert(folder, tmp_path / "out", **options)

    refused(UsageError, "--task does not apply to a diffusers pipeline", task="fill-mask")
    tensors = load_file(folder / UNET)
    save_file(tensors | {"extra.weight": torch.ones(1)}, folder / UNET)
    refused(UsageError, "unet.*no place for.*extra.weight")
    save_file({key: x for key, x in tensors.items() if key != "conv_in.bias"}, folder / UNET)
    refused(UnreadableModelError, "lack 'conv_in.bias'")
    shutil.rmtree(folder / "scheduler")
    refused(UnreadableModelError, "lacks its scheduler")
    edit_json(folder / "model_index.json", controlnet=["diffusers", "ControlNetModel"], unet=["os", "system"])
    refused(UnsupportedModelError, r"unet \(system\), controlnet \(ControlNetModel\)")
