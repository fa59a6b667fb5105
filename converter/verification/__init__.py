"""Checks that the converted model computes what its source does, and if not, finds where they start to differ."""
