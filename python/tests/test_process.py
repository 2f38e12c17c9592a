"""Threads, forks, signals and the command."""

import multiprocessing
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import popfit
import pytest

PRODUCT = "g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


def python(source, *arguments, **keywords):
    return subprocess.run(
        [sys.executable, "-c", source, *arguments], capture_output=True, text=True, check=True, **keywords
    ).stdout


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="it needs fork and /proc")
class TestOnLinux:
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_session_works_in_a_child_that_is_forked_during_a_run(self, parse):
        session, stop = popfit.Session(parse(PRODUCT), threads=2), threading.Event()

        def run(size):
            assert (session.run({"x": np.ones((size, size))})["y"] == size).all()

        def keep_busy():
            while not stop.is_set():
                run(256)

        busy = threading.Thread(target=keep_busy)
        busy.start()
        try:
            for size in (256, 300, 256, 64):
                child = multiprocessing.get_context("fork").Process(target=run, args=[size], daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            stop.set()
            busy.join()

    def test_sessions_share_their_threads(self, parse):
        count, sessions = [], [popfit.Session(parse(PRODUCT), threads=2) for _ in range(10)]
        for session in sessions:
            session.run({"x": np.ones((256, 256))})
            count.append(len(list(Path("/proc/self/task").iterdir())))
        # The thread that compiled may not have ended yet.
        assert count[-1] <= count[0] + 1

    def test_ctrl_c_interrupts_compiling(self, parse, tmp_path):
        steps = " ".join(f"a{at} = MatMul(x{at}, x{at}) x{at + 1} = Tanh(a{at})" for at in range(3000))
        (tmp_path / "long.onnx").write_bytes(parse(f"g (float[64, 64] x0) => (float[64, 64] x3000) {{ {steps} }}"))
        source = """
import os, signal, sys, threading, popfit
model = popfit.Model(sys.argv[1])
threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    model.compile(budget="min")
except KeyboardInterrupt:
    print("compiling:", len(os.listdir("/proc/self/task")) > 1 + threading.active_count() - 1)
"""
        restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
        output = python(source, tmp_path / "long.onnx", preexec_fn=restore, env={"OPENBLAS_NUM_THREADS": "1"})
        assert output == "compiling: True\n"


def test_other_threads_go_on_during_a_run(parse):
    instance, x = (
        popfit.Model(parse(PRODUCT)).compile(dims={"n": 1024}, threads=1).instance(),
        np.ones((1024, 1024), np.float32),
    )
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            try:
                instance.run({"x": x})
            except popfit.PopfitError:
                pass

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        # It is seen to be in use only if the run has let go of the interpreter.
        with pytest.raises(popfit.PopfitError, match="in use"):
            for _ in range(50_000_000):
                instance.reseed(0)
    finally:
        stop.set()
        busy.join()


def test_the_command_is_installed(digits):
    command = [Path(sys.executable).with_name("popfit"), "run", digits]
    done = subprocess.run(
        [*command, "--inputs", digits.with_name("samples.npz")], capture_output=True, text=True, check=True
    )
    assert "digit: i64[10] = 0 1 2 3 4 5 6 7 8 9" in done.stdout
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1 and "--dim" in refused.stderr


def test_importing_leaves_numpy_out():
    assert python("import sys, popfit; print('numpy' in sys.modules)") == "False\n"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_examples_run(page, digits, tmp_path):
    root = digits.parents[2]
    (tmp_path / "examples").symlink_to(root / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
    assert python("\n".join(block for block in blocks if not block.startswith("# Needs")), cwd=tmp_path)
