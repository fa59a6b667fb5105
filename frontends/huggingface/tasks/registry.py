"""The tasks that a model can be converted for. The task decides the model's head and its outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from converter.errors import UnsupportedModelError, UsageError, suggest


class Task(NamedTuple):
    name: str
    head: str  # the suffix of its auto class in transformers: `ForCausalLM` for AutoModelForCausalLM
    registry: str  # the middle of its mapping's name: `_FOR_CAUSAL_LM` for MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    outputs: tuple[str, ...] = ("logits",)
    generates: bool = False

    @property
    def builder(self) -> Any:
        return getattr(transformers, f"AutoModel{self.head}")

    def architectures(self, config: Any) -> set[str]:
        """The names of the classes that do this task for a config, including those in the model's custom code."""
        known = getattr(modeling_auto, f"MODEL{self.registry}_MAPPING_NAMES").get(config.model_type, ())
        own = getattr(config, "auto_map", {}).get(f"AutoModel{self.head}", "").rpartition(".")[2]
        return {own, *([known] if isinstance(known, str) else known)} - {""}


FEATURES = Task("feature-extraction", "", "", ("last_hidden_state",))
# If one class serves two tasks, the earlier task wins.
TASKS = (
    Task("automatic-speech-recognition", "ForSpeechSeq2Seq", "_FOR_SPEECH_SEQ_2_SEQ", generates=True),
    Task("automatic-speech-recognition", "ForCTC", "_FOR_CTC"),
    Task("text2text-generation", "ForSeq2SeqLM", "_FOR_SEQ_TO_SEQ_CAUSAL_LM", generates=True),
    Task("text-generation", "ForCausalLM", "_FOR_CAUSAL_LM", generates=True),
    Task("fill-mask", "ForMaskedLM", "_FOR_MASKED_LM"),
    Task("text-classification", "ForSequenceClassification", "_FOR_SEQUENCE_CLASSIFICATION"),
    Task("token-classification", "ForTokenClassification", "_FOR_TOKEN_CLASSIFICATION"),
    Task("question-answering", "ForQuestionAnswering", "_FOR_QUESTION_ANSWERING", ("start_logits", "end_logits")),
    Task("image-classification", "ForImageClassification", "_FOR_IMAGE_CLASSIFICATION"),
    Task("object-detection", "ForObjectDetection", "_FOR_OBJECT_DETECTION", ("logits", "pred_boxes")),
    FEATURES,
)


def choose_task(config: Any, wanted: str | None, *, embeds_sentences: bool) -> Task:
    """`wanted` is `--task`. Without it, the task is that of the class which the model was saved from."""
    possible = [task for task in TASKS if task.architectures(config)]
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
    if task := next((task for task in possible if saved & task.architectures(config)), None):
        return task
    if config.model_type == "timm_wrapper":  # its config names no class
        return possible[0] if config.num_labels else FEATURES
    if embeds_sentences:
        return FEATURES
    raise UsageError(
        f"the config does not identify the task (its architectures: {', '.join(sorted(saved)) or 'none'})",
        f"give --task, with one of {choices}",
    )
