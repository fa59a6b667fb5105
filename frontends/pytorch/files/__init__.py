"""Readers for PyTorch's saved files. None imports torch."""
