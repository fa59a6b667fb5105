"""Runs models through ONNXIFI, a C interface that accelerator vendors implement in a shared library."""
