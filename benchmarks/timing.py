"""Times systems in turns, so that a slow minute on the machine falls on all of them."""

import os
import subprocess
import sys
import time
from itertools import batched

import numpy as np

_TURN = 20


def in_turns(systems, queries):
    """Name -> milliseconds for each query. The first turn warms up and is not counted.

    All get the same queries, but at different times, so that none finds another's work in a cache.
    """
    times = {name: [] for name in systems}
    warming, *counted = batched(queries, _TURN)
    for turn in range(-1, len(counted)):
        for place, (name, search) in enumerate(systems.items()):
            ahead = place * max(len(counted) // len(systems), 1)
            time.sleep(0.05)  # lets the last system's worker threads stop spinning
            for query in warming if turn < 0 else counted[(turn + ahead) % len(counted)]:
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


def new_process(name, folder, queries):
    """Seconds to the first answer, then the peak and the private megabytes after all queries."""
    command = [sys.executable, "-m", "benchmarks.first_answer", name, str(folder), *queries]
    quiet = {**os.environ, "ANONYMIZED_TELEMETRY": "False", "HF_HUB_OFFLINE": "1"}
    quiet.pop("PYTHONDONTWRITEBYTECODE", None)
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=-1, stderr=subprocess.DEVNULL, env=quiet) as child:
        first = next(time.perf_counter() for line in child.stdout if line.startswith(b"answered"))
        sizes = next(line for line in child.stdout if line.startswith(b"kB"))
    return first - began, *(int(size) / 1024 for size in sizes.split()[1:])
