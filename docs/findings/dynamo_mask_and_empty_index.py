import os
import tempfile

import numpy as np
import onnx
import torch

data = torch.tensor([[5.1]], dtype=torch.float32)
key_0 = torch.tensor([False], dtype=torch.bool)
key_1 = torch.zeros((0,), dtype=torch.int32)


class Model(torch.nn.Module):
    def forward(self, data, key_0, key_1):
        result = data.clone()
        result[key_0, key_1] /= -1
        return result


model, args = Model().eval(), (data, key_0, key_1)
expected = model(*args).numpy()
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
torch.onnx.export(model, args, path, opset_version=18, dynamo=True, input_names=["data", "key_0", "key_1"])
proto = onnx.load(path)
assert 18 in [entry.version for entry in proto.opset_import], "another opset was produced"
arrays = dict(zip(["data", "key_0", "key_1"], [arg.numpy() for arg in args]))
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
