import base64
import shutil
import ssl
import subprocess
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest

from converter import UnreadableModelError
from converter.jobs import downloads
from converter.report.redaction import without_secrets
from tests.converter.jobs.file_server import CAFFE, checksum, serving

NAME = "layers.prototxt"
BUSY = (503, {})


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Records the pauses between attempts, in place of sleeping."""
    recorded = []
    monkeypatch.setattr(downloads, "time", SimpleNamespace(monotonic=time.monotonic, sleep=recorded.append))
    return recorded


@pytest.fixture
def fetch(tmp_path_factory):
    def fetch(base, name=NAME, sha256=None):
        path = downloads.obtain(f"{base}/{name}", sha256 or checksum(NAME), tmp_path_factory.mktemp("job") / "model")
        assert (Path(path).name, Path(path).read_bytes()) == (NAME, (CAFFE / NAME).read_bytes())

    return fetch


def with_login(url, login):
    return url.replace("://", f"://{login}@")


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def test_errors_before_and_during_the_transfer_share_four_attempts(server, fetch, monkeypatch):
    monkeypatch.setattr(downloads, "SILENT_SECONDS", 0.5)
    server.faults = [BUSY, "short", "silent"]
    fetch(server.url)
    server.faults = ["short", BUSY, "short", BUSY, BUSY]
    with pytest.raises(UnreadableModelError, match="HTTP Error 503"):
        fetch(server.url)
    assert server.faults == [BUSY]


def test_a_missing_file_is_not_retried_and_a_wrong_one_is_refused(server, fetch):
    with pytest.raises(UnreadableModelError, match="/gone cannot be downloaded: HTTP Error 404"):
        fetch(server.url, "gone?token=secret")
    assert len(server.requests) == 1
    with pytest.raises(UnreadableModelError, match=f"has the SHA-256 {checksum(NAME)}"):
        fetch(server.url, sha256="0" * 64)


def test_retry_after_is_honoured_within_the_total_time(server, fetch, pauses, monkeypatch):
    server.faults = [(429, {"Retry-After": 7}), (503, {"Retry-After": "soon"})]
    fetch(server.url)
    server.faults = [(429, {"Retry-After": 4000})]
    with pytest.raises(UnreadableModelError, match="HTTP Error 429"):
        fetch(server.url)
    monkeypatch.setattr(downloads, "TOTAL_SECONDS", 0)
    with pytest.raises(UnreadableModelError, match="did not finish in 0 seconds"):
        fetch(server.url)
    assert pauses == [7, 1]


def test_a_compressed_response_is_decoded(server, fetch):
    server.faults = ["gzip"]
    fetch(server.url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.usefixtures("server")
def test_tls_is_checked_and_an_error_in_the_transfer_is_retried(fetch, tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(context) as secure:
        with pytest.raises(UnreadableModelError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch(secure.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        secure.faults = ["bad record"]
        fetch(secure.url)
        assert len(secure.requests) == 2


def test_a_password_goes_only_to_its_own_server(server, fetch):
    with serving() as other:
        server.faults = [(302, {"Location": "/moved"}), (307, {"Location": f"{other.url}/{NAME}"})]
        fetch(with_login(server.url, "me:p%2Fé"))
    assert [headers["Authorization"] for _, headers in server.requests] == [basic("me:p/é")] * 2
    assert [headers["Authorization"] for _, headers in other.requests] == [None]


def test_endless_redirects_are_an_error(server, fetch):
    server.faults = [(302, {"Location": "/again"})] * 100
    with pytest.raises(UnreadableModelError, match="too many redirects"):
        fetch(server.url)


@pytest.mark.parametrize(
    ("password", "faults"),
    [("hunter2", []), ("hunter2", [(401, {})]), ("hunter2", ["short"] * 4), ("hunter2/x", []), ("hunter2#", [])],
)
def test_no_error_shows_a_password_or_a_query(server, fetch, password, faults):
    server.faults, url, name = list(faults), with_login(server.url, f"me:{password}"), f"{NAME}?token=hunter2"
    with pytest.raises(UnreadableModelError) as caught:
        fetch(url, name, "0" * 64)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + without_secrets(url)


def test_a_dry_run_shows_no_password(batch, server):
    model = {"model": with_login(f"{server.url}/m.onnx", "me:hunter2"), "sha256": "0" * 64}
    assert batch("--dry-run", m=model)["jobs"]["m"]["model"] == f"{server.url}/m.onnx"


def test_the_proxy_variables_are_read(server, fetch, monkeypatch):
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", with_login(proxy.url, "me:pass").removeprefix("http://"))
        fetch(server.url)
        ((path, headers),) = proxy.requests
        assert (path, headers["Proxy-Authorization"], server.requests) == (f"{server.url}/{NAME}", basic("me:pass"), [])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        fetch(server.url)
        assert (len(proxy.requests), len(server.requests)) == (1, 1)
