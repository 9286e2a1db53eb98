"""Policies as ONNX models and C headers. Private."""
