"""Graphs that `jit.trace(...).dump` wrote."""
