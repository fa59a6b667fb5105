"""Recognises URLs, and names their downloads."""

from __future__ import annotations

import posixpath
import re
from urllib.parse import unquote


def is_url(text: object) -> bool:
    """Whether this is a URL that we can download."""
    return isinstance(text, str) and text.lower().startswith(("http://", "https://"))


def has_scheme(text: str) -> bool:
    return bool(re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]+://", text))


def file_name(url: str) -> str:
    """The name under which a download is saved."""
    path = re.split("[?#]", url)[0].partition("://")[2].partition("/")[2]
    name = posixpath.basename(unquote(path).replace("\\", "/"))
    return name if name.strip(".") else "model"
