"""Tracing, quantising, checking and running ONNX graphs."""
