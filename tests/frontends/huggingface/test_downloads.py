"""`hf:` against a small stand-in for the Hub on the loopback interface."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import torch
from safetensors.torch import save

from converter.errors import SetupError, UnreadableModelError, UsageError
from converter.system.source import Source
from converter_frontends.huggingface.repository import Repository, hub_client
from tests.frontends.huggingface.tiny import PADDED, TEXT, assert_same_outputs, saved
from tests.support import command

COMMIT = "c0ffee" * 6 + "c0de"


class Hub(BaseHTTPRequestHandler):
    """It has `org/open` at the revision `v1`, and `org/gated`, which lists its files and serves none."""

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.asked.append(path)
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if "org/open" not in path and "org/gated" not in path:
            self.reply(b"", 404, "RepoNotFound")
        elif not {"v1", COMMIT} & set(path.split("/")):
            self.reply(b"", 404, "RevisionNotFound")
        elif "/tree/" in path:
            entries = [{"type": "file", "path": name, "size": len(x), "oid": sha(x)} for name, x in files.items()]
            self.reply(json.dumps(entries).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            self.reply(json.dumps({"id": "org/open", "sha": COMMIT, "siblings": siblings}).encode())
        elif "org/gated" in path:
            self.reply(b"", 401, "GatedRepo")
        elif name in files:
            self.reply(files[name])
        else:
            self.reply(b"", 404, "EntryNotFound")

    do_HEAD = do_GET

    def reply(self, content, status=200, code=""):
        self.send_response(status)
        headers = {"Content-Length": len(content), "ETag": sha(content), "X-Repo-Commit": COMMIT, "X-Error-Code": code}
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def sha(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked = {"config.json": b"{}"}, []
        server.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1", "HF_TOKEN": ""}
        server.env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_revision_is_downloaded_with_only_the_files_it_needs(hub, tmp_path):
    model = saved(tmp_path / "saved", "BertModel", **TEXT, type_vocab_size=1)
    model.save_pretrained(tmp_path / "shards", max_shard_size=6000)
    hub.files = {path.name: path.read_bytes() for path in (tmp_path / "shards").iterdir()}
    hub.files |= {"vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n", "pytorch_model.bin": b"x", "code.py": b"x"}
    command("hf:org/open@v1", "-o", "out/", "--no-verify", cwd=tmp_path, env=hub.env)
    assert not [path for path in hub.asked if path.endswith((".bin", ".py"))]
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["config.json", "onnx", "tokenizer.json", "vocab.txt"]
    assert_same_outputs(tmp_path / "out", model, PADDED, ["last_hidden_state"])


@pytest.mark.parametrize(
    ("model", "offline", "status", "words"),
    [
        ("hf:org/unknown", "0", 3, "is not on the Hub"),
        ("hf:org/open@v2", "0", 3, "no such revision"),
        ("hf:org/gated@v1", "0", 6, "is gated"),
        ("hf:org/open@v1", "1", 6, "cannot be downloaded"),
        ("hf:org/open/more", "0", 2, "is not a valid model id"),
        ("hf:", "0", 2, "is not a valid model id"),
    ],
)
def test_what_cannot_be_had(hub, tmp_path, model, offline, status, words):
    done = command(model, cwd=tmp_path, env=hub.env | {"HF_HUB_OFFLINE": offline}, status=status)
    assert words in done.stderr


@pytest.fixture
def constants(hub, monkeypatch):
    """Points the client in this process at the stand-in."""
    settings, endpoint = hub_client().constants, hub.env["HF_ENDPOINT"]
    for name, value in hub.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(settings, "ENDPOINT", endpoint)
    monkeypatch.setattr(hub_client().hf_api.api, "endpoint", endpoint)  # this client was made at import
    monkeypatch.setattr(settings, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(settings, "HF_HUB_CACHE", hub.env["HF_HUB_CACHE"])
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", False)
    return settings


def opened():
    return Repository(Source("hf:org/open@v1"), with_code=False)


def pickled(weights):
    torch.save(weights, file := io.BytesIO())
    return file.getvalue()


WEIGHTS = {"w": torch.tensor([3.0, 4.0])}
LAYOUTS = {
    "bin": {"pytorch_model.bin": pickled(WEIGHTS)},
    "shards": {
        "model.safetensors.index.json": b'{"weight_map": {"w": "1.safetensors"}}',
        "1.safetensors": save(WEIGHTS),
    },
    "variant": {"model.fp16.safetensors": save(WEIGHTS)},
    "shards of a variant": {
        "model.safetensors.index.fp16.json": b'{"weight_map": {"w": "model.fp16-1-of-1.safetensors"}}',
        "model.fp16-1-of-1.safetensors": save(WEIGHTS),
    },
    "named in the config": {
        "config.json": b'{"transformers_weights": "own.safetensors"}',
        "own.safetensors": save(WEIGHTS),
        "model.safetensors": save({"w": torch.zeros(2)}),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_found_and_then_work_offline(layout, hub, constants, tmp_path):
    hub.files |= LAYOUTS[layout]
    assert opened().weights()["w"].numpy().tolist() == [3, 4]
    constants.HF_HUB_OFFLINE = True
    hub.asked.clear()
    assert opened().weights()["w"].numpy().tolist() == [3, 4]
    # `hf download` fills the cache without recording which files the model lacks.
    for path in tmp_path.glob("cache/*/.no_exist/*/*"):
        path.unlink()
    if "variant" in layout:  # the model may also have default weights, with other values
        with pytest.raises(SetupError, match="not in the cache"):
            opened().weights()
    else:
        assert opened().weights()["w"].numpy().tolist() == [3, 4]
    assert not hub.asked


def test_weights_that_are_absent_ambiguous_or_out_of_reach(hub, constants):
    hub.files |= {"model.fp16.safetensors": save(WEIGHTS), "model.ema.safetensors": save(WEIGHTS)}
    repository = opened()
    constants.HF_HUB_OFFLINE = True
    with pytest.raises(SetupError, match="not in the cache"):
        repository.weights()
    constants.HF_HUB_OFFLINE = False
    with pytest.raises(UsageError, match="several variants: ema, fp16"):
        repository.weights()
    with pytest.raises(UnreadableModelError, match="has no weights"):
        repository.weights("2_Dense")


def test_subfolders_are_not_downloaded(hub, constants):
    wanted = ["1_Pooling/config.json", "config.json", "modules.json", "spiece.model"]
    needless = ["onnx/spiece.model", "tokenizer/config.json", "1_Pooling/old/config.json", "1_Pooling/big.model"]
    hub.files = {name: f'["{name}"]'.encode() for name in wanted + needless}
    assert list(opened().side_files()) == wanted
    assert {path.partition(f"/resolve/{COMMIT}/")[2] for path in hub.asked} == {"", *wanted}
