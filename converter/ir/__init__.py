"""The intermediate representation (IR): an `onnx_ir.Model` with proven shapes, origins and lazily read weights."""
