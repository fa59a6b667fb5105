"""Applies the rules to an ATen graph."""
