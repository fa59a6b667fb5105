"""The table of TensorFlow's rules.

A rule takes the operator's inputs, then its attributes as keywords, with TensorFlow's defaults: files leave out what
equals them. It returns a value, a list for an operator whose one output is a list, or a tuple for several outputs.
"""

from converter.ir.rule_table import RuleTable

rule = RuleTable("tensorflow")
