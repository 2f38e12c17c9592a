"""Hold popfit's arena against a conventional planner's: memory.py DIR...

Values are checked too. Each case keeps its baseline in baseline.json.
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


def baseline(case: Path) -> dict:
    kept = case / "baseline.json"
    if not kept.exists():
        kept.write_text(json.dumps(memory_baseline.baseline(case)))
    return json.loads(kept.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--mean", type=float, default=1.0, help="highest geometric mean of arena ratios that passes")
    parser.add_argument("--worst", type=float, default=float("inf"), help="highest single arena ratio that passes")
    args = parser.parse_args()
    found, ratios = cases.find(args.folders), []
    for case in found:
        verdict, detail = check.check(case, THREADS)
        if verdict != "passed":
            print(f"{case.name:22} {verdict}: {detail}")
            continue
        arena = versus.measured(["plan", case / "model.onnx", "--inputs", case / "inputs.npz", *THREADS])["arena_bytes"]
        conventional = baseline(case)["conventional"]
        ratios.append(arena / conventional)
        print(f"{case.name:22} {arena:12,} / {conventional:12,} = {ratios[-1]:.2f}", flush=True)
    if not ratios:
        sys.exit("no case passed")
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} of {len(found)} right; arena {mean:.2f} of conventional (worst {max(ratios):.2f})")
    return int(len(ratios) < len(found) or mean > args.mean or max(ratios) > args.worst)


if __name__ == "__main__":
    sys.exit(main())
