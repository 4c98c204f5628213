"""One module for each runtime. They run in workers, and each has `describe(provider)` and `run(provider, ...)`.

Those for ONNX Runtime and OpenVINO need only NumPy, the runtime and Python 3.8, so they run in other environments.
"""
