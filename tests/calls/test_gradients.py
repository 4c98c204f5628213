"""Gradients, against torch's autograd and against numerical differences."""

import numpy as np
import pytest
import torch
from oracles import TORCH_OPERATIONS, opinfo_cases

import scatterlab as sl
from scatterlab.calls.eager import apply_in_torch, to_tensor
from scatterlab.calls.operation import OPERATIONS
from scatterlab.calls.sampling import random_call
from scatterlab.editor.backward import gradients_in_torch

pytestmark = pytest.mark.filterwarnings("ignore")


def upstream_for(call):
    return np.random.default_rng(0).uniform(1, 2, call.result().shape)


def by_autograd(call, upstream):
    tensors = {name: to_tensor(array) for name, array in call.arrays.items()}
    leaves = {name: tensor.requires_grad_() for name, tensor in tensors.items() if tensor.is_floating_point()}
    result = apply_in_torch(call, tensors)
    found = torch.autograd.grad(result, list(leaves.values()), torch.tensor(upstream), materialize_grads=True)
    return {name: gradient.numpy() for name, gradient in zip(leaves, found)}


def torch_differs(call):
    """The cases that the manual lists."""
    trace = call.trace()
    if trace.combine == "replace":
        return bool(trace.collisions)
    is_extreme = trace.combine in ("max", "min") and not trace.include_self
    return is_extreme and bool(((call.result() == call.data) & (trace.counts > 0)).any())


@pytest.mark.slow
@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
def test_it_agrees_with_autograd_on_torchs_own_samples(operation):
    compared = 0
    for call in (call for call, _ in opinfo_cases("float64") if call.operation == operation):
        upstream = upstream_for(call)
        try:
            expected = by_autograd(call, upstream)
        except RuntimeError:
            is_legacy = call.arguments.get("reduce") in ("add", "multiply")
            assert is_legacy or call.arrays["src"].shape != call.arrays["index"].shape, call
            continue
        found = call.gradients(upstream)
        assert list(found) == list(expected)
        if not torch_differs(call):
            compared += 1
            for name in found:
                np.testing.assert_allclose(found[name], expected[name], 1e-12, strict=True, err_msg=repr(call))
    assert compared or operation == "setitem"


@pytest.mark.parametrize("operation", OPERATIONS)
def test_it_is_the_slope_of_the_result(operation):
    chance = np.random.default_rng(0)
    for seed in range(20):
        call = random_call(seed, operation)
        names = [
            name for name, parameter in OPERATIONS[operation].parameters.items() if parameter.kind in ("data", "source")
        ]
        floats = {name: chance.uniform(1, 2, call.arrays[name].shape) for name in names if name in call.arrays}
        call = call.replace(**floats)
        upstream = upstream_for(call)
        gradients = call.gradients(upstream)
        assert list(gradients) == list(floats)
        for name, array in floats.items():
            step = chance.normal(size=array.shape) * 1e-7
            ahead, behind = (call.replace(**{name: np.asarray(array + each)}).result() for each in (step, -step))
            slope = ((ahead - behind) * upstream).sum() / 2
            assert (gradients[name] * step).sum() == pytest.approx(slope, rel=1e-5, abs=1e-12), (call, name)


@pytest.mark.parametrize(
    ("call", "of_data", "of_source"),
    [
        (sl.scatter([5.0, 5], 0, [0, 0], [1, 2]), [0, 10], [0, 1]),
        (sl.scatter_add([5.0, 5], 0, [1], [1, 2]), [1, 10], [10, 0]),
        (sl.scatter_reduce([2.0, 5], 0, [0, 0], [2, 2], "amax", include_self=False), [0, 10], [0.5, 0.5]),
        (sl.scatter_reduce([2.0, 5], 0, [0, 0], [0, 3], "prod"), [0, 10], [6, 0]),
        (sl.scatter_nd(np.float16([0, 0]), [[1], [1], [1]], [1, 2, 3], "mean"), [1, 2.5], [2.5] * 3),
    ],
)
def test_the_edges(call, of_data, of_source):
    found = list(call.gradients([1, 10]).values())
    assert [each.tolist() for each in found] == [of_data, of_source] and found[0].dtype == call.data.dtype


@pytest.mark.upstream(update="the table of gradients in docs/api.md")
def test_where_torch_differs():
    ones = np.ones(1, "float32")
    assert by_autograd(sl.scatter([5.0], 0, [0, 0], [1, 2]), ones)["src"].tolist() == [1, 1]
    tied = sl.scatter_reduce([2.0], 0, [0], [2], "amax", include_self=False)
    assert by_autograd(tied, ones)["src"].tolist() == [0.5]
    for call in (sl.scatter_add([5.0], 0, [0], [1, 2]), sl.scatter([5.0], 0, [0], [1], reduce="add")):
        with pytest.raises(RuntimeError):
            by_autograd(call, ones)


@pytest.mark.upstream(update="gradients_in_torch in editor/backward.py")
@pytest.mark.parametrize("operation", TORCH_OPERATIONS)
def test_the_numbers_that_the_lab_gives_as_torchs_are_autograds(operation):
    chance = np.random.default_rng(0)
    for seed in range(60):
        call = random_call(seed, operation)
        kinds = {name: each.kind for name, each in OPERATIONS[operation].parameters.items() if name in call.arrays}
        # So few values make ties.
        names = [name for name in kinds if kinds[name] in ("data", "source")]
        call = call.replace(**{name: chance.choice([1.0, 2.0], call.arrays[name].shape) for name in names})
        if not len(call.trace()):
            continue
        found, _ = gradients_in_torch(call, upstream := upstream_for(call))
        try:
            expected = by_autograd(call, upstream)
        except (RuntimeError, IndexError) as error:
            assert found is None, (call, error)
            continue
        assert found is not None, call
        for name in found:
            np.testing.assert_allclose(found[name], expected[name], 1e-12, err_msg=f"{name} of {call}")


def test_what_has_no_gradient():
    assert sl.scatter([0, 0], 0, [1], [5]).gradients([1, 1]) == {}
    assert list(sl.scatter([0.0, 0], 0, [1], 5).gradients(torch.ones(2))) == ["data"]
    for upstream, cause in (([1, 2, 3], "has shape"), ("one", "must be a number"), (None, "must be a number")):
        with pytest.raises(sl.ScatterError, match=cause):
            sl.scatter([0.0, 0], 0, [1], 5).gradients(upstream)
