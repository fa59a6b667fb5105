"""Tiny seeded pipelines of each family."""

import string

import diffusers
import torch
import transformers

LETTERS = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
VOCABULARY = {token: index for index, token in enumerate([*LETTERS, "<|startoftext|>", "<|endoftext|>"])}


def clip(kind="CLIPTextModel"):
    config = transformers.CLIPTextConfig(
        vocab_size=54, hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2,
        projection_dim=16, max_position_embeddings=20, bos_token_id=52, eos_token_id=53, pad_token_id=53,
    )  # fmt: skip
    return getattr(transformers, kind)(config)


def clip_tokenizer():
    return transformers.CLIPTokenizer(vocab=VOCABULARY, merges=[], model_max_length=20)


def t5():
    config = transformers.T5Config(vocab_size=54, d_model=32, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    return transformers.T5EncoderModel(config)


def t5_tokenizer():
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((x, -1.0) for x in "▁" + string.ascii_lowercase)]
    return transformers.T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=20)


def autoencoder(**settings):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return diffusers.AutoencoderKL(block_out_channels=[8, 16], norm_num_groups=4, **blocks, **settings)


def unet(**settings):
    return diffusers.UNet2DConditionModel(
        block_out_channels=[8, 16], layers_per_block=1, norm_num_groups=4, attention_head_dim=2, sample_size=8,
        down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"], up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
        **settings,
    )  # fmt: skip


def stable_diffusion():
    return diffusers.StableDiffusionPipeline(
        autoencoder(), clip(), clip_tokenizer(), unet(cross_attention_dim=16),
        diffusers.DDIMScheduler(steps_offset=1, clip_sample=False), None, None, requires_safety_checker=False,
    )  # fmt: skip


def stable_diffusion_xl():
    denoiser = unet(
        cross_attention_dim=32, addition_embed_type="text_time", addition_time_embed_dim=4, use_linear_projection=True,
        projection_class_embeddings_input_dim=6 * 4 + 16,
    )  # fmt: skip
    encoders = clip(), clip("CLIPTextModelWithProjection"), clip_tokenizer(), clip_tokenizer()
    return diffusers.StableDiffusionXLPipeline(autoencoder(), *encoders, denoiser, diffusers.EulerDiscreteScheduler())


TRANSFORMER = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 32}
PLAIN_LATENTS = {"use_quant_conv": False, "use_post_quant_conv": False, "shift_factor": 0.06}


def stable_diffusion_3():
    denoiser = diffusers.SD3Transformer2DModel(
        **TRANSFORMER, num_layers=2, in_channels=4, out_channels=4, caption_projection_dim=16, sample_size=8,
        pooled_projection_dim=32, pos_embed_max_size=16, qk_norm="rms_norm", dual_attention_layers=(0,),
    )  # fmt: skip
    encoders = [x for _ in range(2) for x in (clip("CLIPTextModelWithProjection"), clip_tokenizer())]
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return diffusers.StableDiffusion3Pipeline(
        denoiser, scheduler, autoencoder(**PLAIN_LATENTS), *encoders, t5(), t5_tokenizer()
    )


def flux():
    denoiser = diffusers.FluxTransformer2DModel(
        **TRANSFORMER, num_layers=1, num_single_layers=1, in_channels=16, pooled_projection_dim=16,
        axes_dims_rope=[2, 2, 4], guidance_embeds=True,
    )  # fmt: skip
    encoders = clip(), clip_tokenizer(), t5(), t5_tokenizer()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return diffusers.FluxPipeline(scheduler, autoencoder(**PLAIN_LATENTS), *encoders, denoiser)


FAMILIES = [stable_diffusion, stable_diffusion_xl, stable_diffusion_3, flux]


def saved_pipeline(folder, family, **settings):
    torch.manual_seed(0)
    pipeline = family()
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            for weight in part.eval().parameters():
                weight.data += 0.05 * torch.randn_like(weight)
    pipeline.save_pretrained(folder, **settings)
    return pipeline
