"""The rules for what a traced module calls: `F.name`, `Tensor.name`, `M.Name`, `Q.Name` and `builtin.Name`.

A rule's parameters are those of the call. A layer's rule takes the `Layer` first, then the arguments of `forward`.
"""

from converter.ir.rule_table import RuleTable

rule = RuleTable("megengine.traced", noun="function or layer")
