"""Write a user's file so that a failure on the way leaves the old one as it was."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from scatterlab.janitor import deleted_if_killed


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to. That file takes the place of `path` once the block has ended without an error."""
    given = Path(path)
    # A device or a pipe, such as /dev/stdout, can only be written as it is.
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    draft = target.with_name(f".scatterlab-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        if target.exists():
            # This raises for a file that is protected, which a rename would go around.
            target.open("ab").close()
        with deleted_if_killed(draft):
            yield draft
            with draft.open("ab") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Text is written as UTF-8."""
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
