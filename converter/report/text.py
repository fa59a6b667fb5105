"""Formats sizes, shapes and results as text, for the terminal and for written reports."""

from __future__ import annotations

import re

from converter.report import TensorInfo, Verification

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Replace control characters, except newlines, with escape sequences."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.2f} GiB"


def tensor_text(tensor: TensorInfo) -> str:
    shape = (
        "" if tensor.shape is None else f"[{', '.join('?' if size is None else str(size) for size in tensor.shape)}]"
    )
    return f"{tensor.name}: {tensor.type}{shape}"


def verification_text(verification: Verification) -> str:
    if verification.status == "skipped":
        return verification.reason or ""
    parts = [f"{verification.samples} sample{'s' * (verification.samples != 1)}"]
    if verification.max_error is not None:
        parts.append(f"largest relative error {verification.max_error:.2g} (allowed {verification.tolerance:g})")
    if verification.cosine_similarity is not None and verification.cosine_similarity < 0.9999995:
        parts.append(f"cosine similarity {verification.cosine_similarity:.6f}")
    if verification.top1_agreement is not None and verification.top1_agreement < 1:
        parts.append(f"top-1 agreement {verification.top1_agreement:.1%}")
    return ", ".join(parts)
