"""Timing that gives ratios within one run."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Contender = tuple[Callable[[Any], Any], Callable[[], Iterable[Any]]]
"""What is timed on each input, and what makes the inputs anew for each round, untimed."""


def race(
    contenders: Mapping[str, Contender],
    rounds: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Each contender's median seconds. They take turns, after one round to warm up."""
    spent: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (work, make) in contenders.items():
            inputs = list(make())[::-1]
            start = clock()
            while inputs:
                work(inputs.pop())  # popped, so that each is freed as in a real stream
            spent[name].append(clock() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in spent.items()}
