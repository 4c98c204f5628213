"""Give a worker a cache of its own for torch.compile, since a worker may be killed while it writes a library there.

torch would take half of a library for a whole one ever after. So the user's own cache is left alone, no two workers
share one, and whatever was written during a request that never ended is deleted by the next worker to take that cache.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scatterlab.releases.tools import cache_folder

#: The lock on this process's cache, and the file that is there while a request is under way.
_claimed: list[tuple[Any, Path]] = []


def claim() -> None:
    """Call this before torch's compiler is imported."""
    # torch itself depends on it.
    import filelock

    # Otherwise torch.compile starts a pool of processes that outlives its work.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    for number in itertools.count():
        folder = cache_folder() / "compiled" / str(number)
        lock = filelock.FileLock(f"{folder}.lock", timeout=0)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            continue
        except OSError:
            # With nowhere to keep a cache, the worker's own folder serves for as long as the worker lives.
            folder = Path.cwd() / "compiled"
            folder.mkdir(exist_ok=True)
        break
    marker = folder.with_suffix(".busy")
    _clean(folder, marker)
    _claimed.append((lock, marker))
    # torch keeps its precompiled headers in the temporary folder, wherever it is told to keep the rest.
    tempfile.tempdir = str(folder)
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ.pop(name, None)


def _clean(folder: Path, marker: Path) -> None:
    started = marker.stat().st_mtime if marker.exists() else 0.0
    for entry in folder.iterdir():
        if not entry.name.startswith("torchinductor"):
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink(missing_ok=True)
    for file in folder.rglob("*") if started else ():
        if file.is_file() and file.stat().st_mtime >= started:
            file.unlink()
    marker.unlink(missing_ok=True)


@contextlib.contextmanager
def serving() -> Iterator[None]:
    """Around each request."""
    marker = _claimed[-1][1]
    with contextlib.suppress(OSError):
        marker.touch()
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)
