"""Reads and writes .onnx and .cir files."""
