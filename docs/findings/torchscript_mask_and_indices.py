import os
import tempfile

import numpy as np
import onnx
import torch

data = torch.tensor([[[-2.8]]], dtype=torch.float16)
key_0 = torch.tensor([False], dtype=torch.bool)
key_1 = torch.tensor(0, dtype=torch.int64)
key_2 = torch.zeros((0,), dtype=torch.int64)
value = torch.zeros((0,), dtype=torch.float16)


class Model(torch.nn.Module):
    def forward(self, data, key_0, key_1, key_2, value):
        result = data.clone()
        result[key_0, key_1, key_2] = value
        return result


model, args = Model().eval(), (data, key_0, key_1, key_2, value)
expected = model(*args).numpy()
path = os.path.join(tempfile.mkdtemp(), "model.onnx")
torch.onnx.export(
    model, args, path, opset_version=18, dynamo=False, input_names=["data", "key_0", "key_1", "key_2", "value"]
)
proto = onnx.load(path)
assert 18 in [entry.version for entry in proto.opset_import], "another opset was produced"
arrays = dict(zip(["data", "key_0", "key_1", "key_2", "value"], [arg.numpy() for arg in args]))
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
