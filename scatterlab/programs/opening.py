"""The ways to make a Program, and to open a saved Call."""

from __future__ import annotations

import functools
import os
import re
import threading
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scatterlab.calls.call import Call
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import RouteError, ScatterError, UnavailableError
from scatterlab.programs.text_files import TEXT_MODEL_SUFFIXES, is_model_text, is_saved_call, read_json, read_text
from scatterlab.workers import pool
from scatterlab.workers.worker import Role

if TYPE_CHECKING:
    import onnx

    from scatterlab.programs.program import Program

_DATA_SUFFIXES = (".json", ".onnx", *TEXT_MODEL_SUFFIXES, ".zip")

_MOST_CHARACTERS = 2**25
# torch.onnx.export is not thread-safe.
_LIVE_LOCK = threading.RLock()


def load(
    path: str | os.PathLike[str] | onnx.ModelProto, *, feeds: Mapping[str, Any] | str | os.PathLike[str] | None = None
) -> Call | Program:
    """Open a saved Call, an ONNX model, ONNX text, or a zip of a model with its inputs. This never runs code.

    Args:
        path: The file, or an `onnx.ModelProto`.
        feeds: A model's inputs: a dict of arrays, or a .json, .npz, .npy or .pb file. Missing inputs are generated.

    Example:
        >>> sl.scatter([0, 0], 0, [1], [5]).save("call.json")
        >>> sl.load("call.json").result()
        array([0, 5])
    """
    if not isinstance(path, str | os.PathLike):
        from scatterlab.providers.models import open_model
        from scatterlab.providers.weights import Store

        store = Store()
        return _onnx_program("model", open_model(path, store=store.folder), {}, feeds)
    file = Path(path)
    suffix = _data_suffix(file)
    if suffix is None:
        raise ScatterError(
            f"{file.name} is not a saved call, an ONNX model or a zip: if it is code, which load never runs, "
            "pass its text to sl.from_code."
        )
    if suffix == ".json":
        if feeds is not None:
            raise ScatterError(f"{file.name} is a saved call, which holds its own arrays and takes no feeds.")
        return call_from_json(read_json(file))
    from scatterlab.programs import model_files
    from scatterlab.providers.weights import Store

    # This variable keeps the store alive until the Program does.
    store = Store()
    if suffix == ".zip":
        with model_files.unpacked(file) as files:
            _, model, found = model_files.read_files(files, file.name, store.folder)
        return _onnx_program(file.name, model, found, feeds)
    return _onnx_program(file.name, model_files.read_model(file, store.folder), {}, feeds)


def load_files(files: list[Path]) -> Call | Program:
    """One file that `load` opens, or a model together with its inputs and its external data."""
    if len(files) == 1:
        return load(files[0])
    from scatterlab.programs import model_files
    from scatterlab.providers.weights import Store

    choice = f"The choice of {', '.join(file.name for file in files)}"
    store = Store()
    return _onnx_program(*model_files.read_files(files, choice, store.folder), None)


def is_data(file: Path) -> bool:
    """Whether `load` opens this file. Anything else can only be code."""
    return _data_suffix(file) is not None


def _data_suffix(file: Path) -> str | None:
    """GitHub takes only some attachments, so a model or a call often arrives renamed to .txt."""
    if file.name.lower().endswith((".onnx.txt", ".json.txt")):
        return Path(file.stem.lower()).suffix or None
    if file.suffix.lower() in _DATA_SUFFIXES:
        return file.suffix.lower()
    if file.suffix.lower() in (".pt", ".pth", ".pt2", ".pkl", ".npy", ".npz", ".pb"):
        raise ScatterError(
            f"{file.name} is not an ONNX model, a saved call or code: give those, with any arrays as inputs."
        )
    text = read_text(file)
    return ".onnxtxt" if is_model_text(text) else ".json" if is_saved_call(text) else None


def _onnx_program(name: str, model: onnx.ModelProto, found: dict[str, Any], feeds: Any) -> Program:
    from scatterlab.programs.model_files import read_feeds
    from scatterlab.programs.onnx_program import OnnxProgram

    if isinstance(feeds, str | os.PathLike):
        feeds = read_feeds(model, Path(feeds))
    return OnnxProgram(name, model, found | dict(feeds or {}) if isinstance(feeds, Mapping | None) else feeds)


