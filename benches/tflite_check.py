"""TensorFlow Lite files through `popfit run`, beside PyPI's tflite-micro: tflite_check.py FILE... [--flags '...'].

Each runs on seeded inputs, with its states carried along. Quantised outputs must be within one step, and floats within 1e-4. A model that
tflite-micro refuses is held against LiteRT's reference kernels instead. `--record` writes the inputs and the peer's outputs beside each file.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime

POPFIT = os.environ.get("POPFIT", Path(__file__).resolve().parents[1] / "target/release/popfit")
Stacks = dict[str, np.ndarray]


def random_inputs(model: Interpreter, runs: int) -> Stacks:
    """Every other run is smoothed, as signals and pictures are. Wide integers are taken for indices."""
    chance, inputs = np.random.default_rng(0), {}
    for given in model.get_input_details():
        noise, dtype = chance.normal(size=(runs, *given["shape"])), np.dtype(given["dtype"])
        smooth = noise.reshape(runs, -1)[::2]
        smooth[:] = np.sin(smooth.cumsum(1) / 5) + smooth / 5
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            noise = noise % 3 if dtype.itemsize > 2 else (noise / 4 * limits.max * (1 + (limits.min < 0)) + limits.max // 2 * (limits.min == 0))
            noise = noise.clip(limits.min, limits.max)
        inputs[given["name"]] = noise.astype(dtype)
    return inputs


def by_micro(path: Path, inputs: Stacks, count: int) -> list[np.ndarray]:
    model, runs = runtime.Interpreter.from_file(str(path), arena_size=1 << 24), []
    for values in zip(*inputs.values()):
        for number, value in enumerate(values):
            model.set_input(value, number)
        model.invoke()
        runs.append([model.get_output(number).copy() for number in range(count)])
    return [np.stack(stack) for stack in zip(*runs)]


def by_litert(model: Interpreter, inputs: Stacks) -> list[np.ndarray]:
    model.allocate_tensors()
    runs = []
    for values in zip(*inputs.values()):
        for given, value in zip(model.get_input_details(), values):
            model.set_tensor(given["index"], value)
        model.invoke()
        runs.append([model.get_tensor(output["index"]) for output in model.get_output_details()])
    return [np.stack(stack) for stack in zip(*runs)]


def by_popfit(path: Path, inputs: Stacks, flags: list[str]) -> list[np.ndarray] | str:
    with tempfile.TemporaryDirectory() as work:
        np.savez(Path(work, "in.npz"), **{name: np.concatenate(stack) for name, stack in inputs.items()})
        chunks = [f"--chunk={name}=0:{stack.shape[1]}" for name, stack in inputs.items()]
        command = [POPFIT, "run", path, "--inputs", Path(work, "in.npz"), "--out", Path(work, "out.npz"), *chunks, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.stderr.strip() if done.returncode else list(np.load(Path(work, "out.npz")).values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--flags", default="", help="passed on to popfit; write --flags='--x y'")
    parser.add_argument("--record", action="store_true")
    args = parser.parse_args()
    failures = 0
    for path in args.files:
        model = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        inputs = random_inputs(model, args.runs)
        try:
            peer, expected = "tflite-micro", by_micro(path, inputs, len(model.get_output_details()))
        except RuntimeError:
            peer, expected = "LiteRT", by_litert(model, inputs)
        if args.record:
            np.savez_compressed(path.with_suffix(".npz"), **inputs, **{f"expected{at}": it for at, it in enumerate(expected)})
        found = by_popfit(path, inputs, shlex.split(args.flags))
        if isinstance(found, str):
            failures += 1
            print(f"{path}: {found}")
            continue
        gaps = [np.abs(ours.astype(float) - theirs.reshape(ours.shape)) for ours, theirs in zip(found, expected)]
        is_near = all(gap.max() <= (1e-4 if theirs.dtype.kind == "f" else 1) for gap, theirs in zip(gaps, expected))
        failures += not is_near
        share = sum(np.count_nonzero(gap) for gap in gaps) / sum(gap.size for gap in gaps)
        print(f"{path}: {'within' if is_near else 'WRONG by'} {max(gap.max() for gap in gaps):.2g} of {peer}; {share:.2%} differ")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
