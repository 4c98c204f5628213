"""Choose the worker for a script or a live module, so that none can affect another."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable

from scatterlab.workers import pool
from scatterlab.workers.worker import Role

#: A fork cannot use a GPU that its parent has looked for, and forking is safe only on Linux.
CAN_FORK = sys.platform == "linux" and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))


def shared_worker() -> Role | None:
    """The worker that forks a process for each subject, if this machine allows that."""
    role = Role("scatterlab.programs.scripts.script_forks", slow=True, also_serves="scatterlab.exporters.torch_export")
    return role if CAN_FORK else None


def worker_for(owner: object, token: str, hosting: Callable[[Role], Role] | None = None) -> Role:
    """`hosting` moves it to another environment. A worker that serves this token alone stops when `owner` is gone."""
    role = shared_worker() or Role("scatterlab.programs.scripts.script_worker", label=token, slow=True)
    role = hosting(role) if hosting else role
    if role.label:
        weakref.finalize(owner, pool.stop_idle_workers, role)
    return role
