"""The compiled kernel gives the reference's bits, however the cells are shared out."""

import dataclasses
import itertools
import tracemalloc

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import DTYPES, FLOATS, HALVES, cast, dtype_named, is_float
from scatterlab.kernels import dispatch, reference
from scatterlab.kernels.cpu import buffers, kernel, plan, ranges
from scatterlab.kernels.writes import Addressing, Along, Lookup, Writes


@pytest.fixture
def eager_to_share(monkeypatch):
    """Treat small calls as large ones are treated: many threads, little scratch memory and uneven ranges."""
    for name, value in {"BYTES_PER_THREAD": 1, "CACHED_BYTES": 0, "SMALLEST_BUDGET": 1}.items():
        monkeypatch.setattr(plan, name, value)
    monkeypatch.setattr(ranges, "FEWEST_TO_SAMPLE", 8)


def assert_identical(call, threads=(1, 2, 5)):
    writes = call if isinstance(call, Writes) else writes_of(call)
    expected = reference.apply(writes)
    for count in threads:
        found = dispatch.apply(writes, threads=count, compiled=True)
        assert writes in kernel.plans or not expected.size
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert found.flags.writeable and found.flags.c_contiguous
        bits = f"u{expected.itemsize}"
        with np.errstate(invalid="ignore"):
            same = (found.view(bits) == expected.view(bits)) | ((found != found) & (expected != expected))
        assert same.all(), (call, count)


def values(random, dtype, *shape):
    dtype = dtype_named(dtype)
    if is_float(dtype):
        return cast(random.standard_normal(shape), dtype)
    return random.integers(-(2**63), 2**63, shape).astype(dtype) if dtype.kind != "b" else random.random(shape) < 0.5


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.sampled(3)
def test_random_calls(operation, eager_to_share, monkeypatch):
    # Each dtype and operator of an update has a loop of its own to compile.
    for seed in range(60 if operation == "setitem" else 150):
        monkeypatch.setattr(plan, "SHORT_BYTES", 2**24 * (seed % 2))
        assert_identical(random_call(seed, operation), threads=(1, 3))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(2)
def test_every_reduction_by_element_and_by_row(dtype, eager_to_share):
    """Long enough for several batches and for the vector loops, with a ragged end to each."""
    random = np.random.default_rng(1)
    for reduction in ("none", "add", "mul", "max", "min", "mean")[: 5 if dtype == "bool" else 6]:
        for width in (1, 3, 139):
            index = random.integers(-90, 90, (1500, 1))
            data, source = values(random, dtype, 100, width), values(random, dtype, 1500, width)
            assert_identical(sl.scatter_nd(data, index, source, reduction))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
@pytest.mark.parametrize("writes", [40, 1500])
def test_torch_reductions_with_and_without_the_data(dtype, writes, eager_to_share):
    random = np.random.default_rng(2)
    for reduce, include_self in itertools.product(("sum", "prod", "mean", "amax"), (True, False)):
        data, source = values(random, dtype, 100, 37), values(random, dtype, writes, 37)
        index = random.integers(0, 90, source.shape)
        assert_identical(sl.scatter_reduce(data, 0, index, source, reduce, include_self=include_self))
        if reduce != "sum":
            assert_identical(sl.index_reduce(data, 0, index[:, 0], source, reduce, include_self=include_self))


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("negatives", [0, 0.002, 0.5])
def test_lines_read_straight_from_the_index(index_dtype, negatives, eager_to_share):
    random = np.random.default_rng(3)
    index = (random.integers(0, 50, (7, 1003)) - 50 * (random.random((7, 1003)) < negatives)).astype(index_dtype)
    data, source = values(random, "float32", 7, 50), values(random, "float32", 7, 1003)
    calls = [sl.scatter_elements(data, index, source, 1, reduction) for reduction in ("none", "add", "max")]
    calls += [sl.scatter(data, 1, index % 50, 0.1, reduce="add"), sl.index_add(data, 1, index[0] % 50, source, alpha=3)]
    for call in [*calls, sl.setitem(data, np.s_[:, index[0]], source, "-=")]:
        assert_identical(call)
        assert kernel.plans[writes_of(call)].layout.direct


def test_keys_that_write_parts_of_rows(eager_to_share):
    random = np.random.default_rng(4)
    data, rows = values(random, "float32", 9, 8, 70), random.integers(-8, 8, 600)
    keys = [np.s_[rows, 2, 3:60], np.s_[1::2, rows], np.s_[rows, rows[::-1], :4], np.s_[..., rows]]
    for key, op in itertools.product([*keys, np.s_[rows, :, ::3], np.s_[rows[:9, None], :, rows]], ("=", "*=")):
        shape = data[key].shape
        for value in (values(random, "float32", *shape), values(random, "float32", *shape[:-1], 1), 2.5):
            assert_identical(sl.setitem(data, key, value, op))


def test_coordinates_that_run_backwards(eager_to_share):
    data, source = np.zeros((40, 3), "float32"), np.arange(120, dtype="float32").reshape(40, 3)
    target = Addressing(data.shape, (Along(0, 39, -1), Along(1, 2, -1)))
    assert_identical(Writes(data, (40, 3), target, source, Addressing.aligned((40, 3)), "source"))


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_infinities_and_nan(dtype):
    specials = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0]
    cells, *updates = cast(np.array(list(itertools.product(specials, repeat=3))).T, dtype_named(dtype))
    for reduction in ("none", "add", "mul", "max", "min", "mean"):
        assert_identical(sl.scatter_nd(cells[None], [[0], [0]], np.stack(updates), reduction))
        index = np.tile(np.arange(cells.size), 2)[:, None]
        assert_identical(sl.scatter_nd(np.stack([cells, cells], 1), index * [1, 0], np.concatenate(updates), reduction))


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_float_rounds_as_in_numpy(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype_named(dtype))
    random = np.random.default_rng(5)
    # Neighbours make ties and cancellation, and strangers make overflow and underflow.
    others = [np.roll(every, shift) for shift in (0, 1, 1024, 2**15 + 3)] + [random.permutation(every) for _ in "ab"]
    for reduction in ("add", "mul"):
        assert_identical(sl.scatter_nd(np.stack([every] * 6), np.arange(6)[:, None], np.stack(others), reduction))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8"])
