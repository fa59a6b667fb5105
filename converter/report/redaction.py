"""Removes the secrets of URLs from what is shown or stored."""

from __future__ import annotations

import re

# A single slash is enough, because `Path` collapses two. A single letter before the colon is a Windows drive.
_START = r"[A-Za-z][A-Za-z0-9+.-]+:/+"


def without_secrets(location: str) -> str:
    """A path or URL as messages may show it: without `user:password@`, and without a query, which may hold a token."""
    if not (start := re.match(_START, location)):
        return location
    address, *query = re.split("[?#]", location[start.end() :], maxsplit=1)
    if query and "@" in query[0]:  # the ? or # may be part of a password, so no part is safe to show
        return f"{start[0]}..."
    login, _, rest = address.rpartition("@")
    return start[0] + ("...@" if "/" in login else "") + rest


def redacted(message: str) -> str:
    """A message with the secrets of all its URLs removed."""
    return re.sub(rf"{_START}\S+", lambda url: without_secrets(url[0]), message)
