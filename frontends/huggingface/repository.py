"""A model's files, in a local folder or on the Hub."""

from __future__ import annotations

import codecs
import contextlib
import copy
import fnmatch
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from converter.errors import SetupError, UnreadableModelError, UsageError, first_line
from converter.ir.weights import Weight
from converter.system.source import Source, read_text

from ..pytorch.files.checkpoints import read_weights, shard_names
from .detect import ADAPTER_CONFIG, HUB_CHECKPOINTS, PIPELINE_INDEX

# The files that a runtime needs beside the graphs: configs, tokenizers, preprocessors and sentence-model stages.
_SIDE_FILES = (
    "config.json", "generation_config.json", "*processor_config.json", "tokenizer*.json", "special_tokens_map.json",
    "added_tokens.json", "normalizer.json", "*vocab*.json", "vocab.txt", "merges.txt", "*.model", "*.spm",
    "*.tiktoken", "chat_template.*", "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
)  # fmt: skip
_STAGE_FILES = "[0-9]_*/config.json"
_HUB_FILE = re.compile(r"([^/]+/[^/]+)/(.+\.gguf)")


def hub_client() -> Any:
    """Import the Hub's client. Do so only through this function, which turns its telemetry off first."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub.errors
    import huggingface_hub.utils

    return huggingface_hub


class Repository:
    """A model's files. Small ones are downloaded at once, and weights only when they are needed."""

    def __init__(self, source: Source, *, with_code: bool) -> None:
        hub_client()  # even for a local folder, since transformers will import it
        self.source = source
        self.variants: dict[str, str] = {}  # by subfolder, what `from_pretrained` needs to find the weights we read
        self._id, _, revision = ("", "", "") if source.path else source.name.removeprefix("hf:").partition("@")
        self.named_file: str | None = None  # if the user named a GGUF file, and not a whole repository
        if source.path:
            self.folder = source.path if source.path.is_dir() else source.path.parent
            self.named_file = None if source.path.is_dir() else source.path.name
            return
        if found := _HUB_FILE.fullmatch(self._id):
            self._id, self.named_file = found.groups()
        self.folder = self._download(revision or None, [*_SIDE_FILES, ADAPTER_CONFIG, PIPELINE_INDEX], skipped="*/*")
        if with_code or (self.folder / "modules.json").exists():
            self._download(self.folder.name, [_STAGE_FILES, *["*.py"] * with_code], skipped="*/*/config.json")

    def other(self, name: str, *, with_code: bool) -> Repository:
        """Another folder or `hf:` repository that this conversion reads, such as an adapter."""
        source = Source(name)
        if not (source.path.is_dir() if source.path else name.startswith("hf:")):
            raise UnreadableModelError(f"{name} is not a folder", "check the path, or write hf:ORG/NAME for the Hub")
        source.files, source.hub_repositories = self.source.files, self.source.hub_repositories
        if not source.path:
            source.hub_repositories.append(name)
        return Repository(source, with_code=with_code)

    def _download(self, revision: str | None, patterns: Sequence[str], skipped: str) -> Path:
        """In the Hub's patterns `*` also matches `/`, so `skipped` must keep deeper folders out."""
        client = hub_client()
        with self._hub_errors(), client.utils.disable_progress_bars():
            return Path(
                client.snapshot_download(self._id, revision=revision, allow_patterns=patterns, ignore_patterns=skipped)
            )

    def settings(self, name: str, kind: type = dict) -> Any:
        """The content of a JSON file, or an empty `kind` if the file does not exist."""
        if not os.path.lexists(self.folder / name):
            return kind()
        path = self._checked(name)
        if name == "config.json" and path.read_bytes().startswith(codecs.BOM_UTF8):
            raise UnreadableModelError(
                f"{path} starts with a byte order mark, which transformers cannot read", "save it as UTF-8 without one"
            )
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
        names = [name for name in self._names_at_hand() if any(fnmatch.fnmatchcase(name, x) for x in _SIDE_FILES)]
        names += [path.relative_to(self.folder).as_posix() for path in self.folder.glob(_STAGE_FILES)]
        return {name: self._checked(name, may_be_empty=True).read_bytes() for name in sorted(names)}

    def files_in(self, subfolder: str) -> dict[str, bytes]:
        """The files of a tokenizer, scheduler or preprocessor that has a folder of its own."""
        patterns = [f"{subfolder}/{pattern}" for pattern in (*_SIDE_FILES, "scheduler_config.json")]
        if self._id:
            self._download(self.folder.name, patterns, skipped="*/*/*")
        names = sorted({path.name for pattern in patterns for path in self.folder.glob(pattern)})
        if not names:
            raise UnreadableModelError(
                f"{self.source.name} lacks its {subfolder}", "check that all its files were copied"
            )
        kept = (name for name in names if not name.startswith("._"))
        return {name: self._checked(f"{subfolder}/{name}", may_be_empty=True).read_bytes() for name in kept}

    def read(self, name: str) -> bytes:
        """The content of a small file that the model must have."""
        self._first_of([name])
        return self._checked(name).read_bytes()

    def code_files(self) -> dict[str, bytes]:
        names = [name for name in self._names_at_hand() if name.endswith(".py")]
        return {name: self._checked(name, may_be_empty=True).read_bytes() for name in names}

    def file(self, *names: str) -> Path | None:
        """The first of these files that the model has. It is downloaded if need be."""
        if self.source.path and self.named_file in names:
            return self.source.path
        found = self._first_of(names)
        return None if found is None else self._checked(found)

    def names_like(self, pattern: re.Pattern[str], *, all_of_them: bool = False) -> list[str]:
        """The files whose path matches. Without `all_of_them`, the Hub is asked only if none is here yet."""
        here = (path.relative_to(self.folder).as_posix() for depth in ("*", "*/*") for path in self.folder.glob(depth))
        names = list(filter(pattern.fullmatch, here))
        if self._id and (all_of_them or not names):
            with self._hub_errors():
                names = hub_client().HfApi().list_repo_files(self._id, revision=self.folder.name)
        return sorted(filter(pattern.fullmatch, names))

    def weights(self, subfolder: str = "", usual_names: Sequence[str] = HUB_CHECKPOINTS) -> dict[str, Weight]:
        """The checkpoint's tensors, from one file or from shards. Their data is not loaded."""
        name = self._checkpoint(subfolder, usual_names)
        if not name.endswith(".json"):
            return read_weights(self._checked(name))
        weights: dict[str, Weight] = {}
        for shard in (Path(subfolder, shard).as_posix() for shard in shard_names(self._checked(name))):
            if not self._first_of([shard]):
                raise UnreadableModelError(f"{self.source.name} lacks its shard {shard}", "download or copy it again")
            weights |= read_weights(self._checked(shard))
        return weights

    def _checkpoint(self, subfolder: str, usual_names: Sequence[str]) -> str:
        """The name of the weights file, or of the index of its shards."""
        stated = None if subfolder else self.settings("config.json").get("transformers_weights")
        names = [str(stated)] if stated else [Path(subfolder, name).as_posix() for name in usual_names]
        found = self._first_of(names)
        if found is None and not stated and (variant := self._only_variant(names)):
            self.variants[subfolder] = variant
            found = self._first_of([f".{variant}.".join(name.rsplit(".", 1)) for name in names])
        if not found:
            raise UnreadableModelError(
                f"{self.source.name} has no weights: found no {names[0]}{'' if stated else ', shards or .bin'}",
                "check that all its files were copied; to convert a GGUF file, add /FILE.gguf to the model's name",
            )
        return found

    def _only_variant(self, names: Sequence[str]) -> str | None:
        """Weights that were saved with `variant="fp16"` have that word before the last dot of their usual name."""
        pattern = re.compile("|".join(r"\.\w+\.".join(map(re.escape, name.rsplit(".", 1))) for name in names))
        variants = sorted({name.split(".")[-2] for name in self.names_like(pattern)})
        if len(variants) > 1:
            raise UsageError(
                f"{self.source.name} has no default weights, and several variants: {', '.join(variants)}",
                "convert a folder that holds only one of them",
            )
        return variants[0] if variants else None

    def _names_at_hand(self) -> list[str]:
        """The files in the top folder, without the `._` files that macOS adds."""
        return [path.name for path in self.folder.glob("*") if path.is_file() and not path.name.startswith("._")]

    def _checked(self, name: str, *, may_be_empty: bool = False) -> Path:
        return self.source.beside(self.folder, name, may_be_empty=may_be_empty)

    def _first_of(self, names: Sequence[str]) -> str | None:
        client = hub_client()
        cached = next((name for name in names if (self.folder / name).exists()), None)
        for name in names if self._id else ():
            if name == cached:
                break
            # A snapshot's folder is named after its commit. The cache remembers the files that a commit lacks.
            with self._hub_errors(), contextlib.suppress(client.errors.RemoteEntryNotFoundError):
                if client.try_to_load_from_cache(self._id, name, revision=self.folder.name) is client._CACHED_NO_EXIST:
                    continue
                try:
                    client.hf_hub_download(self._id, name, revision=self.folder.name)
                    return name
                except client.errors.LocalEntryNotFoundError:  # the Hub cannot be reached
                    if cached is None:
                        raise
                    break
        return cached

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


class AmendedRepository(Repository):
    """A repository with other side files. They are in a temporary folder, since transformers reads only folders."""

    def __init__(self, original: Repository, files: Mapping[str, bytes]) -> None:
        self._original, self._id, self.variants, self.named_file = original, "", {}, None
        self.source = copy.copy(original.source)
        self.source.files = {}  # the conversion does not depend on the temporary files
        self.folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    def weights(self, subfolder: str = "", usual_names: Sequence[str] = HUB_CHECKPOINTS) -> dict[str, Weight]:
        return self._original.weights(subfolder, usual_names)
