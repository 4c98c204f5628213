"""Answers and inputs that we did not write: torch eager, torch's OpInfo samples and ONNX's backend cases."""

import functools
import inspect
import warnings

import numpy as np
import torch

import scatterlab as sl
from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.eager import apply_in_torch, to_tensor
from scatterlab.calls.operation import OPERATIONS
from scatterlab.dtypes import DTYPES, float_info, is_float, is_half

TORCH_OPERATIONS = [name for name, operation in OPERATIONS.items() if operation.node is None]
ONNX_OPERATIONS = [name for name, operation in OPERATIONS.items() if operation.node]


@functools.cache
def opinfos():
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if info.name in TORCH_OPERATIONS]


def call_from_sample(name, sample, **options):
    arguments = inspect.signature(getattr(sl, name)).bind_partial(sample.input, *sample.args).arguments
    return getattr(sl, name)(**arguments, **sample.kwargs, **options)


@functools.cache
def opinfo_cases(dtype_name):
    """(call, torch's answer) for each sample of each operation that supports the dtype."""
    assert dtype_name in DTYPES
    dtype, cases = getattr(torch, dtype_name), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for info in opinfos():
            if dtype in info.supported_dtypes("cpu"):
                for sample in info.sample_inputs("cpu", dtype):
                    call = call_from_sample(info.name, sample)
                    cases.append((call, from_tensor(info.op(sample.input, *sample.args, **sample.kwargs))))
    return cases


@functools.cache
def onnx_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if [node.op_type for node in case.model.graph.node if "Scatter" in node.op_type]
        and len(case.model.graph.node) == 1
    ]


def torch_result(call):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return from_tensor(apply_in_torch(call, {name: to_tensor(array) for name, array in call.arrays.items()}))


def assert_same(found, expected, context=None, spacings=0):
    """Equal in shape, dtype and values, or for floats within this many spacings of the largest value."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), context
    if is_float(expected.dtype):
        epsilon = float(float_info(expected.dtype).eps)
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        slack = spacings * epsilon * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=slack, err_msg=str(context))
    else:
        np.testing.assert_array_equal(found, expected, err_msg=str(context))


def trips_torch(call):
    """Calls on which torch 2.13 itself misbehaves, so that it has no answer to compare with."""
    # It fails an internal assertion when it multiplies 16-bit slices of one element.
    if call.operation == "index_reduce" and call.arguments["reduce"] == "prod" and call.data.ndim > 1:
        return is_half(call.data.dtype) and call.arrays["source"].size == call.arrays["index"].size
    # It counts a mask as one axis when it checks for surplus indices, and then reads past the shape.
    surplus = call.operation == "index_put" and "addresses" in "".join(call.problems)
    return surplus and len(call.arguments["indices"]) <= call.data.ndim
