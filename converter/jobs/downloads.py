"""A job's files: fetched where they are URLs, and checked against their checksums before any use."""

from __future__ import annotations

import http.client
import posixpath
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from converter.errors import UnreadableModelError
from converter.jobs.dependencies import digest
from converter.jobs.job import is_url

ATTEMPTS = 4
SILENT_SECONDS = 30
TOTAL_SECONDS = 3600
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


def obtain(location: str, checksum: str | None, folder: Path) -> str:
    """The path of the file, which is put in `folder` where it is downloaded."""
    path, shown = location, location
    if is_url(location):
        parts = urllib.parse.urlsplit(location)
        shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # a query may hold a secret
        name = posixpath.basename(urllib.parse.unquote(parts.path).replace("\\", "/"))
        folder.mkdir(parents=True)
        path = str(folder / (name if name.strip(".") else "model"))
        _download(urllib.parse.quote(location, safe="%/:=&?~#+!$,;'@()*[]"), Path(path), shown)
    if checksum and (found := digest(Path(path))) != checksum:
        state = "is not a file" if found is None else f"has the SHA-256 {found}, not {checksum}"
        raise UnreadableModelError(f"{shown} {state}", "check that it is the right file, and the right checksum")
    return path


def _download(url: str, path: Path, shown: str) -> None:
    deadline = time.monotonic() + TOTAL_SECONDS
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with urllib.request.urlopen(url, timeout=SILENT_SECONDS) as response, path.open("wb") as file:
                while time.monotonic() < deadline and (chunk := response.read1(1 << 20)):
                    file.write(chunk)
                if time.monotonic() >= deadline:
                    raise TimeoutError("it takes too long")
                if response.length:
                    raise ConnectionError("it was cut short")
            return
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ValueError) as error:
            final = isinstance(error, urllib.error.HTTPError) and error.code not in _WORTH_RETRYING
            if final or attempt == ATTEMPTS or time.monotonic() >= deadline:
                raise UnreadableModelError(
                    f"{shown} cannot be downloaded: {error}", "check the URL and the network"
                ) from error
            time.sleep(2**attempt / 4)
