"""What each operation becomes in ONNX. A lowering sees dtypes, ranks, sizes and declared constants, no values."""
