"""Readers for TensorFlow's saved files. None imports TensorFlow."""
