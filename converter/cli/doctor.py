"""`convert doctor`"""

from __future__ import annotations

from converter.cli.console import print_table, progress_bar, say
from converter.cli.running import Outcome, command_with


@command_with()
def command() -> Outcome:
    """Show what can be converted and verified here, and how to install the rest."""
    from converter.pipeline.abilities import survey

    with progress_bar() as progress:
        versions, abilities = survey(progress)

    def show() -> None:
        print_table(versions.items())
        say()
        rows = [("ok", ability.name) for ability in abilities if not ability.reason]
        for ability in abilities:
            if ability.reason:
                rows += [("missing", f"{ability.name}: {ability.reason}"), ("", f"try: {ability.remedy}")]
        print_table(rows)

    return Outcome({"versions": versions, "abilities": [ability._asdict() for ability in abilities]}, show)
