import itertools

import numpy as np
import onnx
import pytest
import torch
from oracles import (
    TORCH_OPERATIONS,
    assert_same,
    call_from_sample,
    onnx_cases,
    opinfo_cases,
    opinfos,
    torch_result,
    trips_torch,
)

import scatterlab as sl
from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.sampling import random_call
from scatterlab.dtypes import DTYPES, cast, dtype_named


def fused_spacings(call):
    # torch may fuse `alpha * source + cell` into one rounding. Everything else is bit for bit.
    return 4 if call.arguments.get("alpha", 1) not in (0, 1, -1) else 0


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(1)
def test_opinfo_samples(dtype):
    cases = opinfo_cases(dtype)
    assert len(cases) == (262 if "float" in dtype else 197 if dtype == "bool" else 253)
    for call, expected in cases:
        assert_same(call.result(), expected, call, fused_spacings(call))


def test_opinfo_error_inputs_are_refused():
    refused = 0
    for info in opinfos():
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            # A builder copies its arguments and has no `out`, so overlapping memory cannot arise.
            if "out" in error.sample_input.kwargs:
                continue
            with pytest.raises(sl.ScatterError):
                call_from_sample(info.name, error.sample_input)
            refused += 1
    assert refused == 14


@pytest.mark.slow
def test_onnx_backend_cases():
    builders = {"ScatterND": sl.scatter_nd, "TensorScatter": sl.tensor_scatter}
    assert len(onnx_cases()) == 24
    for case in onnx_cases():
        (node,), (inputs, (expected,)) = case.model.graph.node, case.data_sets[0]
        attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
        attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()}
        call = builders.get(node.op_type, sl.scatter_elements)(*inputs, **attributes)
        assert_same(call.result(), expected, case.name)


@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
@pytest.mark.slow
@pytest.mark.sampled(5)
def test_random_calls_agree_with_torch(operation):
    for seed in range(1500 if operation == "setitem" else 400):
        call = random_call(seed, operation)
        if not trips_torch(call):
            assert_same(call.result(), torch_result(call), call.to_code("torch"), fused_spacings(call))


def damaged(call, generator):
    """The call with one argument changed at random, which often breaks a rule."""
    chosen = generator.choice([*call.arrays, *(name for name, value in call.arguments.items() if type(value) is int)])
    if chosen not in call.arrays:
        return call.replace(**{chosen: int(generator.integers(-5, 5))}, check=False)
    changes = [
        lambda array: array[None],
        lambda array: array[..., None],
        lambda array: array[0] if array.ndim and len(array) else array,
        lambda array: array[1:] if array.ndim else array,
        lambda array: np.concatenate([array, array], -1) if array.ndim else array,
        lambda array: array + generator.integers(-3, 4) if array.dtype == np.int64 and "data" not in chosen else array,
        lambda array: cast(np.clip(np.nan_to_num(array.astype(float)), 0, 3), dtype_named(generator.choice(DTYPES))),
    ]
    change = changes[generator.integers(len(changes))]
    arguments = map_arrays(call.arguments, lambda name, array: np.asarray(change(array)) if name == chosen else array)
    return call.replace(**arguments, check=False)


@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
@pytest.mark.slow
@pytest.mark.sampled(5)
def test_refuses_what_torch_refuses(operation):
    generator, refused = np.random.default_rng(0), 0
    for seed in range(500):
        call = damaged(random_call(seed, operation), generator)
        if trips_torch(call):
            continue
        try:
            expected = torch_result(call)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            assert call.problems, f"{error}\n{call.to_code('torch')}"
            refused += 1
        else:
            assert not call.problems, call.to_code("torch")
            assert_same(call.result(), expected, call.to_code("torch"), fused_spacings(call))
    assert refused > 30


def assert_as_torch(call):
    try:
        expected = torch_result(call)
    except (RuntimeError, IndexError, TypeError):
        assert call.problems, call.to_code("torch")
    else:
        assert not call.problems, call.to_code("torch")
        assert_same(call.result(), expected, call.to_code("torch"))


def test_empty_data_is_taken_or_refused_as_in_torch():
    for shape, count, entry in itertools.product([(0,), (0, 2), (2, 0), (2, 0, 3), (0, 0)], (0, 2), (0, 7)):
        for dim in range(len(shape)):
            source = np.ones((*shape[:dim], count, *shape[dim + 1 :]))
            arguments = np.zeros(shape), dim, np.full(count, entry), source
            assert_as_torch(sl.index_add(*arguments, check=False))
            assert_as_torch(sl.index_copy(*arguments, check=False))
            assert_as_torch(sl.index_reduce(*arguments, "amax", check=False))


@pytest.mark.slow
def test_every_short_tuple_of_odd_indices_is_read_as_in_torch():
    members = [None, np.array(True), np.array(False), np.array([1, 0]), np.array(0), np.array([True, False])]
    tuples = [each for count in (1, 2, 3) for each in itertools.product(members, repeat=count)]
    for shape, indices, accumulate in itertools.product([(), (2,), (2, 2), (2, 2, 2), (2, 0)], tuples, (False, True)):
        for values in (np.array(5.0), np.array([1.0, 2.0]), np.array([[1.0], [2.0]])):
            assert_as_torch(sl.index_put(np.zeros(shape), indices, values, accumulate, check=False))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8"])
def test_long_sums_use_torchs_accumulators(dtype):
    index = np.zeros(4096, np.int64)
    cell, ones = np.zeros(1, dtype_named(dtype)), np.ones(4096, dtype_named(dtype))
    calls = [
        sl.scatter_add(cell, 0, index, ones),
        sl.index_put(cell, (index,), ones, accumulate=True),
        sl.put(cell, index, ones, accumulate=True),
        sl.scatter_reduce(cell, 0, index[:300], ones, "mean"),
    ]
    for shape in [(-1,), (-1, 1), (1, -1, 1)]:
        arguments = (cell.reshape(shape), shape.index(-1), index, ones.reshape(shape))
        calls += [sl.index_add(*arguments), sl.index_add(*arguments, alpha=2), sl.index_reduce(*arguments, "mean")]
    for call in calls:
        assert_same(call.result(), torch_result(call), call)


def test_plus_equals_reads_the_original_value():
    call = sl.setitem([10.0, 0.0], [0, 0], [1, 2], "+=")
    assert [write.value for write in call.trace()] == [11, 12]
    assert call.result().tolist() == [12, 0]


def test_integers_are_applied_before_advanced_indices_unlike_numpy():
    data, value = np.zeros((2, 3, 4), np.float32), np.arange(6, dtype=np.float32).reshape(3, 2)
    expected = torch.zeros(2, 3, 4)
    expected[0, :, [1, 3]] = torch.from_numpy(value)
    assert_same(sl.setitem(data, np.s_[0, :, [1, 3]], value).result(), expected.numpy())


def test_onnx_mean_is_exact_where_torchs_wraps():
    data, index, source = np.array([100], np.int8), [0, 0], [100, 100]
    assert sl.scatter_elements(data, index, source, reduction="mean").result() == 100
    assert sl.scatter_reduce(data, 0, index, source, "mean").result() == 14
    assert sl.scatter_nd([2**62], [[0], [0]], [2**62, 2**62], "mean").result() == 2**62
