"""One network of a pipeline, built twice: without weights for capture, and with them for verification."""

from __future__ import annotations

import contextlib
import importlib
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from converter.errors import ConversionError, UnreadableModelError, UnsupportedModelError, first_line
from converter.ir.weights import Weight
from converter.system.memory import fits_for_verification

from ...common.unused_weights import first_few, refuse_unused
from ...pytorch.live import tensors
from ..detect import HUB_CHECKPOINTS
from ..repository import Repository
from ..weights.naming import Naming, fitted
from ..weights.on_demand import fill, put

_DIFFUSERS_CHECKPOINTS = (
    "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
)  # fmt: skip


class Network:
    def __init__(self, repository: Repository, part: str, library: str, kind: str, ignored: Sequence[str]) -> None:
        """`part` is its folder, `kind` its class in `library`, and `ignored` the value of `--ignore-weights`."""
        self._repository, self._part, self._name = repository, part, f"the {part} of {repository.source.name}"
        self._in_diffusers = library == "diffusers"
        self.config_file = repository.read(f"{part}/config.json")
        self._settings = repository.settings(f"{part}/config.json")
        if self._settings.get("quantization_config"):
            raise UnsupportedModelError(f"{self._name} is quantized", "convert the original pipeline, with --quantize")
        with self._building():
            self._class = getattr(importlib.import_module(library), kind)
            self.empty = self._without_weights()
            self.weights = self._read_weights(ignored)
        _leave_meta_device(self.empty)

    def load(self) -> Any:
        """The network to verify against. If it fits in memory, its own library reads the weights."""
        with self._building():
            if not fits_for_verification(sum(weight.nbytes for weight in set(self.weights.values()))):
                return fill(self._without_weights(), self.weights, on_demand=True)
            folder, variant = self._repository.folder / self._part, self._repository.variants.get(self._part)
            precision = {} if self._in_diffusers else {"dtype": torch.float32}
            return self._class.from_pretrained(folder, variant=variant, **precision).eval()

    def _without_weights(self) -> Any:
        with _parameters_on_meta_device():
            if self._in_diffusers:
                return self._class.from_config(self._settings).eval()
            return self._class(self._class.config_class.from_dict(self._settings)).float().eval()

    def _read_weights(self, ignored: Sequence[str]) -> dict[str, Weight]:
        model, own = self.empty, self.empty.state_dict()
        if self._in_diffusers:
            saved = self._repository.weights(self._part, _DIFFUSERS_CHECKPOINTS)
            model._fix_state_dict_keys_on_load(saved)  # the attention layers of older autoencoders have other names
        else:
            saved = Naming(model).renamed(self._repository.weights(self._part, HUB_CHECKPOINTS))
        needless = "|".join([*(model._keys_to_ignore_on_load_unexpected or ()), "position_ids$"])
        refuse_unused(self._name, (key for key in saved if key not in own and not re.search(needless, key)), ignored)
        if missing := [key for key, _ in model.named_parameters(remove_duplicate=False) if key not in saved]:
            raise UnreadableModelError(
                f"the weights do not fit {self._name}: they lack {first_few(missing)}",
                "check that its config.json and its weights come from the same model",
            )
        return fitted(saved, own)

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        try:
            with tensors.quietly():
                yield
        except (ConversionError, MemoryError):
            raise
        except Exception as error:  # a bad config can raise any exception
            raise UnreadableModelError(
                f"{self._name} cannot be built: {type(error).__name__}: {first_line(error)}",
                "check its config.json, and that from_pretrained loads it; a new model may need a newer diffusers",
            ) from error


def _parameters_on_meta_device() -> Any:
    """Unlike `torch.device("meta")`, this leaves buffers their values: diffusers computes them only in `__init__`."""
    thread = threading.get_ident()

    def emptied(_module: Any, _name: str, parameter: Any) -> Any:
        if threading.get_ident() != thread or parameter.is_meta:
            return None
        return torch.nn.Parameter(parameter.to("meta"), requires_grad=False)

    return torch.nn.modules.module.register_module_parameter_registration_hook(emptied)


def _leave_meta_device(model: Any) -> None:
    """Models create tensors on their parameters' device, so make those CPU tensors, in memory that is never touched."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    shared = torch.UntypedStorage(max(x.nbytes for x in parameters.values()))
    for key, x in parameters.items():
        put(model, key, torch.nn.Parameter(torch.empty(0, dtype=x.dtype).set_(shared, 0, x.shape), requires_grad=False))
