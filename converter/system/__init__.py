"""Files, locks, limits, child processes, and the one import of onnxruntime."""
