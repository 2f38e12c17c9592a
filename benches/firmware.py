"""Emitted models on qemu's Cortex-M4: firmware.py MODEL... [--flags '...'].

Each is emitted, built as a static library and called from C, on seeded inputs and with its states carried along. Its outputs must have the bits
that `popfit run --target mcu` gives at every budget. It prints the stack, the code and the instructions of one run, beside the estimates of
`popfit plan`. These are counts under emulation, and not times.

It needs qemu-system-arm, arm-none-eabi-gcc and Rust's target thumbv7em-none-eabihf.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
POPFIT = os.environ.get("POPFIT", ROOT / "target/release/popfit")
BOARD = ROOT / "examples/firmware/c"
TARGET = "thumbv7em-none-eabihf"
RUNS = 3
INSTRUCTIONS_PER_TICK = 40
PORT = re.compile(r"// `.*`: `(\w+)\[(.*)\]`.*\n(?:#.*\n)+static inline .* \*(model_(input|output)_\w+)\(")
TYPES = {"i": "int", "u": "uint", "f": "float"}
MAIN = """
#include <model.h>
#include "board.h"

static model_arena arena;
@DATA@

static void dump(const void *start, unsigned len) {
  for (const uint8_t *byte = start; len--; byte++) {
    char text[] = {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15], 0};
    print(text);
  }
  print("\\n");
}

static void fill(void *to, const uint8_t *from, unsigned len) {
  for (volatile uint8_t *byte = to; len--;) *byte++ = *from++;
}

