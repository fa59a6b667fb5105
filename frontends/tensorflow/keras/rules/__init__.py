"""The rules for Keras layers and operations."""

from converter.frontend import RuleTable

rule = RuleTable("keras", noun="layer")
