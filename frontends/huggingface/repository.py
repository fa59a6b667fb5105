"""A model's files, in a local folder or on the Hub."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from converter.errors import SetupError, UnreadableModelError, UsageError, first_line
from converter.ir.weights import Weight
from converter.system.source import Source, read_text
from frontends.huggingface.detect import HUB_CHECKPOINTS
from frontends.pytorch.files.checkpoints import read_weights

# The files that a runtime needs beside the graphs: configs, tokenizers, preprocessors and sentence-model stages.
_SIDE_FILES = (
    "config.json", "generation_config.json", "*processor_config.json", "tokenizer*.json", "special_tokens_map.json",
    "added_tokens.json", "normalizer.json", "*vocab*.json", "vocab.txt", "merges.txt", "*.model", "*.spm",
    "*.tiktoken", "chat_template.*", "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
    "[0-9]_*/config.json",
)  # fmt: skip


def hub_client() -> Any:
    """Import the Hub's client. Do so only through this function, which turns its telemetry off first."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub.errors
    import huggingface_hub.utils

    return huggingface_hub


class Repository:
    """A model's files. Small ones are downloaded at once, and weights only when they are needed."""

    def __init__(self, source: Source, *, with_code: bool) -> None:
        self.source, client = source, hub_client()  # even for a local folder, since transformers will import it
        self._id, _, revision = ("", "", "") if source.path else source.name.removeprefix("hf:").partition("@")
        if source.path:
            self.folder = source.path
            return
        patterns = [*_SIDE_FILES, *["*.py"] * with_code]
        with self._hub_errors(), client.utils.disable_progress_bars():
            found = client.snapshot_download(self._id, revision=revision or None, allow_patterns=patterns)
        self.folder = Path(found)

    def settings(self, name: str, kind: type = dict) -> Any:
        """The content of a JSON file, or an empty `kind` if the file does not exist."""
        if not os.path.lexists(self.folder / name):
            return kind()
        path = self._checked(name)
        try:
            content = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise UnreadableModelError(f"{path} is not JSON: {first_line(error)}", "copy it again") from error
        if not isinstance(content, kind):
            raise UnreadableModelError(
                f"{path} holds a {type(content).__name__}, not a {kind.__name__}", "correct the file"
            )
        return content

    def side_files(self) -> dict[str, bytes]:
        found = (path for depth in ("*", "[0-9]_*/*") for path in self.folder.glob(depth) if path.is_file())
        names = sorted(path.relative_to(self.folder).as_posix() for path in found)
        wanted = (name for name in names if any(fnmatch.fnmatchcase(name, pattern) for pattern in _SIDE_FILES))
        return {name: self._checked(name, may_be_empty=True).read_bytes() for name in wanted}

    def weights(self, subfolder: str = "") -> dict[str, Weight]:
        """The checkpoint's tensors, from one file or from shards. Their data is not loaded."""
        name = next(filter(self._has, (Path(subfolder, name).as_posix() for name in HUB_CHECKPOINTS)), None)
        if name is None:
            raise UnreadableModelError(
                f"{self.source.name} has no weights: found no {Path(subfolder, HUB_CHECKPOINTS[0])}, shards or .bin",
                "choose a model that was saved from PyTorch, and check that all its files were copied",
            )
        if not name.endswith(".json"):
            return read_weights(self._checked(name))
        shard_of = self.settings(name).get("weight_map")
        if not isinstance(shard_of, dict) or not all(isinstance(shard, str) for shard in shard_of.values()):
            raise UnreadableModelError(f"{self.folder / name} lists no shards", "download or save the model again")
        weights: dict[str, Weight] = {}
        for shard in sorted({Path(subfolder, shard).as_posix() for shard in shard_of.values()}):
            if not self._has(shard):
                raise UnreadableModelError(f"{self.source.name} lacks its shard {shard}", "download or copy it again")
            weights |= read_weights(self._checked(shard))
        return weights

    def _checked(self, name: str, *, may_be_empty: bool = False) -> Path:
        folder = self.folder.resolve()
        # In the Hub's cache, files are links into a store that all its models share.
        home = folder.parent.parent.parent if folder.parent.name == "snapshots" else folder
        if ".." in Path(name).parts or not (folder / name).resolve().is_relative_to(home):
            raise UnreadableModelError(
                f"{self.source.name} refers to '{name}', which is outside the model's folder",
                "keep a model's files in its folder, as plain files under relative names",
            )
        return self.source.named(self.folder / name, may_be_empty=may_be_empty)

    def _has(self, name: str) -> bool:
        if self._id and not (self.folder / name).exists():
            with self._hub_errors(), contextlib.suppress(hub_client().errors.RemoteEntryNotFoundError):
                # A snapshot's folder is named after its commit.
                hub_client().hf_hub_download(self._id, name, revision=self.folder.name)
        return (self.folder / name).exists()

    @contextlib.contextmanager
    def _hub_errors(self) -> Iterator[None]:
        errors, name = hub_client().errors, self.source.name
        try:
            yield
        except errors.HFValidationError as error:
            raise UsageError(f"{name} is not a valid model id", "write hf:ORG/NAME, or hf:ORG/NAME@REVISION") from error
        except errors.GatedRepoError as error:
            raise SetupError(
                f"{name} is gated, and you have no access to it",
                "accept its terms on its page of the Hub, then run `hf auth login` or set HF_TOKEN",
            ) from error
        except errors.RevisionNotFoundError as error:
            raise UnreadableModelError(f"{name}: the model has no such revision", "check what follows the @") from error
        except errors.RepositoryNotFoundError as error:
            raise UnreadableModelError(
                f"{name} is not on the Hub, or it is private", "check the id; for a private model, run `hf auth login`"
            ) from error
        except Exception as error:  # the client and its HTTP library raise many kinds
            raise SetupError(
                f"{name} is not in the cache, and cannot be downloaded: {first_line(error.__cause__ or error)}",
                "check the id, the network and HF_HUB_OFFLINE; or download the model elsewhere, and give its folder",
            ) from error
