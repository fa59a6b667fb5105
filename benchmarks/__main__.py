"""Prints the rows as a Markdown table."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import re

from benchmarks import rows
from benchmarks.harness import Measure, Unavailable, compile_our_source, environment, prepared, run_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only rows whose name matches")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--prepare", action="store_true", help="only make the models and install the peers")
    arguments = parser.parse_args()
    compile_our_source()
    modules = [
        importlib.import_module(f"{rows.__name__}.{found.name}") for found in pkgutil.iter_modules(rows.__path__)
    ]
    print("| row | program | seconds | peak MiB | its time over ours | nodes | latency, ms |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for row in (row for module in modules for row in module.ROWS if re.search(arguments.pattern, row.name, re.I)):
        try:
            if arguments.prepare:
                print(prepared(row), *map(environment, row.peers))
                continue
            results = run_row(row, arguments.repeats)
        except Unavailable as error:
            results = {"convert": error}
        ours = results["convert"]
        for name, result in results.items():
            if isinstance(result, Unavailable):
                cells = f"not run: {result} | | | |"
            else:
                ratio = (
                    f"{result.seconds / ours.seconds:.2f}" if isinstance(ours, Measure) and result is not ours else ""
                )
                cells = f"{result.seconds:.2f} | {result.mebibytes:.0f} | {ratio} | "
                cells += f"{result.nodes} | {result.milliseconds:.1f}" if result.nodes else "|"
            print(f"| {row.name if result is ours else ''} | {name} | {cells} |", flush=True)


main()
