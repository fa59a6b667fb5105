"""`convert batch MANIFEST`"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from converter.cli.console import print_table, progress_bar, say
from converter.cli.running import Outcome, command_with
from converter.errors import UsageError
from converter.options import parse_bytes
from converter.report.text import printable

if TYPE_CHECKING:
    from converter.jobs.batch import Listener
    from converter.jobs.job import Job, Result


@command_with()
def command(
    manifest: Annotated[
        Path | None, typer.Argument(metavar="MANIFEST", help="A YAML manifest, or a MACE deployment file.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many jobs run at once. Default: one per core, up to 4.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="The time limit for each job.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Convert only this model. Repeatable.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Split the jobs into N shards, and run shard I (from 1).")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.")] = None,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first failure.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the manifest, and say what would be built.")
    ] = False,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to cache results. Default: model-convert in your cache folder."),
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")] = False,
    cache_size: Annotated[
        str, typer.Option(metavar="SIZE", help="Remove the least recently used entries above this size.")
    ] = "20GB",
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as JUnit XML.")] = None,
    summary: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as Markdown.")] = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Let every model's files run code.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the manifest's JSON Schema.")] = False,
) -> Outcome:
    """Convert the models of a manifest, each in its own process, skipping those that have not changed."""
    from converter.jobs import reports
    from converter.jobs.batch import Batch
    from converter.jobs.cache import Cache, default_folder
    from converter.jobs.manifest import Manifest, read_manifest, select
    from converter.report.redaction import without_secrets
    from converter.system.publishing import check_targets

    if schema:
        return Outcome(Manifest.model_json_schema(), lambda: print(json.dumps(Manifest.model_json_schema(), indent=2)))
    if manifest is None:
        raise UsageError("name a manifest", "convert batch models.yaml")
    # CI systems cancel with either signal. SIGINT needs the handler too, since a shell ignores it for background jobs.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    report_files = {flag: _absolute(path) for flag, path in (("--junit", junit), ("--summary", summary)) if path}
    check_targets([path for path in report_files.values() if path.is_dir() or not path.exists()], ())
    plan = read_manifest(manifest, report_files)
    chosen = select(plan.jobs, only or [], shard)
    if trust_code:
        chosen = [dataclasses.replace(job, options=job.options | {"trust_code": True}) for job in chosen]
    store = None if no_cache else Cache(_absolute(cache) if cache else default_folder())
    batch = Batch(store, parse_bytes(cache_size), jobs, timeout, fail_fast, scheduler)
    for note in plan.notes:
        say(f"note: {note}", error=True)
    if dry_run:
        planned = {
            job.name: {
                "cached": bool(store and store.holds(job)),
                "model": without_secrets(job.model),
                "output": job.output,
            }
            for job in chosen
        }
        rows = [(name, "cached" if job["cached"] else "to build", job["output"]) for name, job in planned.items()]
        return Outcome({"status": "ok", "jobs": planned, "notes": plan.notes}, lambda: print_table(rows))

    with _progress(len(chosen)) as listener:
        results = dict(zip((job.name for job in chosen), batch.run(chosen, listener), strict=True))
    # Write in place, not by renaming: a file such as $GITHUB_STEP_SUMMARY belongs to the CI system.
    for flag, path in report_files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            reports.junit(results, manifest.name) if flag == "--junit" else reports.markdown(results).encode()
        )
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in reports.github_annotations(results, manifest.as_posix()):
            say(line, error=True)
    status = max((result.report["exit_status"] for result in results.values()), default=0)
    data = {
        "status": "failed" if status else "ok",
        "jobs": {job.name: results[job.name].to_dict(job) for job in chosen},
        "unverified": [name for name, result in results.items() if result.unverified],
        "notes": plan.notes,
    }
    return Outcome(data, lambda: say(reports.totals(results)), status)


def _absolute(path: Path) -> Path:
    """A shell does not expand the ~ in `--cache=~/models`, and neither do the settings of a CI system."""
    return Path(os.path.expanduser(path)).absolute()


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Listener]:
    """Print a line for each job that ends. On a terminal, also show a progress bar with the running jobs."""
    from converter.jobs.reports import one_line, outcome

    running, ended, lock = dict[str, None](), list[str](), threading.Lock()
    with progress_bar() as bar:

        def listen(job: Job, result: Result | None) -> None:
            with lock:
                running[job.name] = None
                if result is not None:
                    ended.append(job.name)
                    del running[job.name]
                    lines = [outcome(result), *(f"  note: {note}" for note in result.report["notes"])]
                    # Prefix every line, so that a name from a model cannot start a line and act as a CI command.
                    text = f"[{len(ended)}/{total}] {result.status:7} {job.name}: " + "\n".join(lines)
                    print(printable(text).replace("\n", "\n  | "), file=sys.stderr, flush=True)
                bar(one_line(", ".join(running))[:60], len(ended), total)

        yield listen
