"""Functions that standalone scripts contain. scatterlab copies their text, and does not call them itself."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import random
import sys
import traceback
from typing import Any

import numpy as np
import torch

from scatterlab.calls.nesting import map_tensors, tensors_given, tensors_in
from scatterlab.exporters.torch_export import export_with_changes
from scatterlab.kernels.tolerance import scale_of
from scatterlab.workers.channel import transport_dtype


def to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().clone()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(transport_dtype("bfloat16"))
    return tensor.numpy()


def assert_close(outputs: Any, expected: Any, tolerances: Any, **chosen: float) -> None:
    """`tolerances` has each float dtype's rtol, and its atol as a share of an array's scale. Other dtypes are exact."""
    assert len(outputs) == len(expected), f"{len(outputs)} outputs came back, not {len(expected)}"
    for found, wanted in zip(outputs, expected):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.name in tolerances:
            rtol, share = tolerances[wanted.dtype.name]
            bounds: Any = {"rtol": rtol, "atol": share * scale_of(wanted), **chosen}
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), **bounds)
        else:
            np.testing.assert_array_equal(found, wanted)


def seed_generators() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    unseeded: Any = np.random.default_rng
    np.random.default_rng = lambda seed=None: unseeded(0 if seed is None else seed)


def check_the_export(check: Any, skip: int, names: Any, numbers: Any, others: Any, **changes: Any) -> None:
    """Make an export below hand its graph, its inputs and torch's own answer to `check`, and then exit.

    The first `skip` exports run as they are. `others` are tensors to run with, in place of the example.
    """
    real_export, count = torch.onnx.export, itertools.count()

    def export(model: Any, args: Any = (), f: Any = None, kwargs: Any = None, **options: Any) -> Any:
        options = {name: options[name] for name in options if name in inspect.signature(real_export).parameters}
        if next(count) < skip:
            return real_export(model, args, f, kwargs=kwargs, **options)
        torch.onnx.export = real_export
        switch = inspect.signature(real_export).parameters.get("dynamo")
        options.setdefault("dynamo", switch is not None and switch.default)
        args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
        if args and isinstance(args[-1], dict) and not options["dynamo"]:
            args, kwargs = args[:-1], args[-1]
        # SystemExit passes through any `except Exception` in the code below.
        try:
            tensors = [tensor.detach().clone() for tensor in others or tensors_given((args, kwargs))]
            given, remaining = {**dict(zip(names, map(to_array, tensors))), **numbers}, iter(tensors)
            inputs = map_tensors((args, kwargs or {}), lambda tensor: next(remaining))
            model = model if options["dynamo"] else model.eval()
            expected = [to_array(tensor) for tensor in tensors_in(copy.deepcopy(model)(*inputs[0], **inputs[1]))]
            proto = export_with_changes(model, args, kwargs, options, changes)
            check(
                proto,
                {each.name: np.asarray(given[each.name]) for each in proto.graph.input if each.name in given},
                expected,
            )
        except Exception:
            sys.exit(traceback.format_exc())
        sys.exit()

    torch.onnx.export = export


def check_compiled_calls(**tolerance: Any) -> None:
    """Make each compiled call below also run eagerly on copies, and exit if the two differ."""
    real_compile = torch.compile

    def compile(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(compile, **options)
        compiled = real_compile(model, **options)
        run = compiled.forward if isinstance(compiled, torch.nn.Module) else compiled

        def checked(*args: Any, **kwargs: Any) -> Any:
            graphs = {
                id(tensor): tensor.detach().clone() for tensor in tensors_given((args, kwargs)) if tensor.requires_grad
            }
            plain, plain_args, plain_kwargs = copy.deepcopy((model, args, kwargs), graphs)
            try:
                expected, found = plain(*plain_args, **plain_kwargs), run(*args, **kwargs)
                sides = [(found, args, kwargs), (expected, plain_args, plain_kwargs)]
                found_arrays, expected_arrays = ([to_array(tensor) for tensor in tensors_in(side)] for side in sides)
                assert_close(found_arrays, expected_arrays, **tolerance)
            except Exception:
                sys.exit(traceback.format_exc())
            return found

        if run is compiled:
            return checked
        compiled.forward = checked
        return compiled

    torch.compile = compile
