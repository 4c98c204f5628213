"""Timing that the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Mapping

from scatterlab.providers.discovery import machine


def medians(
    contenders: Mapping[str, Callable[[], object]], rounds: int, batch: Mapping[str, int] = {}
) -> dict[str, float]:
    """The median seconds of each contender, after a warm-up. They take turns, so that noise falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            for _ in range(batch.get(name, 1)):
                start = time.perf_counter()
                contender()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[batch.get(name, 1) :]) for name, times in samples.items()}


def print_machine() -> None:
    print(", ".join(f"{name} {value}" for part in machine().values() for name, value in part.items()), end="\n\n")
