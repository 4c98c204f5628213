import os

import numpy as np
import onnx

proto = onnx.parser.parse_model("""
<
   ir_version: 8,
   opset_import: ["" : 18]
>
scatter_elements (float[1] data, int64[1] indices, float[1] updates) => (float[1] out) {
   [ScatterElements_written] out = ScatterElements <axis: int = 0, reduction: string = "max"> (data, indices, updates)
}
""")
feeds = {
    "data": np.array([float("nan")], dtype=np.float32),
    "indices": np.array([0], dtype=np.int64),
    "updates": np.array([0.0], dtype=np.float32),
}
expected = np.array([float("nan")], dtype=np.float32)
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
