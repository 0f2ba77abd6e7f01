"""Measure `raycls check` on a large CSV file against Arrow alone, in CPU seconds and peak memory.

python jobs/benchmarks/reading.py [--rows 20000000] [--text-ids]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

ROWS_A_USER = 20
ROWS_AN_ITEM = 100
LINKS_A_USER = 5


def write_files(folder: Path, rows: int, text_ids: bool) -> None:
    """Write shuffled ratings with times, in which a few users and items are very busy, and random friendships."""
    rng, users = np.random.default_rng(0), rows // ROWS_A_USER

    def ids(prefix: str, count: int, size: int) -> pa.Array:
        numbers = pa.array(rng.permutation(count)[(count * rng.random(size) ** 2).astype(int)])
        return pc.binary_join_element_wise(prefix, numbers.cast(pa.string()), "") if text_ids else numbers

    ratings = {
        "user": ids("u", users, rows),
        "item": ids("i", rows // ROWS_AN_ITEM, rows),
        "rating": rng.integers(1, 6, rows),
        "timestamp": rng.integers(1_500_000_000, 1_700_000_000, rows),
    }
    links = {end: ids("u", users, LINKS_A_USER * users) for end in ("user", "friend")}
    for name, columns in {"ratings.csv": ratings, "friends.csv": links}.items():
        with (folder / name).open("wb") as file:
            file.write(",".join(columns).encode() + b"\n")
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False, quoting_style="none"))


def arrow_alone(paths: list[str]) -> None:
    """Do the least that any reader must: read the files, number their ids and drop repeated pairs."""
    for path in paths:
        table = csv.read_csv(path, csv.ReadOptions(use_threads=False))
        rows = {name: table[name].dictionary_encode().combine_chunks().indices for name in table.column_names[:2]}
        print(path, len(pa.table(rows).group_by(list(rows), use_threads=False).aggregate([])))


def measure(*arguments: str) -> tuple[float, float]:
    """Return the CPU seconds and peak gigabytes of a Python process."""
    process = subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def compare(rows: int, text_ids: bool) -> None:
    with TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts at its parent's.
        measure(__file__, "--write", folder, "--rows", str(rows), *["--text-ids"] * text_ids)
        ratings, friends = f"{folder}/ratings.csv", f"{folder}/friends.csv"
        for label, paths in {"Interactions alone": [ratings], "With friends": [ratings, friends]}.items():
            options = [word for pair in zip(("--interactions", "--friends"), paths, strict=False) for word in pair]
            arrow_seconds, arrow_peak = measure(__file__, "--arrow", *paths)
            seconds, peak = measure("-c", "from raycls.cli import main; main()", "check", *options)
            print(
                f"{label}: raycls check {seconds:.1f} s and {peak:.2f} GB; Arrow {arrow_seconds:.1f} s and"
                f" {arrow_peak:.2f} GB; {seconds / arrow_seconds:.2f} times the CPU",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--text-ids", action="store_true", help="Write ids such as u7 in place of numbers.")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--arrow", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        write_files(given.write, given.rows, given.text_ids)
    elif given.arrow:
        arrow_alone(given.arrow)
    else:
        compare(given.rows, given.text_ids)
