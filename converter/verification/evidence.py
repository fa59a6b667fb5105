"""The files that record a verification: `--report` and `--save-expect`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from converter.errors import VerificationError
from converter.options import VerificationOptions
from converter.report import Report
from converter.report.html import render_page
from converter.samples.npz import encode_runs
from converter.system.publishing import staging, write_whole
from converter.system.source import Source
from converter.verification.verifier import Verifier


def evidence_files(options: VerificationOptions) -> list[Path]:
    return [path for path in (options.report, options.save_expect) if path]


def evidence(
    source: Source, report: Report, verifiers: Mapping[str, Verifier], options: VerificationOptions
) -> dict[Path, bytes]:
    """The content of each file that was asked for."""
    files = {}
    if options.report:
        files[options.report] = _page(source, report)
    if options.save_expect:
        files[options.save_expect] = encode_runs({name: verifier.runs for name, verifier in verifiers.items()})
    return files


@contextlib.contextmanager
def page_on_failure(source: Source, report: Report, options: VerificationOptions) -> Iterator[None]:
    """If verification fails in the block, write `--report` alone, to show why."""
    try:
        yield
    except VerificationError:
        report.sum_up_models()
        if options.report:
            write_whole(options.report, _page(source, report), source.files)
        raise
    report.sum_up_models()


@contextlib.contextmanager
def keeping_evidence(
    source: Source,
    report: Report,
    verifiers: Mapping[str, Verifier],
    options: VerificationOptions,
    read: Iterable[Path],
) -> Iterator[None]:
    """For a run that writes no model: publish the files in one step when the block ends. `read` is what it read."""
    with page_on_failure(source, report, options):
        yield
    if files := evidence(source, report, verifiers, options):
        first = next(iter(files))
        with staging(first.parent, read) as stage:
            stage.path(first.name).write_bytes(files.pop(first))
            for path, content in files.items():
                stage.attach(path, content)
            stage.publish([first.name])


def _page(source: Source, report: Report) -> bytes:
    return render_page(Path(source.name).name, report).encode()
