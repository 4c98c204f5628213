"""A progress bar that appears only once work has run long."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0


def with_progress(items: Iterable[Item], total: int, description: str, show: bool | None) -> Iterator[Item]:
    """`show` of None shows the bar in terminals and notebooks, but not in logs."""
    bar, start = None, time.monotonic()
    try:
        for done, item in enumerate(items):
            if bar is None and show is not False and (show or time.monotonic() - start > _QUIET_SECONDS):
                from tqdm.auto import tqdm

                bar = tqdm(total=total, initial=done, desc=description, leave=False, disable=False if show else None)
            yield item
            if bar is not None:
                bar.update()
    finally:
        if bar is not None:
            bar.close()