int main(void) {
  volatile uint32_t *ticks = (volatile uint32_t *)0xe000e010, *stack;
  __asm__("mov %0, sp" : "=r"(stack));
  ticks[1] = 0xffffff, ticks[2] = 0, ticks[0] = 5;
  // Only the states need a value.
  for (unsigned at = 0; at < sizeof arena; at++) ((volatile uint8_t *)&arena)[at] = 0xa5;
  model_reset(&arena);
  for (int run = 0; run < @RUNS@; run++) {
    @FILL@
    uint32_t words = 2048, before;
    for (int at = 1; at <= words; at++) stack[-at] = 0xdeadbeef;
    before = ticks[2];
    if (model_run(&arena)) return 1;
    uint32_t figures[] = {(before - ticks[2]) & 0xffffff, 0};
    while (words && stack[-(int)words] == 0xdeadbeef) words--;
    figures[1] = 4 * words;
    dump(figures, sizeof figures);
    @DUMP@
  }
  return 0;
}
"""


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, timeout=600)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-3000:]}")
    return done.stdout or done.stderr


def random_values(chance: np.random.Generator, dtype: str, shape: list[int]) -> np.ndarray:
    """Wide integers are taken for indices."""
    if dtype == "f32":
        return chance.normal(size=shape).astype(np.float32)
    own = np.dtype(bool if dtype == "bool" else TYPES[dtype[0]] + dtype[1:])
    low, high = (np.iinfo(own).min, np.iinfo(own).max) if dtype in ("i8", "u8", "i16") else (0, 1)
    return chance.integers(low, high, shape, endpoint=True).astype(own)


def on_host(model: Path, flags: list[str], inputs: dict[str, np.ndarray], count: int, work: Path) -> list[list[bytes]]:
    """The first so many outputs of each run."""
    np.savez(work / "in.npz", **{name: np.concatenate(runs) for name, runs in inputs.items()})
    chunks = [f"--chunk={name}=0:{runs.shape[1]}" for name, runs in inputs.items()]
    output_of(POPFIT, "run", model, "--target", "mcu", "--inputs", work / "in.npz", "--out", work / "out.npz", *chunks, *flags)
    stacks = list(np.load(work / "out.npz").values())[:count]
    return [[stack[run].tobytes() for stack in stacks] for run in range(RUNS)]


def on_board(crate: Path, inputs: dict[str, np.ndarray], outputs: list[str], work: Path) -> tuple[list[list[bytes]], int]:
    """For each run, its two figures and its outputs. And the flash that the model's crate takes."""
    cargo = ["cargo", "rustc", "--release", "--features", "c", "--crate-type", "staticlib", "--target", TARGET]
    output_of(*cargo, "--manifest-path", crate / "Cargo.toml", "--target-dir", work / "target")
    size = {port: f"{port.upper()}_LEN * sizeof *{port}(&arena)" for port in [*inputs, *outputs]}
    parts = {
        "DATA": (f"static const uint8_t {port}_data[] = {{{','.join(map(str, runs.tobytes()))}}};" for port, runs in inputs.items()),
        "FILL": (f"fill({port}(&arena), {port}_data + run * {size[port]}, {size[port]});" for port in inputs),
        "DUMP": (f"dump({port}(&arena), {size[port]});" for port in outputs),
        "RUNS": [str(RUNS)],
    }
    (work / "main.c").write_text(re.sub(r"@(\w+)@", lambda key: "\n".join(parts[key[1]]), MAIN))
    link = ["arm-none-eabi-gcc", "-O1", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-ffreestanding", "-nostdlib", "-Wl,--gc-sections"]
    link += [f"-T{BOARD}/board.ld", f"-I{BOARD}", f"-I{crate}/include"]
    library = work / "target" / TARGET / "release/libmodel.a"
    output_of(*link, work / "main.c", BOARD / "board.c", library, "-o", work / "firmware.elf")
    output_of(*link, "-Wl,--entry=model_run,--undefined=model_reset", library, "-o", work / "alone.elf")
    if "panic" in output_of("arm-none-eabi-nm", work / "alone.elf") and "libm" not in (crate / "Cargo.toml").read_text():
        sys.exit("the library has a way to panic")
    qemu = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none", "-semihosting", "-icount", "shift=0"]
    printed = output_of(*qemu, "-kernel", work / "firmware.elf").splitlines()
    lines, each = [bytes.fromhex(line) for line in printed if not line.startswith("qemu")], 1 + len(outputs)
    flash = int(output_of("arm-none-eabi-size", work / "alone.elf").splitlines()[1].split()[0])
    return [lines[run * each :][:each] for run in range(RUNS)], flash


def measure(model: Path, flags: list[str], work: Path) -> dict[str, Any]:
    plan = json.loads(output_of(POPFIT, "emit", model, "--out", work / "model", "--json", *flags))
    ports, chance = PORT.findall((work / "model/include/model.h").read_text()), np.random.default_rng(0)
    inputs = {
        port: random_values(chance, dtype, [RUNS, *map(int, lens.split(","))]) for dtype, lens, port, kind in ports if kind == "input"
    }
    outputs = [port for _, _, port, kind in ports if kind == "output"]
    runs, flash = on_board(work / "model", inputs, outputs, work)
    named = dict(zip((port["name"] for port in plan["inputs"] if not port["is_state"]), inputs.values()))
    for budget in [[]] if "--budget" in " ".join(flags) else [[], ["--budget", "min"], ["--budget", "whole"]]:
        if on_host(model, [*flags, *budget], named, len(outputs), work) != [run[1:] for run in runs]:
            sys.exit(f"{model}: the board's bits differ from the host's {' '.join(budget)}")
    ticks, stack = np.max([np.frombuffer(run[0], "<u4") for run in runs], 0).tolist()
    return plan | {"instructions": ticks * INSTRUCTIONS_PER_TICK, "stack_bytes": stack, "code_bytes": flash - plan["weight_bytes"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--flags", default="", help="passed on to popfit; write --flags='--x y'")
    parser.add_argument("--macs", type=int, nargs="+", default=[], help="each model's multiply-accumulates")
    args = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as work:
        for number, model in enumerate(args.models):
            found = measure(model, shlex.split(args.flags), Path(work))
            figures = [f"{key} {found[key]:,} ({found[f'estimated_{key}']:,})" for key in ("stack_bytes", "code_bytes", "instructions")]
            if number < len(args.macs):
                ratios.append(found["instructions"] / args.macs[number])
                figures.append(f"{ratios[-1]:.2f} for each multiply-accumulate")
            print(f"{model.parent.name}/{model.name}: same bits; arena {found['arena_bytes']:,},", ", ".join(figures), flush=True)
            if found["stack_bytes"] > found["estimated_stack_bytes"]:
                sys.exit("the stack is larger than its estimate")
    if ratios:
        print(f"{statistics.geometric_mean(ratios):.2f} instructions for each multiply-accumulate")


if __name__ == "__main__":
    main()
