"""Open an ONNX model with its inputs, and record its scatters."""
