"""Times systems in turns, so that a slow minute on the machine falls on all of them."""

import time

import numpy as np

_TURN = 20


def in_turns(systems, queries):
    """Name -> milliseconds for each query. The first turn warms up and is not counted."""
    times = {name: [] for name in systems}
    for start in range(0, len(queries), _TURN):
        for name, search in systems.items():
            time.sleep(0.05)  # lets the last system's worker threads stop spinning
            for query in queries[start : start + _TURN]:
                began = time.perf_counter()
                search(query)
                times[name].append((time.perf_counter() - began) * 1000)
    return {name: np.array(values[_TURN:]) for name, values in times.items()}


def medians(systems, queries):
    return {
        name: round(float(np.median(values)), 3)
        for name, values in in_turns(systems, queries).items()
    }


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
