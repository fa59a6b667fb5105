"""Writes the files that record a verification: `--report` and `--save-expect`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from converter.errors import VerificationError
from converter.options import VerificationOptions
from converter.report import Report
from converter.report.html import render_page
from converter.samples.npz import encode_runs
from converter.system.publishing import write_whole
from converter.system.source import Source
from converter.verification.verifier import Verifier


def evidence_files(options: VerificationOptions) -> list[Path]:
    return [path for path in (options.report, options.save_expect) if path]


@contextlib.contextmanager
def keeping_evidence(
    source: Source, report: Report, verifiers: Mapping[str, Verifier], options: VerificationOptions
) -> Iterator[None]:
    """Write the files when the block ends. The report is also written if verification fails, to show why."""

    def write_report() -> None:
        report.sum_up_models()
        if options.report:
            write_whole(options.report, render_page(Path(source.name).name, report).encode())

    try:
        yield
    except VerificationError:
        write_report()
        raise
    write_report()
    if options.save_expect:
        write_whole(options.save_expect, encode_runs({name: verifier.runs for name, verifier in verifiers.items()}))
