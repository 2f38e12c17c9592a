"""ONNX's own backend test runner on `popfit.backend`: backend.py [CASES].

It needs popfit's wheel in this environment. With the folder that conformance.py wrote, it exits 0 only if every test that
`popfit run` passes there passes here too.
"""

import os
import sys
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import check
import onnx.backend.test
import popfit.backend


def passed_in_python() -> tuple[set[str], dict[str, str]]:
    """The operator tests that pass, and why each other does not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = onnx.backend.test.BackendTest(popfit.backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    passed, failed = set(), {}
    for name in unittest.defaultTestLoader.getTestCaseNames(tests):
        if name.endswith("_cpu"):
            result = tests(name).run(unittest.TestResult())
            if faults := result.errors + result.failures + result.skipped:
                failed[name.removesuffix("_cpu")] = " ".join(faults[0][1].split())[-300:]
            else:
                passed.add(name.removesuffix("_cpu"))
    return passed, failed


def main(folders: list[str]) -> int:
    passed, failed = passed_in_python()
    print(f"{len(passed)} of {len(passed) + len(failed)} operator tests pass")
    others = [case for folder in folders for case in sorted(Path(folder).iterdir()) if case.name not in passed]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(lambda case: check.check(case, [])[0], others))
    lost = [case.name for case, verdict in zip(others, verdicts) if verdict == "passed"]
    for name in lost:
        print(f"{name} passes only on the command line: {failed.get(name, 'the runner has no such test')}")
    return int(bool(lost))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
