"""The compiled, threaded kernel. Each thread owns a range of cells and makes the writes into it in order."""