def capture(model: Any, args: Any, kwargs: Mapping[str, Any] | None = None, *, dynamic_shapes: Any = None) -> Program:
    """Run a torch module or function once, on copies, and keep it with every scatter that it makes.

    Args:
        model: A module, a method or a function.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        dynamic_shapes: Which sizes are free, as in `torch.onnx.export`.

    Example:
        >>> import torch
        >>> sl.capture(lambda x, i: x.index_fill(0, i, 7), (torch.zeros(3), torch.tensor([1]))).calls[0].result()
        array([0., 7., 0.], dtype=float32)
    """
    import torch

    from scatterlab.programs.isolating import worker_for
    from scatterlab.programs.shipping import pack
    from scatterlab.programs.torch_model import TorchModel
    from scatterlab.programs.torch_program import TorchProgram
    from scatterlab.providers.weights import Store
    from scatterlab.releases.environments import Need, environment_for
    from scatterlab.releases.packages import listed

    arguments, token = args if isinstance(args, tuple | list) else (args,), uuid.uuid4().hex
    store, options = Store(), {"dynamic_shapes": dynamic_shapes}
    held = TorchModel(model, arguments, kwargs or {}, options, store.folder, as_it_is=False)
    own_worker, stays_here = worker_for(held, token), False

    def ask_here(method: str, arguments: dict[str, Any]) -> Any:
        with _LIVE_LOCK:
            try:
                return getattr(held, method)(**arguments)
            except ScatterError:
                raise
            except Exception as error:
                raise RouteError(f"The model raised {type(error).__name__}: {error}") from error

    def ask_in(worker: Role, method: str, arguments: dict[str, Any]) -> Any:
        request: dict[str, Any] = {"token": token, "packed": None, "method": method, "arguments": arguments}
        while not (answer := pool.call(worker, "ask_live", request)):
            request["packed"] = pack(held)
        return answer[0]

    @functools.cache
    def moved_to(need: Need) -> tuple[TorchProgram, None]:
        ask_there = functools.partial(ask_in, worker_for(held, token, environment_for(need).hosting))
        try:
            moved = TorchProgram(program.name, ask_there, ask_there("record", {}), store)
        except RouteError as error:
            cause = str(error).partition(" Its last output")[0]
            reason = f"The live model cannot be moved to {listed(need.releases)} ({cause})."
            raise UnavailableError(f"{reason} Give its code to sl.from_code.") from None
        moved.need, moved.moved_to = need, moved_to
        return moved, None

    def ask(method: str, arguments: dict[str, Any]) -> Any:
        nonlocal stays_here
        try:
            if not stays_here:
                return ask_in(own_worker, method, arguments)
        except UnavailableError as error:
            stays_here = True
            notes.append(f"The model cannot be moved to a worker ({error}), so torch exports it in this process.")
        return ask_here(method, arguments)

    with torch.random.fork_rng(devices=[]):
        reply = ask_here("record", {})
    notes = reply["notes"]
    program = TorchProgram(getattr(model, "__name__", type(model).__name__), ask, reply, store)
    program.moved_to = moved_to
    return program


def from_code(
    text: str, *, name: str = "script", folder: str | os.PathLike[str] | None = None, timeout: float | None = None
) -> Program:
    """RUN the code in a script, a transcript, a Markdown issue or a notebook, and keep what it did.

    It runs in a worker with a time limit and a scratch folder, but with all of your rights: this is no sandbox.

    Args:
        text: The report, as it was posted.
        name: What to call the Program.
        folder: Where the script's own imports and models are found.
        timeout: Seconds for one run of the script, in place of `sl.limits.seconds`.

    Example:
        >>> sl.from_code("x = torch.zeros(3)\\nx[[0, 2]] = 1").calls[0].origin
        'line 2 (x[[0, 2]] = 1)'
    """
    from scatterlab.programs import model_files
    from scatterlab.programs.script_opening import open_script
    from scatterlab.releases.stated import stated_releases

    if not isinstance(text, str):
        raise ScatterError(f"from_code takes the text itself, not a {type(text).__name__}. Read the file first.")
    if len(text) > _MOST_CHARACTERS:
        raise ScatterError(f"The text has {len(text):,} characters, past the limit of {_MOST_CHARACTERS:,}.")
    fenced = [] if "import " in text else re.findall(r"(?ms)^```\w*\s*$(.*?)^```", text)
    for model_text in filter(is_model_text, [text, *fenced]):
        program = _onnx_program(name, model_files.parse_model_text(name, model_text.lstrip("\ufeff")), {}, None)
        program.stated = stated_releases(text)
        return program
    return open_script(text, name, folder, timeout)
