"""Convert models to ONNX."""
