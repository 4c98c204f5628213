"""In a worker: serve each subject from a process of its own, forked from this one.

A fork has this worker's imports at once, and nothing that its subject does can reach the worker or another fork.
The worker itself must stay fit to fork, so it starts no thread pool and never touches a GPU.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from scatterlab.workers.channel import Channel
from scatterlab.workers.serve import answer, die_with, value_of

_MAX_KEPT = 4


class Fork:
    def __init__(self) -> None:
        (their_reader, our_writer), (our_reader, their_writer) = os.pipe(), os.pipe()
        parent, folder = os.getpid(), os.getcwd()
        self._process = os.fork()
        is_fork = self._process == 0
        ours, theirs = (our_reader, our_writer), (their_reader, their_writer)
        (reader, writer), unused = (theirs, ours) if is_fork else (ours, theirs)
        for descriptor in unused:
            os.close(descriptor)
        self._files = os.fdopen(reader, "rb"), os.fdopen(writer, "wb")
        self._channel = Channel(*self._files, folder)
        if is_fork:
            try:
                die_with(parent)
                while True:
                    request = self._channel.receive(copy=False)
                    answer(sys.modules[request["module"]], request, self._channel, folder)
            finally:
                os._exit(1)

    @property
    def is_alive(self) -> bool:
        return os.waitid(os.P_PID, self._process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """The function's module must have been imported before the fork was made."""
        named = {"module": function.__module__, "function": function.__name__}
        try:
            self._channel.send({"number": 0, **named, "arguments": arguments})
            reply = self._channel.receive(copy=False)
        except (EOFError, OSError):
            self._die_alike()
        return value_of(reply)

    def stop(self) -> int:
        """Returns its exit status, which is negative for a signal."""
        os.kill(self._process, signal.SIGKILL)
        self._channel.close()
        for file in self._files:
            with contextlib.suppress(OSError):
                file.close()
        return os.waitstatus_to_exitcode(os.waitpid(self._process, 0)[1])

    def _die_alike(self) -> NoReturn:
        """The parent knows how to report a worker that died, so this one ends as its fork did."""
        status = self.stop()
        if status < 0:
            faulthandler.disable()
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)


class Forks:
    """The forks of the subjects that were used last, by their tokens."""

    def __init__(self) -> None:
        self.kept: dict[str, Fork] = {}

    def of(self, token: str) -> Fork:
        fork = self.kept.pop(token, None)
        if fork is not None and not fork.is_alive:
            fork.stop()
            fork = None
        while len(self.kept) >= _MAX_KEPT:
            self.kept.pop(next(iter(self.kept))).stop()
        self.kept[token] = fork or Fork()
        return self.kept[token]
