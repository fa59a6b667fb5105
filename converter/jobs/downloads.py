"""Downloads a job's files if they are URLs, and checks them against their checksums before any use."""

from __future__ import annotations

import contextlib
import string
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError
from urllib3.util import Url

from converter.errors import UnreadableModelError
from converter.jobs.checksums import digest
from converter.jobs.urls import file_name, is_url
from converter.report.redaction import without_secrets

ATTEMPTS = 4
SILENT_SECONDS = 30
TOTAL_SECONDS = 3600
_MAX_REDIRECTS = 10
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class _ErrorStatus(HTTPError):
    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        super().__init__(f"HTTP Error {response.status}: {response.reason}")
        self.response = response


def obtain(location: str, checksum: str | None, folder: Path) -> str:
    """Return the local path of a file. If `location` is a URL, the file is first downloaded into `folder`."""
    path = location
    if is_url(location):
        url = _parse(location, "the URL")
        folder.mkdir(parents=True)
        path = str(folder / file_name(location))
        _download(url, Path(path))
    if checksum and (found := digest(Path(path))) != checksum:
        state = "is not a file" if found is None else f"has the SHA-256 {found}, not {checksum}"
        raise UnreadableModelError(
            f"{without_secrets(location)} {state}", "check that it is the right file, and the right checksum"
        )
    return path


def _parse(text: str, what: str, base: str = "") -> Url:
    # Neither the text nor the parser's error is quoted: there is no telling which part of a bad URL is the password.
    with contextlib.suppress(ValueError):
        if (url := urllib3.util.parse_url(urljoin(base, text))).host:
            return url
    raise UnreadableModelError(
        f"{what} is not valid", "check its host and port, and percent-encode any / ? # or \\ in a password"
    )


def _download(url: Url, path: Path) -> None:
    # urllib3 by itself retries only until the headers arrive. This loop also covers a failure in the body.
    retry = urllib3.Retry(ATTEMPTS - 1, status_forcelist=_WORTH_RETRYING, backoff_factor=0.5)
    deadline = time.monotonic() + TOTAL_SECONDS
    while True:
        try:
            return _attempt(url, path, deadline)
        except HTTPError as error:
            failure = UnreadableModelError(
                f"{without_secrets(url.url)} cannot be downloaded: {error}", "check the URL and the network"
            )
            if isinstance(error, _ErrorStatus) and not retry.is_retry("GET", error.response.status):
                raise failure from error
            try:
                retry = retry.increment("GET", error=error)
            except MaxRetryError:
                raise failure from error
            pause = _pause_after(error, retry)
            if time.monotonic() + pause >= deadline:
                raise failure from error
            time.sleep(pause)


def _pause_after(error: HTTPError, retry: urllib3.Retry) -> float:
    """Seconds to wait: what the server asks for in Retry-After, or else a pause that grows with each attempt."""
    with contextlib.suppress(InvalidHeader):
        if isinstance(error, _ErrorStatus) and (seconds := retry.get_retry_after(error.response)):
            return seconds
    return retry.get_backoff_time()


def _attempt(url: Url, path: Path, deadline: float) -> None:
    with _get(url) as response, path.open("wb") as file:
        while chunk := response.read1(1 << 20, decode_content=True):
            file.write(chunk)
            if time.monotonic() >= deadline:
                raise HTTPError(f"it did not finish in {TOTAL_SECONDS} seconds")


@contextlib.contextmanager
def _get(first: Url) -> Iterator[urllib3.BaseHTTPResponse]:
    """Request a URL. Redirects are followed here, because each one may need another proxy."""
    url = first
    for _ in range(_MAX_REDIRECTS + 1):
        same_server = (url.scheme, url.netloc) == (first.scheme, first.netloc)
        headers = urllib3.make_headers(basic_auth=_credentials(first if same_server else url))
        address = url._replace(auth=None, fragment=None).url
        with _pool_for(url) as pool:
            response = pool.request(
                "GET", address, headers=headers, timeout=SILENT_SECONDS,
                retries=False, redirect=False, preload_content=False,
            )  # fmt: skip
            with contextlib.closing(response):
                if 200 <= response.status < 300:
                    yield response
                    return
                if not (target := response.get_redirect_location()):
                    raise _ErrorStatus(response)
        target = quote(target, safe=string.punctuation, encoding="latin-1")  # headers arrive decoded as Latin-1
        url = _parse(target, f"the URL that {without_secrets(address)} redirects to", base=address)
    raise HTTPError("too many redirects")


def _pool_for(url: Url) -> urllib3.PoolManager:
    """Connect as `http_proxy`, `https_proxy` and `no_proxy` say. urllib3 does not read them itself."""
    setting = urllib.request.getproxies().get(url.scheme or "")
    if not setting or urllib.request.proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager()
    proxy = _parse(setting if "://" in setting else f"http://{setting}", f"the URL in {url.scheme}_proxy")
    headers = urllib3.make_headers(proxy_basic_auth=_credentials(proxy))
    return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers)


def _credentials(url: Url) -> str | None:
    if not url.auth:
        return None
    # urllib3 encodes the header as Latin-1, so decoding as Latin-1 sends exactly the bytes that the URL spells.
    return unquote(url.auth if ":" in url.auth else f"{url.auth}:", "latin-1")
