"""torch.compile, on a Call. A whole model is compiled by the worker that holds it."""

from __future__ import annotations

from typing import Any

from scatterlab.providers.runtimes import torch_eager
from scatterlab.providers.runtimes.records import Description, Kind, RunReply, Runtime, Settings, Steps


def open_compiled(function: Any, options: Any, device: str = "cpu") -> Any:
    import torch

    torch.compiler.reset()
    compiled = torch.compile(function, **options)
    return lambda *tensors: compiled(*(tensor.to(device) for tensor in tensors))


def compile_options(settings: Settings) -> dict[str, Any]:
    """The keywords of torch.compile. A Provider keeps each of its options as text."""
    options = {name: {"True": True, "False": False}.get(text, text) for name, text in settings["options"].items()}
    options.pop("gradients", None)
    if settings["optimize"]:
        return options
    return {name: value for name, value in options.items() if name != "mode"} | {"backend": "aot_eager"}


def _on_device(settings: Settings) -> Settings:
    """A device number asks for that GPU."""
    return {**settings, "runtime_name": "cpu" if settings["device"] is None else "cuda"}


def _steps(settings: Settings, has_bfloat16: bool = False) -> Steps:
    # Without fullgraph, a scatter that cannot be compiled would run eagerly, and pass untested.
    options = {"fullgraph": True, **compile_options(settings)}
    device = None if settings["device"] is None else f"cuda:{settings['device']}"
    return Steps(
        open_compiled, {"options": options, **({"device": device} if device else {})}, torch_eager.run_function
    )


RUNTIME = Runtime(
    __name__,
    torch_eager.TRACKER,
    {"torch-compile": Kind("compile", "It needs a C++ compiler: g++, clang++, or on Windows MSVC.")},
    _steps,
    takes_calls=True,
    compile_options=compile_options,
    stage="compile",
    slow=True,
    package="torch",
    optimizer_switch='backend="aot_eager"',
)


def load() -> None:
    # Only a worker needs this, and it loads more than the record above does.
    from scatterlab.providers.runtimes import compile_cache

    compile_cache.claim()
    torch_eager.load()


def describe(settings: Settings) -> Description:
    return torch_eager.describe(_on_device(settings))


def run(settings: Settings, call: dict[str, Any], repeats: int) -> RunReply:
    from scatterlab.providers.runtimes import compile_cache

    with compile_cache.serving():
        return torch_eager.run_call(_on_device(settings), _steps(settings), call, repeats, warm_up=True)
