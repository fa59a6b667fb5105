"""Applies the rules to a TensorFlow graph."""
