import dataclasses
import gc
import itertools
import weakref

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import FLOATS, dtype_named, same_values
from scatterlab.kernels import orders
from scatterlab.verdicts.judge import judge


def verdict(call, values):
    return judge(call, np.array(values, call.data.dtype)).verdict


@pytest.mark.parametrize("operation", OPERATIONS)
def test_any_order_is_accepted(operation):
    generator = np.random.default_rng(0)
    for seed in range(150):
        call = random_call(seed, operation)
        # As on a GPU: in any order, and in the data's own dtype.
        writes = writes_of(call)
        writes = writes if writes.mean else dataclasses.replace(writes, accumulator=None)
        judgement = judge(call, orders.replay(writes, generator.permutation(writes.count)))
        assert judgement.verdict in (("match", "allowed") if call.trace().order_dependent else ("match",)), (
            call.to_code()
        )


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.sampled(4)
def test_every_order_of_awkward_values_is_within_the_bound(dtype, reduce):
    generator = np.random.default_rng(0)
    for spread in (0, 1, 3, 9) * 10:
        with np.errstate(over="ignore"):
            values = (generator.normal(size=5) * 10.0 ** generator.uniform(-spread, spread, 5)).astype(
                dtype_named(dtype)
            )
        call = (
            sl.index_reduce(values[:1], 0, [0] * 4, values[1:], reduce)
            if reduce != "sum"
            else sl.index_add(values[:1], 0, [0] * 4, values[1:])
        )
        for order in itertools.permutations(range(4)):
            assert judge(call, call.trace().replay(order)).verdict == "match", call.to_code()


@pytest.mark.parametrize("corruption", ["drop", "repeat", "shift"])
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.sampled(11)
def test_corrupted_outputs_are_wrong(operation, corruption):
    caught = harmless = 0
    for seed in range(150):
        call = random_call(seed, operation)
        trace, right = call.trace(), call.result()
        tame = all((np.abs(array.astype(float)) < 100).all() for array in call.arrays.values())
        if not len(trace) or trace.order_dependent or not tame or (right.itemsize == 2 and trace.rounding_dependent):
            continue
        numbers = np.arange(len(trace))
        orders_of = {"drop": numbers[1:], "repeat": np.append(numbers, 0)}
        corrupted = trace.replay(orders_of[corruption]) if corruption in orders_of else np.asarray(np.roll(right, 1))
        if not np.allclose(corrupted.astype(float), right.astype(float), rtol=0.05, atol=1e-3, equal_nan=True):
            judgement = judge(call, corrupted)
            assert judgement.verdict == "wrong", call.to_code()
            assert not same_values(corrupted, right)[tuple(judgement.wrong_cells.T)].any()
            caught += 1
        elif corruption == "repeat" and trace.combine != "add" and same_values(corrupted, right).all():
            assert judge(call, corrupted).verdict == "match", call.to_code()
            harmless += 1
    # Writing the same value twice changes nothing, and must not be called wrong.
    accumulates = any(random_call(seed, operation).trace().combine == "add" for seed in range(30))
    assert (caught if corruption != "repeat" or accumulates else harmless) >= 5


def test_allowed_is_exact():
    call = sl.scatter([9.0, 9.0, 9.0], 0, [0, 0, 0, 1], [1, 2, 3, 4])
    assert [verdict(call, [value, 4, 9]) for value in (3, 2, 1, 9, 4, 2.5)] == [
        "match",
        "allowed",
        "allowed",
        *["wrong"] * 3,
    ]
    assert verdict(call, [1, 4, 1]) == verdict(call, [1, 3, 9]) == "wrong"


@pytest.mark.parametrize(
    ("dtype", "count"), [("float32", 20000), ("float16", 2000), ("bfloat16", 250), ("float64", 20000)]
)
def test_one_lost_update_among_whole_numbers_is_wrong(dtype, count):
    call = sl.scatter_add(np.zeros(1, dtype_named(dtype)), 0, [0] * count, [1] * count)
    assert (verdict(call, [count]), verdict(call, [count - 1])) == ("match", "wrong")


def test_tolerance_is_cell_by_cell():
    call = sl.scatter_add([0.0, 0.0, 0.0], 0, [0, 0, 0, 1, 1, 1], [1e8, 1, -1e8, 1e-8, 2e-8, 4e-8])
    right = call.result()
    assert verdict(call, [1, *right[1:]]) == "match"
    assert (
        verdict(call, [100, *right[1:]])
        == verdict(call, [0, 6e-8, 0])
        == verdict(call, [0, right[1], 1e-30])
        == "wrong"
    )


def test_one_addition_has_one_answer():
    call = sl.scatter_add([0.1], 0, [0], [0.7])
    assert (
        verdict(call, np.nextafter(call.result(), np.float32(9)))
        == verdict(call, np.nextafter(call.result(), np.float32(0)))
        == "wrong"
    )


def test_integers_are_exact_and_nan_equals_nan():
    assert verdict(sl.scatter_add([2**62], 0, [0, 0], [1, 1]), [2**62 + 1]) == "wrong"
    call = sl.scatter_reduce([1.0], 0, [0, 0], [np.nan, 5], "amax")
    assert (verdict(call, [np.nan]), verdict(call, [5])) == ("match", "wrong")
    assert verdict(sl.scatter_add([0.1], 0, [0, 0], [0.2, 0.3]), [np.nan]) == "wrong"


def test_a_shape_or_dtype_that_differs_is_wrong():
    call = sl.scatter([0.0], 0, [0], 1.0)
    assert judge(call, np.ones((1, 1), "float32")).verdict == judge(call, np.ones(1)).verdict == "wrong"


def test_judging_keeps_no_call_alive():
    call = sl.scatter_add([0.1], 0, [0] * 9, [0.3] * 9)
    assert not judge(call, call.result() + 1).is_right
    alive = weakref.ref(call)
    del call
    gc.collect()
    assert alive() is None


def test_a_float32_sum_may_flush_subnormal_numbers_and_nothing_else():
    tiny, small = 1e-40, 1.5e-38
    data = np.array([0, tiny, small, tiny, 0], "float32")
    call = sl.scatter_add(data, 0, [0, 1, 2, 4], np.array([tiny, 0, -1.4e-38, small], "float32"))
    flushed = np.array([0, 0, 0, tiny, small], "float32")
    assert judge(call, flushed).verdict == "allowed"
    assert "subnormal" in judge(call, flushed).detail
    # No write reaches cell 3, and cell 4 gets a normal number.
    for cell in (3, 4):
        assert judge(call, np.where(np.arange(5) == cell, 0, flushed)).wrong_cells.tolist() == [[cell]]
    assert judge(sl.scatter(data, 0, [0], tiny), data).verdict == "wrong"
