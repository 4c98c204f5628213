import os
import tempfile

import numpy as np
import onnx
import torch

data = torch.tensor([0.0], dtype=torch.float32)
index = torch.tensor(0, dtype=torch.int64)
src = torch.tensor(0.0, dtype=torch.float32)


class Model(torch.nn.Module):
    def forward(self, data, index, src):
        result = data.scatter_reduce(0, index, src, "sum")
        return result


model, args = Model().eval(), (data, index, src)
expected = model(*args).numpy()
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
torch.onnx.export(model, args, path, opset_version=18, dynamo=True, input_names=["data", "index", "src"])
proto = onnx.load(path)
assert 18 in [entry.version for entry in proto.opset_import], "another opset was produced"
arrays = dict(zip(["data", "index", "src"], [arg.numpy() for arg in args]))
feeds = {entry.name: arrays[entry.name] for entry in proto.graph.input}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)


def run():
    return session.run(None, feeds)


found = np.array(run()[0])
assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
np.testing.assert_array_equal(found.astype(float), expected.astype(float))
print("The result is right.")
