"""Hold popfit's arena against a conventional planner's: memory.py DIR... [--budget half|min].

`half` is half of the conventional arena, but at least twice the inputs and outputs. With a budget, the run is
also timed beside one without. Values are checked too. Each case keeps its baseline in baseline.json.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import cases
import check
import memory_baseline
import versus

THREADS = ["--threads", "2"]
ROUNDS = 6  # with two, a plan timed beside itself on a shared machine can be off by a third


def baseline(case: Path) -> dict:
    kept = case / "baseline.json"
    if not kept.exists():
        kept.write_text(json.dumps(memory_baseline.baseline(case)))
    return json.loads(kept.read_text())


def budget_flags(budget: str | None, base: dict) -> list[str]:
    half = max(base["conventional"] // 2, 2 * base["io"])
    return [] if budget is None else ["--budget", str(half) if budget == "half" else budget]


def slowdown(case: Path, flags: list[str]) -> float:
    """The best round with the flags, over the best without."""
    bench = ["bench", case / "model.onnx", "--inputs", case / "inputs.npz", "--runs", "5", *THREADS]
    rounds = [[versus.measured([*bench, *own])["median_seconds"] for own in (flags, [])] for _ in range(ROUNDS)]
    fitted, free = map(min, zip(*rounds))
    return fitted / free


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--budget", choices=["half", "min"])
    parser.add_argument("--mean", type=float, default=1.0, help="highest geometric mean of arena ratios that passes")
    parser.add_argument("--worst", type=float, default=float("inf"), help="highest single arena ratio that passes")
    args = parser.parse_args()
    found, ratios, times = cases.find(args.folders), [], []
    for case in found:
        base = baseline(case)
        flags = budget_flags(args.budget, base)
        verdict, detail = check.check(case, [*THREADS, *flags])
        if verdict != "passed":
            print(f"{case.name:22} {verdict}: {detail}")
            continue
        plan = versus.measured(["plan", case / "model.onnx", "--inputs", case / "inputs.npz", *THREADS, *flags])
        arena, conventional = plan["arena_bytes"], base["conventional"]
        ratios.append(arena / conventional)
        times.append(slowdown(case, flags) if flags else 1.0)
        print(f"{case.name:22} {arena:12,} / {conventional:12,} = {ratios[-1]:.2f}, time x{times[-1]:.2f}", flush=True)
    if not ratios:
        sys.exit("no case passed")
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} of {len(found)} right; arena {mean:.2f} of conventional (worst {max(ratios):.2f}),",
          f"time x{statistics.geometric_mean(times):.2f}")
    return int(len(ratios) < len(found) or mean > args.mean or max(ratios) > args.worst)


if __name__ == "__main__":
    sys.exit(main())
