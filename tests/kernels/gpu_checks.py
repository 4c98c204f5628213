"""Checks of the Triton kernels against the CPU's results, for any device. As a script, it runs them all on "cpu"."""

import dataclasses
import itertools
import warnings

import numpy as np
import torch

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import is_float, same_values
from scatterlab.kernels import gpu, orders, reference

DTYPES = ("float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
REDUCTIONS = ("none", "add", "mul", "max", "min")


def assert_right(call, device):
    writes = writes_of(call)
    found, expected = gpu.prepare(writes, device).launch().cpu().numpy(), reference.apply(writes)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), call
    differing = np.flatnonzero(~same_values(found, expected))
    if not differing.size:
        return
    # The interpreter runs lanes in order. A GPU may take any order, and must then give what some order gives.
    assert device != "cpu", call
    found = found.reshape(-1)[differing]
    if writes.combine == "replace":
        written = np.zeros(differing.size, bool)
        for places, values in orders.writes_into(writes, differing):
            written[places[same_values(values, found[places])]] = True
        assert written.all(), call
    else:
        assert writes.combine in ("add", "mul") and is_float(found.dtype), call
        assert orders.outcomes(writes, differing).admit(found).all(), call


def check_every_operation(device):
    for operation in OPERATIONS:
        calls = [random_call(seed, operation) for seed in range(30 if device == "cpu" else 10)]
        supported = [call for call in calls if gpu.supports(writes_of(call)) is None]
        assert len(supported) >= 3, operation
        for call in supported:
            assert_right(call, device)


def check_crowded_cells(device):
    """Many blocks, a ragged last one, and neighbours within a word, with values whose results are exact."""
    random, count = np.random.default_rng(0), 301 if device == "cpu" else 20_001
    for dtype, reduction in itertools.product(DTYPES, REDUCTIONS):

        def values(*shape, dtype=dtype, reduction=reduction):
            choices = [-1, 1] if reduction == "mul" else [-1, 0, 1] if reduction == "add" else range(-99, 99)
            return random.choice(choices, shape).astype(dtype)

        index = random.integers(-37, 37, (count, 1))
        assert_right(sl.scatter_elements(values(37, 3), index.astype("int32"), values(count, 1), 0, reduction), device)
        for width in (3, 16):
            rows = index[: count // 4]
            assert_right(sl.scatter_nd(values(37, width), rows, values(len(rows), width), reduction), device)


def check_special_floats(device):
    """Every pair of updates into every cell, with NaN of either sign on either side."""
    specials = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.0]
    cells, *updates = np.array(list(itertools.product(specials, repeat=3))).T
    index = np.tile(np.arange(cells.size), 2)
    for dtype, reduction in itertools.product(DTYPES[:3], REDUCTIONS[1:]):
        data, source = cells.astype(dtype), np.concatenate(updates).astype(dtype)
        assert_right(sl.scatter_elements(data, index, source, 0, reduction), device)
        assert_right(sl.scatter_nd(data, index[:, None], source, reduction), device)


def check_bounds(device):
    """A Call refuses such entries, so they are put in behind its back. Their writes must be dropped."""
    entries = [1, 4, -5, 2**31, 2**32, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63), -1]
    for dtype, reduction in itertools.product(("float32", "float16", "int8", "int64"), REDUCTIONS):
        data, source = np.full((4, 2), 2, dtype), np.full((len(entries), 2), 1 if reduction == "min" else 3, dtype)
        for build, columns in ((sl.scatter_elements, 2), (sl.scatter_nd, 1)):
            index = np.repeat(np.array(entries)[:, None], columns, 1)
            writes = writes_of(build(data, index * 0, source, reduction=reduction))
            launch = gpu.plan_launch(writes, torch.device(device))
            launch = dataclasses.replace(launch, indices=torch.tensor(index, device=device))
            fenced = torch.tensor(np.full((20, 2), 2, dtype), device=device)
            launch(fenced[8:12], torch.tensor(source, device=device), writes.combine)
            expected = np.full((20, 2), 2, dtype)
            expected[8:12] = build(data, index[[0, -1]], source[:2], reduction=reduction).result()
            np.testing.assert_array_equal(fenced.cpu().numpy(), expected)


def check_wide_offsets(device):
    limit, gpu._NARROW_OFFSETS = gpu._NARROW_OFFSETS, 0
    try:
        for seed, operation in itertools.product(range(20), ("scatter_elements", "scatter_nd")):
            call = random_call(seed, operation)
            if gpu.supports(writes_of(call)) is None:
                assert_right(call, device)
    finally:
        gpu._NARROW_OFFSETS = limit


def check_launches_are_independent(device):
    call = sl.scatter_nd(np.ones(5, "int8"), [[4], [4]], [2, 3], "mul")
    prepared = gpu.prepare(writes_of(call), device)
    first, second = prepared.launch(), prepared.launch()
    assert first.tolist() == second.tolist() == [1, 1, 1, 1, 6]
    assert first.data_ptr() != second.data_ptr()
    # The swap for the last cell covers three bytes past it.
    assert first.untyped_storage().nbytes() == 8


CHECKS = {name.removeprefix("check_"): value for name, value in list(globals().items()) if name.startswith("check_")}

if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)
    for name, check in CHECKS.items():
        check("cpu")
        print(name)
