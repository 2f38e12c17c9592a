"""Run cases through `popfit run` and compare the outputs: check.py DIR... [--flags '...'].

The binary is $POPFIT, else target/release/popfit. Exits 0 when nothing is wrong or crashed
and at least --at-least cases pass (default: all).
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases
import numpy as np


def check(case: Path, flags: list[str], saved: Path | None = None) -> tuple[str, str]:
    """The verdict (passed, refused, wrong or crashed) and its detail. A saved program stands for the model and its flags."""
    options = cases.options(case)
    model, flags = (saved, flags) if saved else (case / "model.onnx", [*options["flags"], *flags])
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.npz")
        command = [cases.POPFIT, "run", model, "--inputs", case / "inputs.npz", "--out", out]
        try:
            run = subprocess.run([*map(str, command), *flags], capture_output=True, text=True, check=False, timeout=300)
        except subprocess.TimeoutExpired:
            return "crashed", "no answer in 300 s"
        message = " ".join(run.stderr.split())[:200]
        if run.returncode == 1 and message:
            return "refused", message
        if run.returncode != 0 or not out.exists():
            return "crashed", f"exit {run.returncode}: {message}"
        fault = cases.difference(np.load(out), np.load(case / "expected.npz"), options["distance"])
        return ("wrong", fault) if fault else ("passed", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--flags", default="", help="passed on to popfit; write --flags='--x y'")
    parser.add_argument("--at-least", type=int)
    parser.add_argument("--verdicts", type=Path, help="write each case's verdict to this JSON file")
    args = parser.parse_args()
    found = cases.find(args.folders)
    if not found:
        sys.exit("no cases found")
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda case: check(case, shlex.split(args.flags)), found))
    for case, (verdict, detail) in zip(found, results):
        if verdict != "passed":
            print(f"{verdict:8} {case.name}: {detail}")
    if args.verdicts:
        args.verdicts.write_text(json.dumps({case.name: verdict for case, (verdict, _) in zip(found, results)}))
    count = Counter(verdict for verdict, _ in results)
    print(", ".join(f"{count[v]} {v}" for v in ("passed", "refused", "wrong", "crashed")), f"of {len(found)}")
    needed = len(found) if args.at_least is None else args.at_least
    return int(count["wrong"] + count["crashed"] > 0 or count["passed"] < needed)


if __name__ == "__main__":
    sys.exit(main())
