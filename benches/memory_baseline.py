"""The memory that ordinary planners need for a case: memory_baseline.py DIR... [--json].

Input shapes are those of inputs.npz. ONNX Runtime's basic optimisations fold the constants, and
the remaining nodes run in the order of the original file. Figures are bytes. They leave weights
and kernel scratch space out, and take in the graph's inputs (live from the start until last read)
and outputs (live until the end).

io            inputs plus outputs
sum           every tensor in a place of its own
greedy        offsets given largest tensor first, 64-byte aligned, like TensorFlow Lite
conventional  greedy, with reshapes as views and elementwise ops overwriting a dying input
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cases
import numpy as np
import onnx
import onnxruntime as ort

FIGURES = ("io", "sum", "greedy", "conventional")
ALIGNMENT = 64
VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
ELEMENTWISE = {
    "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BatchNormalization", "BitShift",
    "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Div",
    "Dropout", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid",
    "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod",
    "Mul", "Neg", "Not", "Or", "PRelu", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign",
    "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where",
    "Xor",
}  # fmt: skip


@dataclass
class Step:
    """A node, with only the tensors that are not constant."""

    op: str
    inputs: list[str]
    outputs: list[str]


@dataclass
class Graph:
    steps: list[Step]
    inputs: list[str]
    outputs: list[str]
    shapes: dict[str, tuple[int, ...]]
    sizes: dict[str, int]


@dataclass
class Buffer:
    """Memory that is in use from step `first` to step `last`, by each of `tensors` in turn."""

    size: int
    first: int
    last: int
    tensors: list[str]


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that a node or its subgraphs read."""
    names = list(node.input)
    for attribute in node.attribute:
        names += [name for inner in attribute.g.node for name in reads(inner)]
        names += [output.name for output in attribute.g.output]
    return names


def in_file_order(nodes: list[onnx.NodeProto], position: dict[str, int]) -> list[onnx.NodeProto]:
    """Undoes ONNX Runtime's reordering. A node that it made up runs just before its first reader."""
    producer = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    rank = [min(position.get(name, len(position)) for name in node.output) for node in nodes]
    for i in reversed(range(len(nodes))):
        for source in (producer[name] for name in reads(nodes[i]) if name in producer):
            rank[source] = min(rank[source], rank[i])
    return [nodes[i] for i in sorted(range(len(nodes)), key=rank.__getitem__)]


def load(case: Path) -> Graph:
    """Folds a case's constants, then runs it once to learn the size of every tensor left."""
    inputs = dict(np.load(case / "inputs.npz"))
    model = onnx.load(case / "model.onnx")
    position = {name: i for i, name in enumerate(n for node in model.graph.node for n in node.output if n)}
    for value in model.graph.input:
        if value.name in inputs:
            for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape):
                dim.dim_value = size

    def options(level: ort.GraphOptimizationLevel) -> ort.SessionOptions:
        result = ort.SessionOptions()
        result.graph_optimization_level = level
        result.log_severity_level = 4
        result.add_session_config_entry("session.disable_prepacking", "1")
        return result

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/folded.onnx"
        folding = options(ort.GraphOptimizationLevel.ORT_ENABLE_BASIC)
        folding.optimized_model_filepath = path
        folding.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        ort.InferenceSession(model.SerializeToString(), folding)
        model = onnx.load(path, load_external_data=False)

        variable, steps = set(inputs), []
        for node in in_file_order(list(model.graph.node), position):
            sources = [name for name in reads(node) if name in variable]
            if sources and node.op_type not in ("Shape", "Size"):
                steps.append(Step(node.op_type, sources, [name for name in node.output if name]))
                variable.update(steps[-1].outputs)

        outputs = [output.name for output in model.graph.output]
        inner = [name for step in steps for name in step.outputs if name not in outputs]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        Path(path).write_bytes(model.SerializeToString())
        session = ort.InferenceSession(path, options(ort.GraphOptimizationLevel.ORT_DISABLE_ALL))
        values = inputs | dict(zip(outputs + inner, session.run(outputs + inner, inputs)))
    shapes = {name: value.shape for name, value in values.items()}
    return Graph(steps, list(inputs), outputs, shapes, {name: value.nbytes for name, value in values.items()})


