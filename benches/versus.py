"""Time popfit beside a peer on the same cases, taking turns: versus.py DIR... [--threads N].

Each side runs in a process of its own and reports the median of its warm runs; the best of the
rounds counts. `start` is load plus compile. `memory` is peak resident size, less the peer's
Python start-up. Ratios are popfit over peer: below 1 is better.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cases
import numpy as np

Figures = dict[str, float]
COLUMNS = {
    "median_seconds": ("run ms", 1e3),
    "compile_seconds": ("start ms", 1e3),
    "resident_bytes": ("memory MiB", 2**-20),
}


def onnxruntime(model: str, threads: int) -> Callable[[dict], object]:
    options = cases.ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = cases.ort.InferenceSession(model, options)
    return lambda inputs: session.run(None, inputs)


def openvino(model: str, threads: int) -> Callable[[dict], object]:
    core = sys.modules["openvino"].Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in np.load(Path(model).with_name("inputs.npz")).items()})
    return core.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"})


PEERS = {"onnxruntime": onnxruntime, "openvino": openvino}


def status_bytes(field: str) -> int:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def be_the_peer(peer: str, case: Path, threads: int, runs: int) -> None:
    # Its converter is not needed, and sends usage statistics on import. None makes that import fail.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    __import__(peer)
    inputs = dict(np.load(case / "inputs.npz"))
    idle, began = status_bytes("VmRSS"), time.perf_counter()
    run = PEERS[peer](str(case / "model.onnx"), threads)
    compiled = time.perf_counter() - began
    times = []
    for _ in range(runs + 2):
        began = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - began)
    print(
        json.dumps(
            {
                "median_seconds": statistics.median(times[2:]),
                "compile_seconds": compiled,
                "resident_bytes": status_bytes("VmHWM") - idle,
            }
        )
    )


def peer_figures(peer: str, case: Path, threads: int, runs: int) -> Figures:
    command = [sys.executable, __file__, case, "--peer", peer, "--threads", threads, "--runs", runs, "--as-peer"]
    return json.loads(subprocess.check_output(list(map(str, command))))


def measured(arguments: list[object]) -> dict:
    """A popfit command's JSON report, with its peak resident size as GNU time saw it."""
    with tempfile.NamedTemporaryFile("r") as usage:
        command = ["/usr/bin/time", "-f", "%M", "-o", usage.name, cases.POPFIT, *arguments, "--json"]
        report = json.loads(subprocess.check_output(list(map(str, command))))
        return report | {"resident_bytes": int(usage.read()) * 1024}


def popfit_figures(case: Path, threads: int, runs: int, flags: list[str]) -> Figures:
    flags = [*cases.options(case)["flags"], *flags]
    return measured(
        ["bench", case / "model.onnx", "--inputs", case / "inputs.npz", "--threads", threads, "--runs", runs, *flags]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--peer", choices=PEERS, default="onnxruntime")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flags", default="", help="passed on to popfit; write --flags='--x y'")
    parser.add_argument("--mean", type=float, default=1.0, help="highest geometric mean of run time that passes")
    parser.add_argument("--worst", type=float, default=float("inf"), help="highest single run-time ratio that passes")
    parser.add_argument("--start", type=float, default=float("inf"), help="as --mean, for start")
    parser.add_argument("--memory", type=float, default=float("inf"), help="as --mean, for memory")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        be_the_peer(args.peer, args.folders[0], args.threads, args.runs)
        return 0
    ratios: dict[str, list[float]] = {key: [] for key in COLUMNS}
    for case in cases.find(args.folders):
        rounds = [
            (
                popfit_figures(case, args.threads, args.runs, shlex.split(args.flags)),
                peer_figures(args.peer, case, args.threads, args.runs),
            )
            for _ in range(args.rounds)
        ]
        cells = []
        for key, (title, scale) in COLUMNS.items():
            ours, theirs = (min(figures[key] for figures in side) for side in zip(*rounds))
            ratios[key].append(ours / theirs)
            cells.append(f"{title} {ours * scale:7.1f} / {theirs * scale:7.1f} = {ours / theirs:4.2f}")
        print(f"{case.name:22}", " | ".join(cells), flush=True)
    run, start, memory = map(statistics.geometric_mean, ratios.values())
    worst = max(ratios["median_seconds"])
    print(
        f"against {args.peer}, {args.threads} thread(s): run {run:.2f} (worst {worst:.2f}), start {start:.2f}, memory {memory:.2f}"
    )
    return int(run > args.mean or worst > args.worst or start > args.start or memory > args.memory)


if __name__ == "__main__":
    sys.exit(main())
