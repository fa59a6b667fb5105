"""Prints docs/operators.md from the rule tables; `make schemas` runs it."""

import textwrap

from converter.pipeline.inspect import supported_operators

print(
    "# Operators\n\nGenerated from the rule tables, as `convert operators` is. A rule may still refuse some settings."
)
for table, names in supported_operators().items():
    print(f"\n## {table} ({len(names)})\n")
    print(textwrap.fill(", ".join(f"`{name}`" for name in names), 120, break_long_words=False, break_on_hyphens=False))
