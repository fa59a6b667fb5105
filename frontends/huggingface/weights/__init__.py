"""Reads a repository's tensors lazily: plain, quantized or in a GGUF file, and with an adapter merged in."""
