"""The table of TensorFlow's rules.

A rule takes the operator's inputs, then its attributes as keywords, with TensorFlow's defaults: files omit attributes
that have their default. It returns a value, a list if the operator's one output is a list, or a tuple of outputs.
"""

from converter.ir.rule_table import RuleTable

rule = RuleTable("tensorflow")
