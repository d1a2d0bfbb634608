#!/usr/bin/env python3
"""Times step detection on simulated series: patchwatch against Apache Otava.

    pip install apache-otava
    cargo build --release --bins --examples
    tests/bench/steps_vs_otava.py target/release/patchwatch

Both are timed on their detection call alone, Otava with its default settings.
patchwatch is also timed as a whole process, with reading the CSV and printing JSON.
"""

from __future__ import annotations

import argparse
import importlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

SIZES = (10_000, 100_000, 1_000_000)
LEVELS = 5
LEAST_SPEEDUP = 30
MOST_GROWTH = 2  # in time a point, from the middle size to the largest


def simulate(count: int) -> list[float]:
    """Five levels that differ by 10%, under 2% noise."""
    rng = random.Random(count)
    return [
        round((100, 110)[index * LEVELS // count % 2] * rng.lognormvariate(0, 0.02), 3)
        for index in range(count)
    ]


def patchwatch(binary: str, path: Path) -> list[int]:
    command = [binary, "analyze", str(path), "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return [step["index"] for step in json.loads(printed)["steps"]]


def measure(name: str, count: int, repeats: int, find: Callable[[], list[int]]) -> float:
    """Prints and returns the seconds that the fastest repeat took."""
    seconds, found = float("inf"), []
    for _ in range(repeats):
        start = time.perf_counter()
        found = find()
        seconds = min(seconds, time.perf_counter() - start)
    show(name, count, seconds, found)
    return seconds


def show(name: str, count: int, seconds: float, found: list[int]) -> None:
    planted = [level * count // LEVELS for level in range(1, LEVELS)]
    right = sum(any(abs(index - step) <= 5 for index in found) for step in planted)
    print(
        f"{name:10} {count:>9,} points {seconds * 1e3:9.1f} ms  "
        f"{right} of {len(planted)} steps, {len(found) - right} false"
    )


def time_otava(values: list[float]) -> float:
    # Imported by name, so that this file type-checks without Otava installed.
    detect = importlib.import_module("otava.analysis").compute_change_points
    return measure("Otava", len(values), 3, lambda: [point.index for point in detect(values)[0]])


def time_patchwatch(binary: str, values: list[float]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "series.csv")
        rows = (f"{1_700_000_000 + 10 * index},{value}\n" for index, value in enumerate(values))
        path.write_text("time,value\n" + "".join(rows))
        return measure("patchwatch", len(values), 5, partial(patchwatch, binary, path))


def time_call(binary: str, values: list[float]) -> float:
    command = [Path(binary).parent / "examples" / "steps"]
    text = "\n".join(map(str, values)).encode()
    runs = (subprocess.check_output(command, input=text).split() for _ in range(5))
    seconds, *found = min(runs, key=lambda words: float(words[0]))
    show("its call", len(values), float(seconds), [int(index) for index in found])
    return float(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("binary", help="a release build of patchwatch")
    binary = parser.parse_args().binary
    otava = time_otava(simulate(SIZES[0]))
    small, middle, large = (time_patchwatch(binary, simulate(count)) for count in SIZES)
    speedup = otava / time_call(binary, simulate(SIZES[0]))
    growth = (large / SIZES[2]) / (middle / SIZES[1])
    print(f"{speedup:.0f} times faster call against call, and {otava / small:.0f} as a process")
    print(f"ten times the points cost {growth:.2f} times as much each")
    return 0 if speedup >= LEAST_SPEEDUP and growth <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
