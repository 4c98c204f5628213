"""Time the Triton kernels on a GPU, beside torch's CUDA kernels and ONNX Runtime's.

    python benchmarks/kernels_gpu.py [--rounds N]

Inputs and outputs stay on the device, and each time includes the contender's copy of the data. A time is the
median wall time of a call and the wait for it. Exits 1 if a right peer is faster, and 2 if there is no GPU.
"""

import argparse
import math
import os
import statistics
import sys
import time
import warnings
from functools import partial

import numpy as np
import torch
from kernels_cases import CASES, is_right, laid_out, onnxruntime, row_mean, session_of

from scatterlab.calls.call import writes_of

DEVICE = "cuda:0"


def median_seconds(function):
    times = []
    while len(times) < 5 or sum(times) < 0.1:
        torch.cuda.synchronize()
        started = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def on_onnx_runtime(nodes, feeds):
    """A run with every array bound to the GPU. The session refuses to place a node on the CPU."""
    session = session_of(nodes, feeds, "CUDAExecutionProvider")
    if session.get_providers()[0] != "CUDAExecutionProvider":
        raise RuntimeError("its CUDA provider did not start")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", 0) for name, array in feeds.items()}
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type(feeds["data"].shape, feeds["data"].dtype, "cuda", 0)
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("y", result)

    def run(values=values):
        session.run_with_iobinding(binding)
        return result

    return run


def on_host(result):
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else result.numpy()


def race(case, rounds, notes):
    from scatterlab.kernels import gpu

    call = case.build(*case.arrays)
    expected, tensors = call.result(), [torch.from_numpy(array).to(DEVICE) for array in case.arrays]
    contenders = {"scatterlab": gpu.prepare(writes_of(call), DEVICE).launch}
    contenders |= {f"torch {name}": partial(function, *tensors) for name, function in case.torch.items()}
    for name, (nodes, feeds) in case.graphs.items():
        try:
            run = on_onnx_runtime(nodes, laid_out(feeds))
            run()
            contenders[f"ONNX Runtime {name}"] = run
        except Exception as error:
            notes.append(f"{case.name}: ONNX Runtime {name} did not run: {str(error).splitlines()[0]}")
    for name, function in list(contenders.items()):
        if not is_right(on_host(function()), expected):
            if name == "scatterlab":
                sys.exit(f"{case.name}: the Triton kernel gave a wrong answer.")
            notes.append(f"{case.name}: {name} gave a wrong answer, and does not count.")
            del contenders[name]
    contenders["copy"] = lambda: [tensor.clone() for tensor in tensors[:3]]
    times = [[median_seconds(function) for function in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, np.min(times, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET", "0") != "0":
        print("This needs an NVIDIA GPU and a CUDA build of torch, with TRITON_INTERPRET unset.", file=sys.stderr)
        return 2
    warnings.filterwarnings("ignore", "index_reduce")
    print(f"Milliseconds on {torch.cuda.get_device_name(DEVICE)}: the best median of {rounds} interleaved bursts.\n")
    print("| Case | scatterlab | torch | ONNX Runtime | Faster peer ÷ ours | Copy |\n" + "|---" * 6 + "|")
    ratios, notes = [], []
    for make in (make for make in CASES if make is not row_mean):
        case = make(np.random.default_rng(0))
        best = race(case, rounds, notes)
        peers = [
            min((best[name] for name in best if name.startswith(family)), default=math.nan)
            for family in ("torch", "ONNX Runtime")
        ]
        ratios.append(np.nanmin(peers) / best["scatterlab"])
        cells = [f"{1000 * seconds:.4g}" for seconds in (best["scatterlab"], *peers, best["copy"])]
        print("| " + " | ".join([case.name, *cells[:3], f"{ratios[-1]:.2f}", cells[3]]) + " |", flush=True)
    print("", *notes, f"Lowest ratio {np.min(ratios):.2f} (target 1).", sep="\n")
    return int(not np.min(ratios) >= 1)


if __name__ == "__main__":
    sys.exit(main())
