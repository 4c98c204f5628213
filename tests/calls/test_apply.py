"""`sl.apply` gives the builder's result from the caller's own arrays, and never spoils `out`."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from oracles import assert_same

import scatterlab as sl
from scatterlab.calls import applying
from scatterlab.calls.arguments import from_tensor, map_arrays
from scatterlab.calls.call import split_arguments
from scatterlab.calls.eager import to_tensor
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.kernels import dispatch


@pytest.fixture(params=["numpy", pytest.param("compiled", marks=pytest.mark.slow)])
def kernel(request, monkeypatch):
    """Small calls take the path that large ones take."""
    monkeypatch.setattr(applying, "_recipes", {})
    monkeypatch.setattr(dispatch, "_seconds_on_numpy", type(dispatch._seconds_on_numpy)(float))
    if request.param == "compiled":
        monkeypatch.setattr(dispatch, "SMALL_WRITES", 0)
        monkeypatch.setattr(dispatch, "PATIENCE_SECONDS", 0)
    return request.param


def arguments_of(call, change=np.array):
    positional, keywords = split_arguments(call, map_arrays(call.arguments, lambda name, array: change(array)))
    return list(positional.values()), keywords


def strided(array):
    return np.repeat(array[..., None], 2, -1)[..., 0]


def backwards(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array.copy()


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.sampled(5)
def test_random_calls_in_every_layout(operation, kernel):
    calls = (random_call(seed, operation) for seed in itertools.count())
    # Each dtype has loops of its own to compile, and tests/kernels goes through those.
    for call in itertools.islice((each for each in calls if kernel == "numpy" or each.data.dtype == "float32"), 25):
        expected = call.result()
        for change in (np.array, np.array, strided, backwards, to_tensor):
            as_array = from_tensor if change is to_tensor else np.asarray
            arguments, keywords = arguments_of(call, change)
            found = sl.apply(operation, *arguments, **keywords)
            assert type(found) is type(arguments[0])
            assert_same(as_array(found), expected, call)
            assert not np.shares_memory(as_array(found), as_array(arguments[0]))
            other = change(np.ones_like(expected))
            assert sl.apply(operation, *arguments, **keywords, out=other) is other
            assert_same(as_array(other), expected, call)
            assert_same(as_array(arguments[0]), call.data, call)
            if expected.shape == call.data.shape:
                assert sl.apply(operation, *arguments, **keywords, out=arguments[0]) is arguments[0]
                assert_same(as_array(arguments[0]), expected, call)


BAD_INDEX_CALLS = {
    "scatter": lambda data, index: (1, np.tile(index, (40, 1)), np.ones((40, 40), "float32")),
    "scatter_reduce": lambda data, index: (1, index[None], np.ones((1, 40), "float32"), "mean"),
    "index_add": lambda data, index: (0, index, np.ones((40, 40), "float32")),
    "index_fill": lambda data, index: (1, index, 2.0),
    "index_put": lambda data, index: ((index, index), np.ones(40, "float32"), True),
    "setitem": lambda data, index: (np.s_[:, index], 2.0, "+="),
    "scatter_nd": lambda data, index: (np.stack([index * 0, index], 1), np.ones(40, "float32")),
}


@pytest.mark.parametrize("operation", BAD_INDEX_CALLS)
@pytest.mark.parametrize("entry", [40, -1, -41, 2**40])
def test_a_bad_index_gets_the_builders_error_and_leaves_out_alone(operation, entry, kernel):
    data, index = np.arange(1600, dtype="float32").reshape(40, 40), np.arange(40)
    rest = BAD_INDEX_CALLS[operation]
    sl.apply(operation, data, *rest(data, index))
    sl.apply(operation, data, *rest(data, index), out=data)
    index[-1], before = entry, data.copy()
    call = getattr(sl, operation)(data, *rest(data, index), check=False)
    for out in (None, np.full_like(data, 7), data):
        if not call.problems:
            assert_same(sl.apply(operation, data, *rest(data, index), out=out), call.result())
            continue
        with pytest.raises(sl.ScatterError) as refusal:
            sl.apply(operation, data, *rest(data, index), out=out)
        assert list(refusal.value.problems) == call.problems
        assert (data == before).all()
        assert out is None or out is data or (out == 7).all()


def test_a_bad_index_among_more_writes_than_cells(kernel):
    data, index = np.zeros(3), np.r_[np.zeros(99, int), 3]
    with pytest.raises(sl.ScatterError, match=r"index\[99\] is 3"):
        sl.apply("scatter_add", data, 0, index, np.ones(100), out=data)
    assert not data.any()


def test_out_may_overlap_any_argument(kernel):
    for _ in range(2):
        cells = np.array([1, 2, 3, 0])
        assert sl.apply("scatter", cells, 0, cells, cells[::-1], out=cells).tolist() == [1, 0, 3, 2]
        cells = np.arange(6.0)
        sl.apply("index_add", cells[:4], 0, np.array([0, 1]), cells[1:3], out=cells[2:])
        assert cells.tolist() == [0, 1, 1, 3, 2, 3]
        cells = np.array([1.0, 2.0])
        assert sl.apply("setitem", cells, np.array([0, 0, 0]), 10, "+=", out=cells).tolist() == [11, 2]


def test_a_repeated_call_reads_only_its_own_arrays_and_numbers(kernel):
    same = np.array([1, 0])
    assert sl.apply("scatter", np.zeros(2, int), 0, same, same).tolist() == [0, 1]
    assert sl.apply("scatter", np.zeros(2, int), 0, same, np.array([7, 8])).tolist() == [8, 7]
    for zero in (0.0, -0.0):
        assert np.signbit(sl.apply("index_fill", np.ones(2), 0, same, zero)).all() == np.signbit(zero)
    for mask in ([True, False], [False, True]):
        assert sl.apply("index_put", np.zeros(2), (np.array(mask),), np.ones(1)).tolist() == mask
        assert sl.apply("masked_fill", np.zeros(2), np.array(mask), 1).tolist() == mask
    for number in (1, 2):
        assert sl.apply("index_add", np.zeros(2), 0, same, np.ones(2), alpha=number).tolist() == [number] * 2
        assert sl.apply("slice_scatter", np.zeros(2), np.full(2, number)).tolist() == [number] * 2
    assert bool(applying._recipes) == (kernel == "compiled")


@pytest.mark.slow
@pytest.mark.parametrize("as_given", [np.asarray, torch.from_numpy])
def test_large_arguments_are_not_copied(as_given):
    data, source = as_given(np.zeros((2**16, 64), "float32")), as_given(np.ones((2**16, 64), "float32"))
    rows = torch.arange(2**16)[:, None].expand(-1, 64)
    sl.apply("scatter_add", data, 0, rows, source, out=data)
    tracemalloc.start()
    try:
        sl.apply("scatter_add", data, 0, rows, source, out=data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**20
    assert (data == 2).all()


def test_autograd_notices_a_write_into_a_tensor_that_it_saved():
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    sl.apply("index_fill", saved, 0, [0], 5.0, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(3), "out has shape"),
        (np.zeros(2, "float32"), "out has dtype"),
        ([0.0, 0.0], "not a list"),
        (np.broadcast_to(0.0, 2), "read-only"),
        (torch.zeros(1, dtype=torch.float64).expand(2), "expanded"),
        (torch.zeros(2, dtype=torch.float64, requires_grad=True), "requires a gradient"),
        (torch.zeros(2, dtype=torch.float64, device="meta"), "on the CPU"),
    ],
)
def test_an_out_that_cannot_take_the_result(out, message):
    with pytest.raises(sl.ScatterError, match=message):
        sl.apply("index_fill", np.zeros(2), 0, [0], 1.0, out=out)


def test_arguments_are_bound_as_the_builder_binds_them():
    assert sl.apply("index_fill", value=1, index=[0], dim=0, data=torch.zeros(2)).tolist() == [1, 0]
    with pytest.raises(sl.ScatterError, match="index_fill takes data, dim, index, value: missing"):
        sl.apply("index_fill", np.zeros(2), 0)
    with pytest.raises(sl.ScatterError, match="There is no operation 'fill'"):
        sl.apply("fill", np.zeros(2))
