"""The table of ATen rules.

`@rule("aten.add")` handles every overload. `@rule("aten.max.dim")` handles one, and takes precedence. A rule takes the
builder, then the operator's arguments, with the order, names and defaults of its ATen schema.

Tensors arrive as `Value` or `Complex`, symbolic integers as `Size`, symbolic floats and booleans as 0-d values, and
element types as `DataType`. Keywords that only say where a tensor lives (`device`, `layout`, ...) are dropped.
An in-place form (`add_`) is derived from the plain rule, and each result is cast to the type that the graph declares.
"""

from converter.ir.rule_table import RuleTable

rule = RuleTable("pytorch")
