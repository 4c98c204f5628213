import collections
import tracemalloc

import numpy as np
import pytest
from oracles import assert_same

import scatterlab as sl
from scatterlab.calls.call import writes_of
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call


def replayed_by_hand(call):
    """Apply the trace's public writes one at a time, in exact Python arithmetic."""
    trace, result = call.trace(), call.result()
    cells = collections.defaultdict(list)
    for write in trace:
        cells[write.target].append(write.value)
    out = np.broadcast_to(call.data, result.shape).astype(object)
    for cell, values in cells.items():
        values = [out[cell]] * trace.include_self + values
        fold = {"replace": lambda v: v[-1], "add": sum, "mul": np.prod, "max": max, "min": min}[trace.combine]
        out[cell] = fold(values) / (len(values) if trace.mean else 1)
    return out.astype(float)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_replaying_the_trace_gives_the_result(operation):
    by_hand = 0
    for seed in range(120):
        call = random_call(seed, operation)
        assert_same(call.trace().replay(), call.result(), call)
        if call.data.dtype == np.float32 and all((abs(array) < 100).all() for array in call.arrays.values()):
            np.testing.assert_allclose(replayed_by_hand(call), call.result(), rtol=1e-5, atol=1e-5)
            by_hand += 1
    assert by_hand > 10


@pytest.mark.parametrize("operation", OPERATIONS)
def test_questions_about_one_cell_agree_with_the_whole_list(operation):
    for seed in range(25):
        call = random_call(seed, operation)
        trace, source = call.trace(), writes_of(call).source_name
        writes, shape = list(trace), call.result().shape
        cells = {cell: [write.number for write in writes if write.target == cell] for cell in np.ndindex(shape)}
        assert {cell: [write.number for write in trace.writes_to(cell)] for cell in cells} == cells
        assert trace.collisions == [cell for cell, numbers in cells.items() if len(numbers) > 1]
        assert trace.untouched == [cell for cell, numbers in cells.items() if not numbers]
        read = {write.source for write in writes}
        assert trace.unread == [place for place in np.ndindex(np.shape(call.arguments[source])) if place not in read]
        for write in writes[:6]:
            assert write.number in [found.number for found in trace.writes_from(source, write.source)]
            for name, entry in write.index.items():
                expected = [other.number for other in writes if other.index[name] == entry]
                assert [found.number for found in trace.writes_from(name, entry)] == expected
            for axis, name in enumerate(trace.chosen_by):
                if name:
                    entry = call.arrays[name][write.index[name] + (axis,) * (operation == "scatter_nd")]
                    assert entry % shape[axis] == write.target[axis]


def test_a_write_is_spelled_out():
    trace = sl.scatter_add(np.zeros((3, 2), "float32"), 0, [[0, 1], [2, 1]], [[1, 2], [3, 4]]).trace()
    assert trace.describe(trace[2]) == "out[index[1][0]][0] = out[2][0] += src[1][0]"


def test_order_matters_only_when_different_values_replace_one_cell():
    assert sl.scatter([0.0, 0.0], 0, [1, 1], [3, 4]).trace().order_dependent
    assert sl.scatter([0.0, 0.0], 0, [1, 1], [3, 4]).trace().replay([1, 0]).tolist() == [0, 3]
    assert not sl.scatter([0.0, 0.0], 0, [1, 1], [3, 3]).trace().order_dependent
    assert not sl.scatter([0.0, 0.0], 0, [1, 1], [np.nan, np.nan]).trace().order_dependent
    assert not sl.scatter_add([0.0, 0.0], 0, [1, 1], [3, 4]).trace().order_dependent
    assert not sl.scatter_add([0.0, 0.0], 0, [1, 1], [3, 4]).trace().rounding_dependent
    assert sl.scatter_add([1e8, 0.0], 0, [0, 0], [1, -1e8]).trace().rounding_dependent


def test_ten_million_writes_are_not_expanded_for_one_cell():
    rows = np.arange(100_000) % 1000
    trace = sl.index_put(np.zeros((1000, 100), "float32"), (rows,), 1.0, accumulate=True).trace()
    tracemalloc.start()
    writes = trace.writes_to((7, 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trace) == 10_000_000
    assert [write.index["indices_0"] for write in writes] == [(row,) for row in range(7, 100_000, 1000)]
    assert peak < rows.nbytes


def test_bad_questions_are_refused():
    trace = sl.scatter([0.0, 0.0], 0, [1], 1.0).trace()
    for question in (lambda: trace.writes_to(2), lambda: trace.writes_from("mask", 0), lambda: trace.replay([1])):
        with pytest.raises(sl.ScatterError):
            question()
