"""Converts TorchScript by interpreting it: known values are computed now, and the rest becomes graph nodes."""
