"""The GPU kernels, in Triton's interpreter everywhere and on a GPU where there is one."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.dtypes import dtype_named

pytest.importorskip("triton")

gpu = importlib.import_module("scatterlab.kernels.gpu")
# By path, since other packages install a top-level `kernels`.
_spec = importlib.util.spec_from_file_location("gpu_checks", Path(__file__).with_name("gpu_checks.py"))
gpu_checks = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(gpu_checks)


def interpret(*arguments):
    # In a child, because Triton reads the variable once, as it defines each kernel.
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    child = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=900)
    assert child.returncode == 0, child.stderr
    return child.stdout


@pytest.mark.wide
def test_in_the_interpreter():
    assert interpret(gpu_checks.__file__).split() == list(gpu_checks.CHECKS)


@pytest.mark.gpu
@pytest.mark.parametrize("check", gpu_checks.CHECKS)
def test_on_a_gpu(check):
    require_cuda()
    gpu_checks.CHECKS[check]("cuda:0")


@pytest.mark.gpu
def test_cells_past_two_to_the_31_on_a_gpu(monkeypatch):
    require_cuda()
    monkeypatch.setattr(sl.limits, "array_bytes", 2**32)
    call = sl.scatter_nd(np.zeros(2**31 + 6, "int8"), [[-1], [2**31], [-1]], [1, 2, 3], "add")
    result = gpu.prepare(writes_of(call), "cuda:0").launch()
    assert result[-6:].tolist() == [2, 0, 0, 0, 0, 4]
    assert not result[:-6].any()


def require_cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")


def test_what_is_not_supported_has_a_reason():
    mean = writes_of(sl.scatter_nd([1.0], [[0]], [2.0], "mean"))
    assert "mean" in gpu.supports(mean)
    assert "bfloat16" in gpu.supports(writes_of(sl.scatter_nd(np.ones(1, dtype_named("bfloat16")), [[0]], [2.0])))
    with pytest.raises(sl.ScatterError, match="no mean"):
        gpu.prepare(mean, "cuda:0")


def test_the_cpu_needs_the_interpreter():
    with pytest.raises(sl.ScatterError, match="TRITON_INTERPRET is not set"):
        gpu.prepare(writes_of(sl.scatter_nd([1.0], [[0]], [2.0])), "cpu")


def test_the_kernels_need_only_numpy_torch_and_triton_and_the_interpreter_never_passes_for_a_gpu():
    script = """
import sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "onnx", "onnxruntime", "ml_dtypes", "psutil", "anywidget"]))
import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.kernels import gpu
writes = writes_of(sl.scatter_nd([1.0], [[0]], [2.0], "add"))
print(gpu.prepare(writes, "cpu").launch().item())
try:
    gpu.prepare(writes, "cuda:0")
except sl.ScatterError as error:
    print(error)
"""
    total, refusal = interpret("-c", script).splitlines()
    assert total == "3.0"
    assert "TRITON_INTERPRET is set" in refusal
