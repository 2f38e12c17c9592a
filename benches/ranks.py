"""A model of training.py on one rank and on several, of one thread each: ranks.py [NAME] [--ranks N] [--mpirun '...'].

The two take turns, and their losses must agree. From the step's time and its gradients' size it also estimates the efficiency on many machines,
each of which has the batch of one rank here.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
import warnings
from pathlib import Path

import cases
import numpy as np
import training

# The share of a step that is the backward pass, during which gradients are sent.
BACKWARD = 2 / 3


def efficiency(seconds: float, gradient_bytes: int, machines: int, gigabits: float) -> str:
    """For a ring with no latency: from nothing hidden behind the backward pass to all that can be."""
    sending = 2 * (machines - 1) / machines * gradient_bytes * 8 / (gigabits * 1e9)
    return " to ".join(f"{seconds / (seconds + max(0, sending - share * seconds)):.0%}" for share in (0, BACKWARD))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="transformer", choices=training.MODELS)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mpirun", default="mpirun")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        training.with_popfit(args.name, Path(folder), [])
        _, optimizer, settings = training.MODELS[args.name]
        batch = len(np.load(f"{folder}/data.npz")["labels"]) // 3
        command = [
            cases.POPFIT,
            "train",
            "model.onnx",
            "--data=data.npz",
            "--out=trained.onnx",
            "--threads=1",
            "--json",
        ]
        command += [
            f"--batch={batch}",
            f"--steps={training.STEPS}",
            f"--optimizer={optimizer}",
            f"--lr={settings['lr']}",
        ]

        def run(ranks: int) -> dict:
            return json.loads(
                subprocess.check_output([*shlex.split(args.mpirun), "-n", str(ranks), *command], cwd=folder)
            )

        rounds = [(run(1), run(args.ranks)) for _ in range(args.rounds)]
    np.testing.assert_allclose(rounds[0][1]["losses"], rounds[0][0]["losses"], 5e-3)
    alone, shared = (statistics.median(own["median_seconds"] for own in side) for side in zip(*rounds))
    report = rounds[0][1]
    print(
        f"{alone * 1e3:.0f} ms alone, {shared * 1e3:.0f} ms on {args.ranks} ranks: {alone / shared:.2f} times as fast"
    )
    print(
        f"{report['gradient_bytes']:,} bytes of gradients; each rank sends {report['estimated_sent_bytes']:,} in a step"
    )
    for gigabits in (1, 25):
        each = (f"{efficiency(shared, report['gradient_bytes'], count, gigabits)} on {count}" for count in (8, 64))
        print(f"estimated efficiency at {gigabits} Gbit/s:", ", ".join(each))


if __name__ == "__main__":
    main()
