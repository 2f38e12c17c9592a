"""Compiled files: saved.py DIR... [--share 8].

Each case is compiled to a file, whose values are checked. The time from starting a process to its
first result is held against ONNX Runtime's from loading the model, and damaged copies must be refused.

With --share N, the whole process gets --max-memory of the default arena plus an Nth of the weights,
or plus 16 MiB if that is more. Its peak is held against that limit and against ONNX Runtime's, and
its time against popfit's own with no limit. With --cold, the file is also read from its disk at each run.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cases
import check
import numpy as np
import versus


def compiled(case: Path, file: Path, flags: list[str]) -> None:
    """Compiles from a copy of the case that is then deleted, so that the file must stand alone."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(case, Path(scratch, "case"))
        versus.measured(
            [
                "compile",
                copy / "model.onnx",
                "--inputs",
                copy / "inputs.npz",
                "--out",
                file,
                *cases.options(case)["flags"],
                *flags,
            ]
        )
    verdict, detail = check.check(case, [], file)
    if verdict != "passed":
        sys.exit(f"{case.name} {verdict}: {detail}")


def outputs(case: Path, file: Path) -> dict[str, bytes] | None:
    """The bytes of each output, or None if the file is refused."""
    out = file.with_name("out.npz")
    status = subprocess.run(
        [cases.POPFIT, "run", file, "--inputs", case / "inputs.npz", "--out", out], check=False, capture_output=True
    ).returncode
    if status not in (0, 1):
        sys.exit(f"{case.name}: {file.name} gives exit status {status}")
    return None if status else {name: array.tobytes() for name, array in np.load(out).items()}


def damage(case: Path, file: Path) -> None:
    """A changed byte may be harmless, as in padding. It must never give other bits or a crash."""
    size, copy, chance = file.stat().st_size, file.with_name("damaged.popfit"), random.Random(0)
    intact = outputs(case, file)
    for place in (
        None,
        chance.randrange(min(size, 4096)),
        chance.randrange(size),
        size - 1 - chance.randrange(min(size, 4096)),
    ):
        shutil.copy(file, copy)
        with copy.open("r+b") as stream:
            if place is None:
                stream.truncate(size // 2)
            else:
                stream.seek(place)
                byte = stream.read(1)[0]
                stream.seek(place)
                stream.write(bytes([byte ^ 0x7F]))
        if outputs(case, copy) not in (None, intact):
            sys.exit(f"{case.name}: damage at byte {place} changes the outputs, and is not noticed")


def first_result(case: Path, file: Path) -> float:
    def ours() -> float:
        began = time.perf_counter()
        subprocess.run(
            [cases.POPFIT, "run", file, "--inputs", case / "inputs.npz"], check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - began

    def theirs() -> float:
        figures = versus.peer_figures("onnxruntime", case, 2, 1)
        return figures["compile_seconds"] + figures["median_seconds"]

    compiled(case, file, ["--threads", "2"])
    damage(case, file)
    first, peer = (min(side) for side in zip(*((ours(), theirs()) for _ in range(3))))
    print(f"{case.name:22} first result ms {first * 1e3:7.1f} / {peer * 1e3:7.1f} = {first / peer:.2f}", flush=True)
    return first / peer


def limited(case: Path, file: Path, share: int, is_cold: bool) -> tuple[float, float]:
    """The ratios of time to popfit's with no limit, and of memory to ONNX Runtime's."""
    free = versus.popfit_figures(case, 2, 5, [])
    limit = int(free["arena_bytes"] + max(free["weight_bytes"] // share, 16 << 20))
    compiled(case, file, ["--threads", "2", "--max-memory", str(limit)])
    rounds = [
        (
            versus.measured(["bench", file, "--inputs", case / "inputs.npz", "--runs", 5]),
            versus.popfit_figures(case, 2, 5, []),
        )
        for _ in range(2)
    ]
    peak = max(figures["resident_bytes"] for figures, _ in rounds)
    if peak > limit:
        sys.exit(f"{case.name}: {peak:,} bytes resident, over the limit of {limit:,}")
    fitted, whole = (min(figures["median_seconds"] for figures in side) for side in zip(*rounds))
    peer = versus.peer_figures("onnxruntime", case, 2, 1)["resident_bytes"]
    print(
        f"{case.name:22} MiB {peak / 2**20:6.1f} / {peer / 2**20:6.1f} = {peak / peer:.2f}, time x{fitted / whole:.2f}",
        flush=True,
    )
    if is_cold:
        cold = versus.measured(["bench", file, "--inputs", case / "inputs.npz", "--runs", 5, "--cold"])[
            "median_seconds"
        ]
        print(
            f"{'':22} ms {whole * 1e3:.1f} with no limit, {fitted * 1e3:.1f} cached, {cold * 1e3:.1f} cold", flush=True
        )
    return fitted / whole, peak / peer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--share", type=int)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument(
        "--first", type=float, default=0.25, help="highest geometric mean of times to the first result that passes"
    )
    parser.add_argument("--slowdown", type=float, default=1.4, help="the same for run times, with --share")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found, file = cases.find(args.folders), Path(scratch, "model.popfit")
        if args.share:
            slowdown, memory = map(
                statistics.geometric_mean, zip(*(limited(case, file, args.share, args.cold) for case in found))
            )
            print(f"all right and within their limits; memory {memory:.2f} of ONNX Runtime's, time x{slowdown:.2f}")
            return int(slowdown > args.slowdown)
        first = statistics.geometric_mean(first_result(case, file) for case in found)
    print(f"all right; first result in {first:.2f} of ONNX Runtime's time")
    return int(first > args.first)


if __name__ == "__main__":
    sys.exit(main())
