"""ONNX Runtime with nothing of ours around it."""

import os

from scatterlab.graphs.protos import nodes_in

EVERY_SCATTER = ["ScatterND", "ScatterElements", "TensorScatter"]


def plain_run(model, feeds, quiet=False):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4 if quiet else 3
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def operators(model):
    return {node.op_type for node in nodes_in(model)}
