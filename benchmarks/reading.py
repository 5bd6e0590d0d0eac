"""Time `read_table` and `write_table` beside pyarrow, and measure the memory of `read_pieces`.

Three made-up tables and two of the streams are written as clean CSV files. `read_table` is timed
against `pyarrow.csv.read_csv(...).to_pandas()`, and `write_table` against `pyarrow.csv.write_csv`,
in CPU seconds on one thread, taking the fastest of three tries. The memory is the most that Arrow
holds while `read_pieces` goes through the file, and through one that is four times as long.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import streams
from tabtide.data.files.reading import read_pieces, read_table
from tabtide.data.files.writing import write_table

SHAPES = {"wide": (20_000, 200), "long": (300_000, 12), "mixed": (100_000, 30)}


def make_table(name, seed):
    """A stream, or decimals. The mixed table also has gaps, whole numbers and words."""
    if name not in SHAPES:
        return pd.concat(streams.read(name), ignore_index=True)
    rng = np.random.default_rng(seed)
    rows, width = SHAPES[name]
    columns = {}
    for i in range(width):
        columns[f"x{i}"] = rng.normal(50, 20, rows).round(4)
        if name == "mixed" and i % 3 == 0:
            columns[f"x{i}"][rng.random(rows) < 0.1] = np.nan
        elif name == "mixed" and i % 3 == 1:
            columns[f"x{i}"] = rng.integers(1000, size=rows)
        elif name == "mixed":
            columns[f"x{i}"] = rng.choice(["north", "south", "east", "far west"], rows)
    return pd.DataFrame(columns)


def seconds(function, *arguments):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def read_with_pyarrow(path):
    return pyarrow.csv.read_csv(path).to_pandas()


def write_with_pyarrow(frame, path):
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), path)


def peak_megabytes(path):
    before = pa.total_allocated_bytes()
    return max(pa.total_allocated_bytes() - before for _ in read_pieces(path, 8192)) / 1e6


def measure(name, seed, folder):
    frame, path, longer = make_table(name, seed), folder / "table.csv", folder / "longer.csv"
    writing = seconds(write_with_pyarrow, frame, path)
    writing = seconds(write_table, frame, path) / writing
    header, _, body = path.read_bytes().partition(b"\n")
    longer.write_bytes(header + b"\n" + body * 4)
    return {
        "table": f"{name}, {len(frame):,} by {frame.shape[1]}",
        "read_table / pyarrow": seconds(read_table, path) / seconds(read_with_pyarrow, path),
        "write_table / pyarrow": writing,
        "MB in pieces": peak_megabytes(path),
        "MB in pieces, four times the rows": peak_megabytes(longer),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    seeds = range(parser.parse_args().seeds)
    names = [*SHAPES, "hotel", "flights"]
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(name, seed, Path(folder)) for name in names for seed in seeds]
    table = pd.DataFrame(results).groupby("table", sort=False).mean().round(2).reset_index()
    streams.record("reading", table)


if __name__ == "__main__":
    main()
