"""The cost of a call on a tiny model and of an import, beside ONNX Runtime's: calls.py.

It needs popfit's wheel in this environment. Each figure is the least of several rounds, which alternate between the two.
"""

import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx.parser
import onnxruntime
import popfit.onnxruntime

ROUNDS = 9
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


def least(measures: list[Callable[[], float]]) -> list[float]:
    return [min(times) for times in zip(*([measure() for measure in measures] for _ in range(ROUNDS)))]


def import_seconds(module: str) -> float:
    source = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", source], capture_output=True, check=True).stdout)


def call_seconds(model: str | bytes, inputs: dict[str, np.ndarray]) -> list[float]:
    sessions = [runtime.InferenceSession(model) for runtime in (popfit.onnxruntime, onnxruntime)]
    timers = [partial(timeit.timeit, partial(session.run, None, inputs), number=5000) for session in sessions]
    return [seconds / 5000 for seconds in least([*timers])]


def main() -> None:
    add = onnx.parser.parse_model(HEADER + "g (float[4] a, float[4] b) => (float[4] y) { y = Add(a, b) }")
    four, digit = np.ones(4, np.float32), np.ones((1, 8, 8), np.float32)
    figures = {
        "a call of Add": call_seconds(add.SerializeToString(), {"a": four, "b": four}),
        "a call of the digit classifier": call_seconds("examples/digits/model.onnx", {"pixels": digit}),
    }
    for module in ("popfit", "popfit.onnxruntime"):
        figures[f"import {module}"] = least([partial(import_seconds, name) for name in (module, "onnxruntime")])
    for name, (ours, theirs) in figures.items():
        print(f"{name:32} us {ours * 1e6:9.1f} / {theirs * 1e6:9.1f} = {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
