"""The Triton kernels compile for real GPUs, into the instructions that we mean. Nothing here runs them."""

import dataclasses
import re

import numpy as np
import pytest
import torch

import scatterlab as sl
from scatterlab.calls.call import writes_of

triton = pytest.importorskip("triton")

DTYPES = ("float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8")
REDUCTIONS = ("none", "add", "mul", "max", "min")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


def ptx_of(call, capability):
    """Compile what a launch would, by Triton's rules: 1 is a constant, and a multiple of 16 is known to be one."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from scatterlab.kernels import gpu

    writes = writes_of(call)
    launch = dataclasses.replace(gpu.plan_launch(writes, torch.device("cpu")), capability=capability // 10)
    arguments = launch.arguments(torch.tensor(writes.data), torch.tensor(writes.source), writes.combine)
    constants, attributes = {}, {}

    def type_of(value, path, constant):
        if isinstance(value, tuple):
            return tuple(type_of(member, (*path, place), constant) for place, member in enumerate(value))
        is_tensor = isinstance(value, torch.Tensor)
        if constant or (not is_tensor and value == 1):
            constants[path] = value
            return "constexpr"
        if is_tensor or value % 16 == 0:
            attributes[path] = [["tt.divisibility", 16]]
        if not is_tensor:
            return "i32"
        return "*" + str(value.dtype).replace("torch.float", "fp").replace("torch.uint", "u").replace("torch.int", "i")

    names = launch.kernel.arg_names
    signature = {name: type_of(arguments[name], (place,), name.isupper()) for place, name in enumerate(names)}
    source = ASTSource(launch.kernel, signature, constants, attributes)
    options = {name: value for name, value in arguments.items() if name not in names}
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert compiled.asm["cubin"]
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    return compiled.asm["ptx"]


def rows(dtype, reduction, width=64):
    return sl.scatter_nd(np.ones((3, 5, width), dtype), [[0, 1]] * 3, np.ones((3, width), dtype), reduction)


def elements(dtype, reduction):
    return sl.scatter_elements(np.ones((3, 5), dtype), [[0, 1]] * 3, np.ones((3, 2), dtype), 1, reduction)


def atomics_in(ptx):
    """Such as "add.f32", without the words for scope and ordering."""
    skipped = {"global", "gpu", "relaxed", "noftz"}
    found = re.findall(r"\b(?:atom|red)\.([\w.]+)", ptx)
    return {".".join(word for word in name.split(".") if word not in skipped) for name in found}


def expected_atomics(dtype, reduction):
    bits, is_float = 8 * np.dtype(dtype).itemsize, dtype.startswith("float")
    if reduction == "none":
        return []
    if reduction == "add" and (is_float or bits >= 32):
        return [rf"add\.(v\d\.)?{'f' if is_float else '[su]'}{bits}(x2)?"]
    if reduction == "mul" or bits < 32:
        return [rf"cas\.b{max(bits, 32)}"]
    other = "min" if reduction == "max" else "max"
    return [rf"{reduction}\.s{bits}", *([rf"{other}\.u{bits}"] if is_float else [])]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(2)
def test_each_reduction_compiles_to_its_atomic(dtype, capability):
    for number, reduction in enumerate(REDUCTIONS):
        # Each kernel gets each dtype and reduction, on one of the two targets.
        build = (rows, elements)[(number + capability // 10) % 2]
        ptx = ptx_of(build(dtype, reduction), capability)
        found, wanted = atomics_in(ptx), expected_atomics(dtype, reduction)
        assert len(found) == len(wanted), (reduction, found)
        assert all(any(re.fullmatch(pattern, name) for name in found) for pattern in wanted), (reduction, found)
        # Only the loop of swaps, which asks whether any lane is left, should need threads to meet.
        assert ("st.shared" in ptx) == any(name.startswith("cas") for name in found), reduction
        assert ("st.global" in ptx) == (reduction == "none")


def test_aligned_rows_are_added_a_vector_at_a_time():
    assert atomics_in(ptx_of(rows("float32", "add"), 90)) == {"add.v4.f32"}
    assert atomics_in(ptx_of(rows("float16", "add"), 80)) == {"add.f16x2"}
    assert "st.shared" not in ptx_of(rows("float32", "add"), 80)


@pytest.mark.parametrize("capability", [80, 90])
def test_rows_that_may_be_misaligned_are_not(capability):
    assert atomics_in(ptx_of(rows("float16", "add", width=3), capability)) == {"add.f16"}


@pytest.mark.parametrize("build", [rows, elements])
def test_huge_arrays_get_64_bit_offsets(build, monkeypatch):
    assert not re.search(r"\b(div|rem)\.[su]64", ptx_of(build("int8", "mul"), 90))
    monkeypatch.setattr("scatterlab.kernels.gpu._NARROW_OFFSETS", 0)
    assert re.search(r"\b(div|rem)\.[su]64", ptx_of(build("int8", "mul"), 90))
