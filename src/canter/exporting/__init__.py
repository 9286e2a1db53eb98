"""Policies as ONNX models. Private."""
