"""The IR: an `onnx_ir.Model` with proven shapes, origins, and weights held by reference."""
