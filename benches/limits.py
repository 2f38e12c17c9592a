"""Whole-process memory against time for one case, beside ONNX Runtime: limits.py CASE --out plot.svg.

The model is compiled for each --max-memory, and run from its file. Memory is the peak resident size. ONNX Runtime's
leaves out Python's own, while popfit's is all of its process. The best of the rounds counts, and the sides take turns.
"""

import argparse
import tempfile
from pathlib import Path

import versus
from matplotlib import pyplot, ticker

MIB = 1 << 20
Point = tuple[float, float]


def point(rounds: tuple[versus.Figures, ...]) -> Point:
    """The MiB and the milliseconds."""
    return max(own["resident_bytes"] for own in rounds) / MIB, min(own["median_seconds"] for own in rounds) * 1e3


def measure(case: Path, limits: list[int], rounds: int) -> tuple[list[Point], Point]:
    """popfit under each limit and then under none, and the peer."""
    inputs = ["--inputs", case / "inputs.npz"]
    with tempfile.TemporaryDirectory(dir=case) as scratch:
        files: list[Path] = []
        for flags in [["--max-memory", f"{limit}MiB"] for limit in limits] + [[]]:
            files.append(Path(scratch, f"{len(files)}.popfit"))
            versus.measured(["compile", case / "model.onnx", *inputs, "--threads", 2, "--out", files[-1], *flags])
        figures = [
            [versus.measured(["bench", file, *inputs, "--runs", 5]) for file in files]
            + [versus.peer_figures("onnxruntime", case, 2, 5)]
            for _ in range(rounds)
        ]
    *ours, peer = map(point, zip(*figures))
    return ours, peer


def plot(ours: list[Point], peer: Point, title: str, out: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "popfit", "font.family": "sans-serif"})
    figure, axes = pyplot.subplots(figsize=(7.5, 3.4), layout="constrained")
    axes.plot(*zip(*ours), "o-", color="#1f6feb", label="popfit, under --max-memory and with no limit")
    axes.plot(*peer, "s", color="#d1570b", label="ONNX Runtime")
    for memory, time in (ours[0], ours[-1], peer):
        axes.annotate(
            f"{memory:.0f} MiB\n{time:.0f} ms",
            (memory, time),
            (0, 8 if time >= peer[1] else -28),
            textcoords="offset points",
            ha="center",
        )
    axes.set(title=title, xscale="log", xlabel="peak resident size of the process, MiB", ylabel="time of a run, ms")
    axes.set_ylim(0, 1.3 * max(time for _, time in [*ours, peer]))
    axes.xaxis.set_major_locator(ticker.LogLocator(base=2))
    axes.xaxis.set_major_formatter(ticker.ScalarFormatter())
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(out, metadata={"Date": None, "Creator": None} if out.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--title", default="")
    parser.add_argument("--limits", type=int, nargs="+", default=[16, 24, 48, 96, 192], help="in MiB")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ours, peer = measure(args.case, args.limits, args.rounds)
    for name, (memory, time) in zip(
        [*(f"{limit} MiB" for limit in args.limits), "no limit", "ONNX Runtime"], [*ours, peer]
    ):
        print(f"{name:14} {memory:7.1f} MiB {time:8.1f} ms")
    plot(ours, peer, args.title, args.out)


if __name__ == "__main__":
    main()
