"""Programs: the scatters inside torch code, scripts and ONNX models."""
