"""Export cases with `popfit export`, then check each file and run it in ONNX Runtime: exports.py DIR...

The binary is $POPFIT, else target/release/popfit. A case that popfit refuses is counted apart, and so is one whose
export ONNX Runtime gets wrong or cannot run if it does no better with the original. Exits 0 when none has failed.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cases
import numpy as np
import onnx
import onnxruntime as ort


def fault_in_runtime(model: Path, case: Path) -> str | None:
    """Why ONNX Runtime does not give the case's expected values from this file, if it does not."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        session = ort.InferenceSession(model, options)
        given = np.load(case / "inputs.npz")
        taken = {tensor.name for tensor in [*session.get_inputs(), *session.get_overridable_initializers()]}
        names = [output.name for output in session.get_outputs()]
        outputs = session.run(names, {name: given[name] for name in given if name in taken})
        return cases.difference(dict(zip(names, outputs)), np.load(case / "expected.npz"))
    except Exception as error:  # noqa: BLE001 (its errors have no common base)
        return " ".join(str(error).split())


def check(case: Path) -> tuple[str, str]:
    """The verdict (passed, refused, beyond the runtime or failed) and its detail."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.onnx")
        command = [cases.POPFIT, "export", case / "model.onnx", "--inputs", case / "inputs.npz", "--out", out]
        run = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if run.returncode != 0:
            return "refused" if run.returncode == 1 else "failed", run.stderr.strip()
        try:
            onnx.checker.check_model(out, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            return "failed", "checker: " + " ".join(str(error).split())
        fault = fault_in_runtime(out, case)
    if fault is None:
        return "passed", ""
    return "beyond the runtime" if fault_in_runtime(case / "model.onnx", case) else "failed", fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    count: Counter[str] = Counter()
    for case in cases.find(parser.parse_args().folders):
        verdict, detail = check(case)
        count[verdict] += 1
        if verdict != "passed":
            print(f"{verdict}: {case.name}: {detail[:200]}", flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in count.most_common()), f"of {count.total()}")
    return int(count["failed"] > 0 or not count)


if __name__ == "__main__":
    sys.exit(main())
