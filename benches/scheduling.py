"""Make scheduling problems and score `popfit schedule` on them.

    scheduling.py make DIR [--seed N]
    scheduling.py score DIR BASELINE.csv [--mean X]

A problem is {"ops": N, "edges": [[before, after], ...], "buffers": [{"bytes": B, "ops": [...]}]}.
A buffer is live from the first to the last of its ops, both included; the peak is the most bytes
live at one op. `popfit schedule FILE --json` prints {"order": [...]}. The binary is $POPFIT, else
target/release/popfit. Seconds are CPU seconds. `score` exits 0 only when every order is legal and
no peak is above the baseline's.

scheduling_baseline.csv is for seed 0. It holds the peaks of poprithms, PopART's scheduler,
with PopART's default settings; where it shows 30 seconds or more, the search was stopped there.
"""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import geometric_mean
from typing import Any

POPFIT = os.environ.get("POPFIT", "target/release/popfit")
KIB = 1024
Problem = dict[str, Any]


class Graph:
    """Op i reads earlier ops' results and writes one buffer. Weights are always live, so left out."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.size: list[int] = []
        self.reads: list[list[int]] = []
        self.weight: dict[int, int] = {}
        self.controls: list[tuple[int, int]] = []

    def op(self, size: int, *reads: int, weight: int = 0) -> int:
        if weight:
            self.weight[len(self.size)] = weight
        self.size.append(size)
        self.reads.append(sorted(set(reads)))
        return len(self.size) - 1

    def problem(self) -> Problem:
        """The graph with its ops renumbered at random and every list sorted: no order shows through."""
        count = len(self.size)
        number = self.rng.sample(range(count), count)
        flows = [(source, op) for op, reads in enumerate(self.reads) for source in reads]
        users = [[number[op]] for op in range(count)]
        for source, op in flows:
            users[source].append(number[op])
        buffers = sorted((sorted(ops), size) for ops, size in zip(users, self.size) if size)
        edges = sorted({(number[a], number[b]) for a, b in flows + self.controls})
        return {"ops": count, "edges": edges, "buffers": [{"bytes": size, "ops": ops} for ops, size in buffers]}


def wired(g: Graph, nodes: int, stages: int = 1) -> None:
    """Stages of small-world wiring: a node sums some near and some far nodes, then convolves."""
    last = g.op(64 * KIB)
    for _ in range(stages):
        outs: list[int] = []
        unread: set[int] = set()
        for i in range(nodes + g.rng.randrange(nodes // 8)):
            picks = [i - d if g.rng.random() < 0.4 else g.rng.randrange(-nodes // 4, i + 1) for d in (1, 2, 3)]
            reads = [outs[p] for p in picks if 0 <= p < i] or [last]
            total = g.op(max(g.size[r] for r in reads), *reads) if len(set(reads)) > 1 else reads[0]
            outs.append(g.op(g.rng.randint(16, 256) * KIB, total, weight=g.rng.randint(8, 512) * KIB))
            unread = (unread - set(reads)) | {outs[-1]}
        last, *rest = sorted(unread)
        for other in rest:
            last = g.op(64 * KIB, last, other)


def cells(g: Graph, count: int) -> None:
    """Searched-architecture cells: pairs of widening and narrowing branches over the last two cells."""
    history = [g.op(96 * KIB)] * 2
    for _ in range(count):
        states = [g.op(g.rng.randint(48, 128) * KIB, h, weight=32 * KIB) for h in history[-2:]]
        for _ in range(g.rng.randint(5, 8)):
            size, pair = g.rng.randint(16, 160) * KIB, []
            for source in g.rng.choices(states, k=2):
                wide = g.op(size * g.rng.randint(1, 4), source, weight=64 * KIB)
                pair.append(g.op(size, wide, weight=64 * KIB))
            states.append(g.op(size, *pair))
        read = {r for reads in g.reads[states[0] :] for r in reads}
        history.append(g.op(128 * KIB, *(s for s in states if s not in read)))


def tree(g: Graph, count: int) -> int:
    """A lopsided reduction tree whose results differ widely in size."""
    size = int(KIB * 2 ** g.rng.uniform(0, 8))
    if count < 2:
        return g.op(size)
    cuts = sorted(g.rng.sample(range(1, count - 1), min(g.rng.randint(0, 4), count - 2)))
    return g.op(size, *[tree(g, b - a) for a, b in zip([0, *cuts], [*cuts, count - 1])])


def grid(g: Graph, rows: int, columns: int) -> None:
    """A stack of recurrent layers: a cell reads the one below it and the one before it."""
    below: list[int] = []
    columns += g.rng.randrange(4)
    for _ in range(rows):
        width = g.rng.randint(8, 64)
        row: list[int] = []
        for c in range(columns):
            gates = g.op(4 * width * KIB, *below[c : c + 1], *row[-1:])
            row.append(g.op(g.rng.randint(width // 2, 2 * width) * KIB, gates))
        below = row


def resnet(g: Graph, blocks: int) -> None:
    """Bottleneck blocks; results shrink and weights grow with depth."""
    x = g.op(600 * KIB)
    blocks += g.rng.randrange(4)
    for block in range(blocks):
        stage = 4 * block // blocks
        size, weight, y = (g.rng.randint(600, 1000) * KIB) >> stage, 64 * KIB << 2 * stage, x
        for scale in (1, 1, 4):
            y = g.op(scale * size, g.op(scale * size, y, weight=weight * g.rng.randint(1, 3)), weight=KIB)
        x = g.op(4 * size, y, g.op(4 * size, x, weight=weight) if g.rng.random() < 0.25 else x)


def transformer(g: Graph, layers: int) -> None:
    """Attention with its heads as separate ops, then a feed-forward pair."""
    size = 256 * KIB
    x = g.op(size, g.op(KIB), weight=24 * size)
    for _ in range(layers):
        normed, heads, count = g.op(size, x, weight=KIB), [], g.rng.randint(3, 8)
        for _ in range(count):
            q, k, v = (g.op(size // count, normed, weight=4 * size // count) for _ in range(3))
            heads.append(g.op(size // count, g.op(size // 2, g.op(size // 2, q, k)), v))
        x = g.op(size, x, g.op(size, *heads, weight=4 * size))
        wide = g.rng.randint(2, 6) * size
        hidden = g.op(wide, g.op(wide, g.op(size, x, weight=KIB), weight=4 * wide))
        x = g.op(size, x, g.op(size, hidden, weight=4 * wide))


def train(g: Graph, model: Callable[[Graph], object], batches: int = 1, keep_every: int = 1) -> None:
    """Forward and backward for each batch, then Adam-like updates of the summed gradients.

    With keep_every above 1, the backward pass recomputes all but about one result in that many.
    """
    net = Graph(g.rng)
    model(net)
    count = len(net.size)
    kept = {i for i in range(count) if not net.reads[i] or g.rng.randrange(keep_every) == 0}
    sums: dict[int, int] = {}
    weight_readers: dict[int, list[int]] = defaultdict(list)
    for _ in range(batches):
        forward: list[int] = []
        for i in range(count):
            forward.append(g.op(net.size[i], *(forward[r] for r in net.reads[i])))
        saved: list[int] = []
        for i in range(count):
            saved.append(forward[i] if i in kept else g.op(net.size[i], *(saved[r] for r in net.reads[i])))
        gradient = {count - 1: g.op(net.size[-1], forward[-1])}
        for i in reversed(range(count)):
            if i not in gradient:
                continue
            inputs = [saved[r] for r in net.reads[i]]
            weight_readers[i] += [forward[i], saved[i]]
            for r in net.reads[i]:
                part = g.op(net.size[r], gradient[i], *([] if i in net.weight else inputs))
                weight_readers[i].append(part)
                gradient[r] = g.op(net.size[r], gradient[r], part) if r in gradient else part
            if i in net.weight:
                part = g.op(net.weight[i], gradient[i], *inputs)
                sums[i] = g.op(net.weight[i], sums[i], part) if i in sums else part
    for i, total in sums.items():
        size = net.weight[i]
        update = g.op(0, g.op(size, g.op(size, total), g.op(size, total)))
        g.controls += [(reader, update) for reader in weight_readers[i]]


FAMILIES: dict[str, Callable[[Graph], object]] = {
    "wired-small": lambda g: wired(g, 52),
    "cells": lambda g: cells(g, 10),
    "wired-large": lambda g: wired(g, 160, stages=3),
    "grid": lambda g: grid(g, 16, 40),
    "tree": lambda g: tree(g, 3000 + g.rng.randrange(100)),
    "train-resnet": lambda g: train(g, lambda net: resnet(net, 16)),
    "train-wired": lambda g: train(g, lambda net: wired(net, 64, stages=2)),
    "recompute-resnet": lambda g: train(g, lambda net: resnet(net, 40), keep_every=5),
    "recompute-transformer": lambda g: train(g, lambda net: transformer(net, 20), keep_every=4),
    "accumulate-cells": lambda g: train(g, lambda net: cells(net, 10), batches=4),
    "accumulate-transformer": lambda g: train(g, lambda net: transformer(net, 24), batches=4),
}


def peak(problem: Problem, order: list[int]) -> int:
    """The peak of a legal order; ValueError says what is wrong with any other."""
    if any(type(op) is not int for op in order) or sorted(order) != list(range(problem["ops"])):
        raise ValueError("the order does not name every op once")
    step = {op: index for index, op in enumerate(order)}
    for before, after in problem["edges"]:
        if step[before] > step[after]:
            raise ValueError(f"op {after} runs before op {before}")
    change = [0] * (len(order) + 1)
    for buffer in problem["buffers"]:
        steps = [step[op] for op in buffer["ops"]]
        change[min(steps)] += buffer["bytes"]
        change[max(steps) + 1] -= buffer["bytes"]
    return max(accumulate(change))


def child_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def scheduled_peak(path: Path, problem: Problem) -> int:
    run = subprocess.run([POPFIT, "schedule", path, "--json"], capture_output=True, text=True, check=False, timeout=120)
    if run.returncode != 0:
        raise ValueError(f"exit {run.returncode}: {' '.join(run.stderr.split())[:200]}")
    return peak(problem, json.loads(run.stdout)["order"])


def make(folder: Path, seed: int) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in FAMILIES.items():
        graph = Graph(Random(f"{name} {seed}"))
        build(graph)
        (folder / f"{name}.json").write_text(json.dumps(graph.problem(), separators=(",", ":")))
    return 0


def score(folder: Path, baseline: Path, mean: float) -> int:
    with baseline.open(newline="") as file:
        rows = list(csv.DictReader(file))
    print(f"{'problem':24}{'ops':>6}{'peak':>12}{'baseline':>12}{'ratio':>8}{'seconds':>9}{'baseline':>9}")
    ratios = []
    for row in rows:
        path = folder / f"{row['name']}.json"
        problem = json.loads(path.read_text())
        if problem["ops"] != int(row["ops"]):
            sys.exit(f"{path} is not the problem in {baseline}: was it made with another seed?")
        label, before = f"{row['name']:24}{row['ops']:>6}", child_seconds()
        try:
            found = scheduled_peak(path, problem)
        except (KeyError, TypeError, ValueError, subprocess.TimeoutExpired) as fault:
            print(f"{label}  FAILED: {fault!r}", flush=True)
            continue
        ratios.append(found / int(row["peak_bytes"]))
        seconds = f"{child_seconds() - before:9.2f}{float(row['cpu_seconds']):9.2f}"
        print(f"{label}{found:12}{row['peak_bytes']:>12}{ratios[-1]:8.3f}{seconds}", flush=True)
    if not rows or len(ratios) < len(rows):
        print(f"{len(rows) - len(ratios)} of {len(rows)} failed")
        return 1
    seconds = f"{child_seconds():.1f} s (baseline {sum(float(row['cpu_seconds']) for row in rows):.1f} s)"
    print(f"peak ratio: geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}; {seconds}")
    return int(max(ratios) > 1 or geometric_mean(ratios) > mean)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    maker, scorer = commands.add_parser("make"), commands.add_parser("score")
    maker.add_argument("folder", type=Path)
    maker.add_argument("--seed", type=int, default=0)
    scorer.add_argument("folder", type=Path)
    scorer.add_argument("baseline", type=Path)
    scorer.add_argument("--mean", type=float, default=1.0, help="highest geometric mean of peak ratios that passes")
    args = parser.parse_args()
    return make(args.folder, args.seed) if args.command == "make" else score(args.folder, args.baseline, args.mean)


if __name__ == "__main__":
    sys.exit(main())