def buffers(graph: Graph, share: bool) -> list[Buffer]:
    """One buffer for each tensor or, with `share`, for each chain of views and overwrites."""
    last = {name: i for i, step in enumerate(graph.steps) for name in step.inputs}
    last |= dict.fromkeys(graph.outputs, len(graph.steps))
    home: dict[str, Buffer] = {}

    def reusable(step: Step, now: int, output: str) -> Buffer | None:
        fitting = [name for name in step.inputs if graph.sizes[name] == graph.sizes[output]]
        if step.op in VIEWS and step.inputs[0] in fitting:
            return home[step.inputs[0]]
        if step.op in ELEMENTWISE:
            for name in fitting:
                if home[name].last == now and np.prod(graph.shapes[name]) == np.prod(graph.shapes[output]):
                    return home[name]
        return None

    def place(name: str, now: int, buffer: Buffer | None) -> None:
        home[name] = buffer = buffer or Buffer(graph.sizes[name], now, now, [])
        buffer.last = max(buffer.last, last.get(name, now))
        buffer.tensors.append(name)

    for name in [*graph.inputs, *graph.outputs]:
        if not any(name in step.outputs for step in graph.steps) and name not in home:
            place(name, 0, None)
    for now, step in enumerate(graph.steps):
        for name in step.outputs:
            place(name, now, reusable(step, now, name) if share and name == step.outputs[0] else None)
    return [buffer for name, buffer in home.items() if buffer.tensors[0] == name]


def arena(needed: list[Buffer]) -> int:
    """Places the largest buffer first, each in the tightest gap that is free all through its life."""
    placed: list[tuple[int, int, Buffer]] = []
    for buffer in sorted(needed, key=lambda b: (-b.size, b.first)):
        size = -(-buffer.size // ALIGNMENT) * ALIGNMENT
        taken = sorted((start, end) for start, end, b in placed if b.first <= buffer.last and buffer.first <= b.last)
        top, gaps = 0, []
        for start, end in taken:
            if start - top >= size:
                gaps.append((start - top, top))
            top = max(top, end)
        offset = min(gaps)[1] if gaps else top
        placed.append((offset, offset + size, buffer))
    return max((end for _, end, _ in placed), default=0)


def peak(graph: Graph, needed: list[Buffer]) -> dict | None:
    """The first step at which the most bytes are live, and what they hold."""
    if not graph.steps:
        return None
    live = [[b for b in needed if b.first <= now <= b.last] for now in range(len(graph.steps))]
    totals = [sum(b.size for b in group) for group in live]
    now = totals.index(max(totals))
    future = {name for step in graph.steps[now + 1 :] for name in step.outputs}
    names = [[name for name in b.tensors if name not in future][-1] for b in live[now]]
    tensors = [{"name": name, "shape": list(graph.shapes[name]), "bytes": graph.sizes[name]} for name in names]
    step = graph.steps[now]
    return {"op": step.op, "output": step.outputs[0], "bytes": totals[now], "live": tensors}


def baseline(case: Path) -> dict:
    """The four figures, and under "peak" the fullest moment of the conventional plan."""
    graph = load(case)
    shared = buffers(graph, share=True)
    return {
        "io": sum(graph.sizes[name] for name in {*graph.inputs, *graph.outputs}),
        "sum": sum(graph.sizes.values()),
        "greedy": arena(buffers(graph, share=False)),
        "conventional": arena(shared),
        "peak": peak(graph, shared),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dirs", nargs="+", type=Path, metavar="dir")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    found = cases.find(args.dirs)
    if not found:
        parser.error("no cases found")
    if args.json:
        print(json.dumps({case.name: baseline(case) for case in found}, indent=1))
        return
    print(f"{'case':24}" + "".join(f"{figure:>15}" for figure in FIGURES) + "  peak at")
    for case in found:
        result = baseline(case)
        figures = "".join(f"{result[figure]:15,}" for figure in FIGURES)
        print(f"{case.name:24}{figures}  {result['peak']['op'] if result['peak'] else ''}", flush=True)


if __name__ == "__main__":
    main()
