import pickle

import numpy as np
import pytest
import torch
from oracles import assert_same, trips_torch

import scatterlab as sl
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call


def test_lists_take_torchs_dtypes():
    assert sl.scatter([1.5], 0, [], 1).arrays["index"].dtype == np.int64
    assert sl.scatter([1.5], 0, [0], [2]).result().dtype == np.float32
    assert sl.scatter([1], 0, [0], [2.0]).result().dtype == np.int64
    assert sl.scatter([0, 0], 0, [0, 1], [2**62 + 1, 1.0]).result()[0] == 2**62 + 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sl.scatter([1], 0, [0], [2.5]), r"src\[0\] is 2.5"),
        (lambda: sl.scatter(np.zeros(1, "int8"), 0, [0], [300]), r"src\[0\] is 300"),
        (lambda: sl.scatter([[1], [2, 3]], 0, [0], 1), "rectangular"),
        (lambda: sl.scatter(["a"], 0, [0], 1), "only numbers"),
        (lambda: sl.scatter(None, 0, [0], 1), "only numbers"),
        (lambda: sl.scatter([2**64], 0, [0], 1), "64 bits"),
        (lambda: sl.scatter(np.zeros(1, "uint32"), 0, [0], 1, check=False), "uint32, which is not supported"),
        (lambda: sl.scatter(torch.zeros(1, dtype=torch.cfloat), 0, [0], 1), "complex64, which is not supported"),
        (lambda: sl.scatter([1], 0.0, [0], 1), "dim must be an integer"),
        (lambda: sl.scatter([1], 0, [-1], 1), "do not wrap in this operation: write 0"),
        (lambda: sl.index_put([1], np.array([0]), 1), "tuple of index arrays"),
        (lambda: sl.scatter(np.broadcast_to(0.0, (10**6, 10**6)), 0, [[0]], 1), "7.276 TiB, past the limit"),
        (lambda: sl.index_put([[1]], (np.zeros((10**6, 1), int), np.zeros(10**6, int)), 1), "writes, past the limit"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(sl.ScatterError, match=message):
        build()


def test_an_error_names_argument_position_rule_and_fix():
    with pytest.raises(ValueError) as caught:
        sl.scatter(np.zeros((8, 3)), 1, [[0], [5]], 1.0)
    assert str(caught.value) == (
        "index[1, 0] is 5, but data has 3 entries along dim 1 (valid: 0 to 2).\nDid you mean dim=0, which has 8?"
    )


def test_an_unchecked_call_lists_its_problems():
    call = sl.scatter_add([1.0], 0, [[0.5]], [1.0], check=False)
    assert [problem.split(",")[0] for problem in call.problems] == ["index has dtype float32", "index has rank 2"]
    assert "invalid" in repr(call)
    assert "index has dtype float32" in call._repr_html_()
    with pytest.raises(sl.ScatterError, match="index has dtype float32"):
        call.result()


def test_a_call_is_immutable_and_owns_its_arrays():
    data, source = np.zeros(2, "float32"), torch.ones(1, requires_grad=True)
    call = sl.scatter(data, 0, [1], source)
    data[0] = 5
    source.data[0] = 5
    call.result()[:] = 9
    assert call.result().tolist() == [0, 1]
    with pytest.raises(ValueError):
        call.data.flags.writeable = True
    with pytest.raises(AttributeError):
        call.operation = "put"


def test_equality_is_by_content():
    def build(value, dtype="float32"):
        return sl.scatter(np.array([value], dtype), 0, [0], 1)

    assert len({build(np.nan), build(-np.nan), pickle.loads(pickle.dumps(build(np.nan)))}) == 1
    assert len({build(0.0), build(-0.0), build(0.0, "float64"), build(0.0, ">f8")}) == 3


@pytest.mark.parametrize("library", ["scatterlab", "torch", "numpy"])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
@pytest.mark.sampled(1)
def test_printed_code_runs_as_it_stands(library):
    large = sl.index_add(np.zeros((3, 400)), 0, [2, 2, 0], np.arange(1200.0).reshape(3, 400))
    for call in [large, *(random_call(seed, operation) for operation in OPERATIONS for seed in range(60))]:
        if library == "torch" and call.arguments.get("reduction") == "mean" and call.data.dtype == np.int64:
            continue  # torch has no integer wide enough for ONNX's exact mean.
        if library == "torch" and trips_torch(call):
            continue
        names = {}
        exec(call.to_code(library), names)
        found = sl.scatter(names["result"], 0, [], 0).data if library == "torch" else np.asarray(names["result"])
        assert_same(found, call.result(), call.to_code(library), spacings=4 if library == "torch" else 0)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_example_has_writes_and_shows_itself(operation):
    call = getattr(sl, operation)(**OPERATIONS[operation].example)
    assert not np.array_equal(call.result(), call.data)
    assert repr(call).startswith(f"{operation}(")
    assert "result: float32" in call._repr_html_()
    assert "out[" in call.trace()._repr_html_()


def test_the_problems_of_a_call_cannot_be_changed():
    call = sl.scatter([0.0], 0, [1], 1.0, check=False)
    (problem,) = call.problems
    call.problems.clear()
    assert call.problems == [problem]
