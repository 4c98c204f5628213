"""Make a runtime out of two functions: one that opens a model, and one that runs it."""

from __future__ import annotations

import importlib
from importlib import metadata
from typing import Any, Callable  # noqa: UP035

import numpy as np

from scatterlab.errors import UnavailableError
from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat
from scatterlab.providers.runtimes.records import Description, Kind, RunReply, Runtime, Settings, Steps

#: By "module:name". A worker fills this by importing the module.
_defined: dict[str, Runtime] = {}


def define_runtime(
    name: str,
    *,
    open_model: Callable[..., Any],
    run_model: Callable[[Any, dict[str, np.ndarray]], Any],
    package: str,
    tracker: str,
) -> Runtime:
    """Describe a runtime, so that it can be named as a provider.

    Both functions are called only in a worker, and are copied into standalone scripts. So they stand at the top level
    of their module, and import the toolkit inside themselves.

    Args:
        name: The provider's name, in lower case.
        open_model: Takes an ONNX model's bytes, and a Provider's `options` as keywords. Returns a session of any kind.
        run_model: Takes that session and a dict of NumPy arrays. Returns the outputs, in the graph's order.
        package: The toolkit's name on the package index. `name@release` installs a release of it.
        tracker: Where its faults are reported.

    Example:
        >>> from scatterlab.runtimes import define_runtime
        >>> define_runtime("mine", open_model=bytes, run_model=max, package="mine", tracker="me").package
        'mine'
    """

    def steps(settings: Settings, has_bfloat16: bool) -> Steps:
        threads = {} if settings["threads"] is None else {"threads": settings["threads"]}
        device = {} if settings["device"] is None else {"device": settings["device"]}
        return Steps(open_model, {**threads, **device, **settings["options"]}, run_model)

    key = f"{open_model.__module__}:{name}"
    _defined[key] = Runtime(__name__, tracker, {name: Kind(key, f"pip install {package}")}, steps, package=package)
    return _defined[key]


def _runtime_for(settings: Settings) -> Runtime:
    importlib.import_module(settings["runtime_name"].partition(":")[0])
    return _defined[settings["runtime_name"]]


def describe(settings: Settings) -> Description:
    package = str(_runtime_for(settings).package)
    try:
        return {"versions": {package: metadata.version(package)}, "device": None}
    except metadata.PackageNotFoundError:
        # Some toolkits come under several names, as OpenCV does.
        return {"versions": {}, "device": None}


def run(settings: Settings, model: bytes, feeds: dict[str, np.ndarray], repeats: int) -> RunReply:
    make_steps, stopwatch = _runtime_for(settings).steps, Stopwatch()
    assert make_steps is not None
    steps = make_steps(settings, False)
    with phase("session"), stopwatch("session"):
        try:
            session = steps.open(model, **steps.arguments)
        except ImportError as error:
            raise UnavailableError(f"{type(error).__name__}: {error}") from None

    def execute() -> list[Any]:
        with stopwatch("run"):
            outputs = steps.run(session, feeds)
        # Copied, since a toolkit may write its next answer into the same memory.
        return [np.array(output) for output in outputs]

    return repeat(execute, repeats, stopwatch)
