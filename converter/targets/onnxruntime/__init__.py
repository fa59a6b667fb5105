"""What onnxruntime can run, and the forms that it runs fastest."""
