"""The tasks that a model can be converted for. The task decides the model's head and its outputs."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from converter.errors import UnsupportedModelError, UsageError, suggest

_IRREGULAR_TABLES = {"ForSeq2SeqLM": "_FOR_SEQ_TO_SEQ_CAUSAL_LM"}


class Task(NamedTuple):
    name: str
    head: str  # the suffix of its auto class in transformers: `ForCausalLM` for AutoModelForCausalLM
    reads: str  # some of `text`, `image`, `video` and `audio`; empty for whichever the model is made for
    outputs: str = "logits"  # those of them that the model has; empty if it generates text

    @property
    def generates(self) -> bool:
        return not self.outputs

    def builder(self, config: Any) -> Any:
        """What has `from_config` and `from_pretrained` for this task."""
        saved = self._saved_from_other_type(config)
        return _OneClass(getattr(transformers, min(saved))) if saved else getattr(transformers, f"AutoModel{self.head}")

    def architectures(self, config: Any) -> set[str]:
        """The names of the classes that do this task for a config, including those in the model's custom code."""
        return self._listed(config) or self._saved_from_other_type(config)

    def _listed(self, config: Any) -> set[str]:
        known = self._table().get(config.model_type, ())
        own = getattr(config, "auto_map", {}).get(f"AutoModel{self.head}", "").rpartition(".")[2]
        return {own, *([known] if isinstance(known, str) else known)} - {""}

    def _saved_from_other_type(self, config: Any) -> set[str]:
        """A class may be listed under a composite type, and save only its own part of the config."""
        saved = () if self._listed(config) else config.architectures or ()
        return {
            x for x in saved if x in self._table().values() and getattr(transformers, x).config_class is type(config)
        }

    def _table(self) -> Any:
        words = re.sub(r"(?<![A-Z])(?=[A-Z])|(?=2)", "_", self.head).upper()  # `ForCausalLM` gives `_FOR_CAUSAL_LM`
        return getattr(modeling_auto, f"MODEL{_IRREGULAR_TABLES.get(self.head, words)}_MAPPING_NAMES", {})


class _OneClass(NamedTuple):
    """One of transformers' own classes, in place of an auto class."""

    kind: Any

    def from_config(self, config: Any, *, trust_remote_code: bool, **settings: Any) -> Any:
        return self.kind._from_config(config, **settings)

    def from_pretrained(self, folder: Any, *, trust_remote_code: bool, **settings: Any) -> Any:
        return self.kind.from_pretrained(folder, **settings)


FEATURES = Task("feature-extraction", "", "", "last_hidden_state")
WITH_ATTENTIONS = Task("speech-recognition-with-attentions", "ForSpeechSeq2Seq", "audio", "")
PROMPTED_MASKS = Task("interactive-segmentation", "ForMaskGeneration", "image", "iou_scores pred_masks")
# If one class serves two tasks, the earlier task wins.
TASKS = (
    Task("image-text-to-text", "ForImageTextToText", "image", ""),
    Task("automatic-speech-recognition", "ForSpeechSeq2Seq", "audio", ""),
    Task("automatic-speech-recognition", "ForCTC", "audio"),
    WITH_ATTENTIONS,
    Task("text2text-generation", "ForSeq2SeqLM", "text", ""),
    Task("audio-text-to-text", "ForSeq2SeqLM", "audio", ""),
    Task("text-generation", "ForCausalLM", "text", ""),
    Task("fill-mask", "ForMaskedLM", "text"),
    Task("text-classification", "ForSequenceClassification", "text"),
    Task("token-classification", "ForTokenClassification", "text"),
    Task("question-answering", "ForQuestionAnswering", "text", "start_logits end_logits"),
    Task("zero-shot-image-classification", "ForZeroShotImageClassification", "text image",
         "logits_per_image logits_per_text text_embeds image_embeds"),
    Task("zero-shot-object-detection", "ForZeroShotObjectDetection", "text image", "logits pred_boxes"),
    Task("image-classification", "ForImageClassification", "image"),
    Task("object-detection", "ForObjectDetection", "image", "logits pred_boxes"),
    Task("semantic-segmentation", "ForSemanticSegmentation", "image"),
    Task("image-segmentation", "ForUniversalSegmentation", "image",
         "logits pred_boxes pred_masks class_queries_logits masks_queries_logits"),
    Task("mask-generation", "ForMaskGeneration", "image", "iou_scores pred_masks object_score_logits"),
    PROMPTED_MASKS,
    Task("depth-estimation", "ForDepthEstimation", "image", "predicted_depth field_of_view"),
    Task("image-to-image", "ForImageToImage", "image", "reconstruction"),
    Task("pose-estimation", "ForPoseEstimation", "image", "heatmaps"),
    Task("video-classification", "ForVideoClassification", "video"),
    Task("audio-classification", "ForAudioClassification", "audio"),
    Task("audio-frame-classification", "ForAudioFrameClassification", "audio"),
    Task("audio-xvector", "ForAudioXVector", "audio", "logits embeddings"),
    Task("text-to-audio", "ForTextToWaveform", "text", "waveform spectrogram sequence_lengths"),
    FEATURES,
)  # fmt: skip


def choose_task(config: Any, wanted: str | None, *, embeds_sentences: bool, has_preprocessor: bool) -> Task:
    """`wanted` is `--task`. Without it, the task is that of the class which the model was saved from."""
    possible = [task for task in TASKS if task.architectures(config) and _fits(task, config)]
    choices = ", ".join(dict.fromkeys(task.name for task in possible))
    if not possible:
        raise UnsupportedModelError(
            f"none of the supported tasks is available for a model of the type '{config.model_type}'",
            "build it in a Python function, and convert that: see docs/pytorch.md",
        )
    if wanted:
        names = dict.fromkeys(task.name for task in TASKS)
        if wanted not in names:
            raise UsageError(f"there is no task '{wanted}'", suggest(wanted, names))
        if task := next((task for task in possible if task.name == wanted), None):
            return task
        raise UsageError(f"a model of the type '{config.model_type}' cannot do {wanted}", f"use one of {choices}")
    saved = set(config.architectures or ())
    if fitting := [task for task in possible if saved & task.architectures(config)]:
        text_only = [task for task in fitting if task.reads == "text"]
        return fitting[0] if has_preprocessor or not text_only else text_only[0]
    if config.model_type == "timm_wrapper":  # its config names no class
        return possible[0] if config.num_labels else FEATURES
    if embeds_sentences:
        return FEATURES
    raise UsageError(
        f"the config does not identify the task (its architectures: {', '.join(sorted(saved)) or 'none'})",
        f"give --task, with one of {choices}",
    )


def _fits(task: Task, config: Any) -> bool:
    """transformers lists some classes under a task that they only resemble."""
    if task.head == "ForSeq2SeqLM":
        return hasattr(config, "audio_token_id") == (task.reads == "audio")
    if task.head == "ForImageTextToText":
        return bool(config.is_encoder_decoder or config.sub_configs or hasattr(config, "image_token_id"))
    return task is not WITH_ATTENTIONS or bool(config.is_encoder_decoder)
