"""Score `popfit pack` on a folder of NAME.CAPACITY.csv problems: packing.py DIR [--seconds S].

Runs `popfit pack FILE --capacity C --seconds S --out OUT.csv` on each and verifies the answer.
The binary is $POPFIT, else target/release/popfit. docs/pack-and-schedule.md has the format.
Seconds are CPU seconds over all threads. Exits 0 only when every problem fits.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

POPFIT = os.environ.get("POPFIT", "target/release/popfit")


class Buffer(NamedTuple):
    id: str
    lower: int
    upper: int
    size: int

    def meets(self, other: "Buffer") -> bool:
        return self.lower < other.upper and other.lower < self.upper


def read(path: Path) -> list[tuple[Buffer, dict[str, str]]]:
    """Each buffer with its whole row."""
    with path.open(newline="") as file:
        return [
            (Buffer(row["id"], int(row["lower"]), int(row["upper"]), int(row["size"])), row)
            for row in csv.DictReader(file)
        ]


def load(buffers: list[Buffer]) -> int:
    """The most bytes live at one time: no packing is lower."""
    events = sorted(event for b in buffers for event in ((b.lower, b.size), (b.upper, -b.size)))
    return max(accumulate(change for _, change in events), default=0)


def greedy_height(buffers: list[Buffer]) -> int:
    """The height when buffers go, largest first, to the lowest offset that is free."""
    placed: list[tuple[int, Buffer]] = []
    for buffer in sorted(buffers, key=lambda b: (-b.size, b.lower)):
        offset = 0
        for start, other in sorted(pair for pair in placed if buffer.meets(pair[1])):
            if start >= offset + buffer.size:
                break
            offset = max(offset, start + other.size)
        placed.append((offset, buffer))
    return max((offset + b.size for offset, b in placed), default=0)


def verified_height(buffers: list[Buffer], answer: Path) -> int:
    """The height of a legal answer; ValueError says what is wrong with any other."""
    try:
        placed = sorted((int(row["offset"]), buffer) for buffer, row in read(answer))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"unreadable answer: {error!r}") from error
    if Counter(buffer for _, buffer in placed) != Counter(buffers):
        raise ValueError("the answer's buffers differ from the problem's")
    for index, (offset, buffer) in enumerate(placed):
        if offset < 0:
            raise ValueError(f"buffer {buffer.id} has a negative offset")
        for start, other in placed[index + 1 :]:
            if start >= offset + buffer.size:
                break
            if other.size and buffer.meets(other):
                raise ValueError(f"buffers {buffer.id} and {other.id} overlap")
    return max((offset + b.size for offset, b in placed), default=0)


def child_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def pack(problem: Path, buffers: list[Buffer], capacity: int, seconds: float) -> tuple[int | None, str]:
    """The height, if a legal packing came back, and the verdict."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.csv")
        command = [
            POPFIT,
            "pack",
            str(problem),
            "--capacity",
            str(capacity),
            "--seconds",
            f"{seconds:g}",
            "--out",
            str(out),
        ]
        patience = 2 * seconds + 5
        try:
            run = subprocess.run(command, capture_output=True, text=True, check=False, timeout=patience)
        except subprocess.TimeoutExpired:
            return None, f"no answer in {patience:g} s"
        failure = f"exit {run.returncode}: {' '.join(run.stderr.split())[:200]}"
        if not out.exists():
            return None, f"no output, {failure}"
        try:
            height = verified_height(buffers, out)
        except ValueError as fault:
            return None, f"WRONG: {fault}"
    if height > capacity:
        return height, f"over by {height / capacity - 1:.2%}"
    return height, failure if run.returncode else "fits"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="the limit for each problem (default 10)")
    args = parser.parse_args()
    problems = sorted(args.folder.glob("*.*.csv"))
    if not problems:
        sys.exit("no problems found")
    print(f"{'problem':24}{'buffers':>8}{'height':>10}{'load':>10}{'greedy':>10}{'seconds':>9}")
    fitted = 0
    for problem in problems:
        buffers = [buffer for buffer, _ in read(problem)]
        before = child_seconds()
        height, verdict = pack(problem, buffers, int(problem.name.split(".")[-2]), args.seconds)
        spent = child_seconds() - before
        fitted += verdict == "fits"
        print(
            f"{problem.stem:24}{len(buffers):8}{'-' if height is None else height:>10}"
            f"{load(buffers):10}{greedy_height(buffers):10}{spent:9.2f}  {verdict}",
            flush=True,
        )
    print(f"{fitted} of {len(problems)} fit")
    return int(fitted < len(problems))


if __name__ == "__main__":
    sys.exit(main())
