"""Runs models: on onnxruntime, OpenVINO or an ONNXIFI library, whole or in parts."""
