"""ONNXIFI libraries."""