def test_counts_that_saturate_or_wrap(dtype):
    index = np.repeat(np.arange(6), [127, 254, 255, 256, 2049, 5000]).astype("int32")
    source = values(np.random.default_rng(6), dtype, index.size)
    for include_self in (True, False):
        assert_identical(sl.index_reduce(source[:7], 0, index, source, "mean", include_self=include_self))


def test_an_int64_mean_is_exact():
    lowest, highest = -(2**63), 2**63 - 1
    call = sl.scatter_nd(
        [highest, lowest, lowest], [[0], [0], [1], [2]], [highest, highest - 1, lowest, highest], "mean"
    )
    assert dispatch.apply(writes_of(call), compiled=True).tolist() == [highest - 1, lowest, -1]


@pytest.mark.parametrize("entry", [50, -51, 2**40, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("width", [1, 20])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("short", [0, 2**24])
def test_the_kernel_checks_every_entry_itself(entry, width, threads, short, eager_to_share, monkeypatch):
    monkeypatch.setattr(plan, "SHORT_BYTES", short)
    writes = writes_of(sl.index_add(np.ones((50, width)), 0, np.zeros(700, int), np.ones((700, width))))
    for place in (0, 350, 699):
        entries = np.zeros((700, 1), np.int64)
        entries[place] = entry
        broken = dataclasses.replace(writes, target=Addressing((50, width), (Lookup(entries), Along(1))))
        with pytest.raises(IndexError):
            dispatch.apply(broken, threads=threads, compiled=True)


def test_a_skewed_index_is_shared_by_work_and_not_by_rows():
    random = np.random.default_rng(7)
    index = np.minimum(random.geometric(0.01, 200_000), 9999)
    call = sl.index_add(np.zeros((10_000, 16), "float32"), 0, index, values(random, "float32", index.size, 16))
    assert_identical(call, threads=(1, 4))
    made = kernel.plans[writes_of(call)]
    edges = [low // 16 for low, _ in ranges.cut(writes_of(call), made.layout, 4, made.longest)]
    assert len(edges) == 4
    assert np.histogram(index, [*edges, 10_000])[0].max() < 0.35 * index.size


def test_a_large_result_is_reused_only_when_nothing_can_see_it(monkeypatch):
    monkeypatch.setattr(buffers, "KEPT_SECONDS", 3600)
    monkeypatch.setattr(buffers, "_spare", buffers._Spare())
    data = np.arange(2**22 + 21, dtype="float32").reshape(-1, 5)
    first, second = (sl.index_fill(data * sign, 0, [3, -1], 7.0) for sign in (1, -1))
    result = first.result()
    address, view = result.ctypes.data, result[1]
    del result
    other = second.result()
    assert other.ctypes.data != address
    assert view.tolist() == [5, 6, 7, 8, 9]
    del view
    again = dispatch.apply(writes_of(second), threads=3)
    assert again.ctypes.data == address
    np.testing.assert_array_equal(again, reference.apply(writes_of(second)))
    del again, other
    buffers.release()


LARGE_CALLS = {
    "row sums": lambda f, i: sl.index_add(f("float32", 2**15, 64), 0, i(2**15, 2**16), f("float32", 2**16, 64)),
    "float16 row sums": lambda f, i: sl.index_add(f("float16", 2**15, 64), 0, i(2**15, 2**16), f("float16", 2**16, 64)),
    "one long float16 row": lambda f, i: sl.index_add(f("float16", 1, 2**21), 0, [0], f("float16", 1, 2**21)),
    "histogram": lambda f, i: sl.scatter_add(f("float32", 100), 0, i(100, 2**20), f("float32", 2**20)),
    "int8 mean": lambda f, i: sl.scatter_nd(f("int8", 2**22), i(2**22, 2**12, 1), f("int8", 2**12), "mean"),
    "int64 mean": lambda f, i: sl.scatter_nd(f("int64", 2**19), i(2**19, 2**16, 1), f("int64", 2**16), "mean"),
    "amax without the data": lambda f, i: sl.scatter_reduce(
        f("float32", 2**20), 0, i(2**20, 2**14), f("float32", 2**14), "amax", include_self=False
    ),
    "a broadcast update": lambda f, i: sl.setitem(f("float32", 512, 512), (i(512, 2048, 1), i(512, 2048)), 2.0, "*="),
}


@pytest.mark.parametrize("name", LARGE_CALLS)
@pytest.mark.parametrize("threads", [1, 8])
def test_memory_stays_under_the_data_plus_the_index(name, threads):
    random = np.random.default_rng(8)
    call = LARGE_CALLS[name](lambda *of: values(random, *of), lambda size, *shape: random.integers(0, size, shape))
    writes = writes_of(call)
    assert_identical(writes, threads=(threads,))
    index = sum(part.entries.nbytes for part in writes.target.coordinates if isinstance(part, Lookup))
    buffers.release()
    # The compiled code allocates nothing, so this sees all of it.
    tracemalloc.start()
    try:
        result = dispatch.apply(writes, threads=threads, compiled=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.nbytes <= peak < 2 * result.nbytes + index
