"""Keep the copy of a user's live module or function, and pass each request on to a process that can answer it."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from scatterlab.errors import RouteError, ScatterError, UnavailableError
from scatterlab.graphs.weights import Store
from scatterlab.programs.isolating import worker_for
from scatterlab.programs.torch_models.shipping import pack
from scatterlab.programs.torch_models.torch_model import TorchModel
from scatterlab.programs.torch_models.torch_program import TorchProgram
from scatterlab.releases.environments import Need, environment_for
from scatterlab.releases.packages import listed
from scatterlab.workers import pool
from scatterlab.workers.worker import Role

# torch.onnx.export is not thread-safe.
_LOCK = threading.RLock()


class LiveModel:
    """It does not point back at its Program, so that dropping the Program frees the copy at once."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any) -> None:
        self._name = getattr(model, "__name__", type(model).__name__)
        self._store, self._token = Store(), uuid.uuid4().hex
        options = {"dynamic_shapes": dynamic_shapes}
        self._copy = TorchModel(model, args, kwargs, options, self._store.folder, as_it_is=False)
        #: None once it turns out that the model cannot leave this process.
        self._worker: Role | None = worker_for(self._copy, self._token)
        self._notes: list[str] = []
        self._moved: dict[Need, TorchProgram] = {}

    def captured(self) -> TorchProgram:
        with torch.random.fork_rng(devices=[]):
            reply = self._ask_here("record", {})
        self._notes = reply["notes"]
        program = TorchProgram(self._name, self._ask, reply, self._store)
        program.moved_to = self._moved_to
        return program

    def _ask(self, method: str, arguments: dict[str, Any]) -> Any:
        if worker := self._worker:
            try:
                return self._ask_in(worker, method, arguments)
            except UnavailableError as error:
                self._worker = None
                self._notes.append(
                    f"The model cannot be moved to a worker ({error}), so torch exports it in this process."
                )
        return self._ask_here(method, arguments)

    def _ask_here(self, method: str, arguments: dict[str, Any]) -> Any:
        with _LOCK:
            try:
                return getattr(self._copy, method)(**arguments)
            except ScatterError:
                raise
            except Exception as error:
                raise RouteError(f"The model raised {type(error).__name__}: {error}") from error

    def _ask_in(self, worker: Role, method: str, arguments: dict[str, Any]) -> Any:
        request: dict[str, Any] = {"token": self._token, "packed": None, "method": method, "arguments": arguments}
        while not (answer := pool.call(worker, "ask_live", request)):
            request["packed"] = pack(self._copy)
        return answer[0]

    def _moved_to(self, need: Need) -> tuple[TorchProgram, None]:
        if need not in self._moved:
            worker = worker_for(self._copy, self._token, environment_for(need).hosting)
            ask_there = functools.partial(self._ask_in, worker)
            try:
                moved = TorchProgram(self._name, ask_there, ask_there("record", {}), self._store)
            except RouteError as error:
                cause = str(error).partition(" Its last output")[0]
                reason = f"The live model cannot be moved to {listed(need.releases)} ({cause})."
                raise UnavailableError(f"{reason} Give its code to sl.from_code.") from None
            moved.need, moved.moved_to = need, self._moved_to
            self._moved[need] = moved
        return self._moved[need], None
