"""Writes a policy as an ONNX model, and checks it in onnxruntime. Private."""
