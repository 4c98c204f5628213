"""Time the rewrite of a real model, beside onnxslim and one comparison of onnxslim's result with the original.

    pip install onnxslim
    python benchmarks/real_model.py en_US-ljspeech-medium.onnx

The file is Piper's voice, from rhasspy/piper-voices on huggingface.co. Exits 1 if a scatter stays, if the rewrite does
not pass, or if it takes longer than the other two together.
"""

import sys
import time

import numpy as np
import onnx
import onnxslim
from measure import print_machine

import scatterlab as sl

FEEDS = {
    "input": np.random.default_rng(0).integers(1, 100, (1, 40)),
    "input_lengths": np.array([40]),
    "scales": np.array([0.667, 1, 0.8], "float32"),
}


def timed(name, work):
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.1f} s", flush=True)
    return result, seconds


if __name__ == "__main__":
    path = sys.argv[1]
    print_machine()
    new, ours = timed("rewrite", lambda: sl.rewrite(path, feeds=FEEDS))
    print(new.report.summary, new.summary)
    slim, slimming = timed("onnxslim", lambda: onnxslim.slim(onnx.load(path)))
    options = {"baseline": path, "providers": "cpu", "progress": False}
    _, comparing = timed("one comparison", lambda: sl.compare(sl.load(slim, feeds=FEEDS), **options))
    sys.exit(0 if not new.kept and new.report.conclusion == "passes" and ours <= slimming + comparing else 1)
