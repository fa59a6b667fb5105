"""A batch's results in the formats of CI systems. Each names the unverified jobs, and escapes names from models."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from converter.jobs.job import Result
from converter.report.text import printable

Results = Mapping[str, Result]


def one_line(name: str) -> str:
    """Escape line breaks, so that no part of a name starts a line, where a CI system looks for its commands."""
    return printable(name).replace("\n", "\\n")


def outcome(result: Result) -> str:
    """A few words on how a job ended."""
    if result.status != "ok":
        return str(result.report["error"])
    error = result.report["verification"]["max_error"]
    verified = "verified" if error is None else f"verified to {error:.1g}"
    return f"{'cached' if result.cached else 'built'}, " + (
        f"unverified: {result.unverified}" if result.unverified else verified
    )


def totals(results: Results) -> str:
    counts = {
        "built": sum(result.status == "ok" and not result.cached for result in results.values()),
        "cached": sum(result.cached for result in results.values()),
        "failed": sum(result.status == "failed" for result in results.values()),
        "skipped": sum(result.status == "skipped" for result in results.values()),
    }
    unverified = [one_line(name) for name, result in results.items() if result.unverified]
    text = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "no jobs"
    return text + (f"; unverified: {', '.join(unverified)}" if unverified else "")


def junit(results: Results, suite_name: str) -> bytes:
    statuses = [result.status for result in results.values()]
    counts = {
        "tests": len(results),
        "failures": statuses.count("failed"),
        "errors": 0,
        "skipped": statuses.count("skipped"),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(n) for key, n in counts.items()}, name=printable(suite_name)
    )
    for name, result in results.items():
        text = printable(outcome(result))
        case = ElementTree.SubElement(
            suite, "testcase", name=printable(name), classname="convert", time=str(result.report["seconds"])
        )
        if result.status == "ok":
            ElementTree.SubElement(case, "system-out").text = text
        else:
            tag = "failure" if result.status == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def markdown(results: Results) -> str:
    lines = [
        f"### Converted models: {_escape_markdown(totals(results))}",
        "",
        "| model | status | seconds | |",
        "| --- | --- | ---: | --- |",
    ]
    for name, result in results.items():
        status = "**failed**" if result.status == "failed" else result.status
        cells = _escape_markdown(name), status, f"{result.report['seconds']:.1f}", _escape_markdown(outcome(result))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    # The colon and the dot after www are escaped so that text does not become a link or an emoji.
    return re.sub(r"[\\`*_\[\]<>|&~$!#@]|:(?! )|(?<=www)\.", r"\\\g<0>", printable(text)).replace("\n", "<br>")


def github_annotations(results: Results, manifest: str) -> Iterator[str]:
    """The lines that make GitHub Actions show an error or a warning for a job."""

    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(letter):02X}" if letter in special else letter for letter in printable(text))

    for name, result in results.items():
        if level := "error" if result.status == "failed" else "warning" if result.unverified else None:
            file, title = (escaped(text, "%\n:,") for text in (manifest, name))
            yield f"::{level} file={file},title={title}::" + escaped(outcome(result), "%\n")
