"""ONNX models: opening them, keeping their weights on disk, and reading and changing their graphs as onnx-ir."""
