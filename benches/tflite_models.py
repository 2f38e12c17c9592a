"""Write small TensorFlow Lite models, with seeded weights, that have every operator which popfit reads: tflite_models.py DIR.

Each kind comes in `int8` and in `float32`. Every operator's result is an output, so that no fault hides behind another.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Shape = Sequence[int]
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
TYPES = {"float32": 0, "int32": 2, "int64": 4, "bool": 6, "int16": 7, "int8": 9, "resource": 13}


class Writer:
    """A tensor is its number in the current subgraph."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.is_quantised, self.chance = dtype, dtype == "int8", np.random.default_rng(0)
        self.model = schema.ModelT()
        self.model.version, self.model.operatorCodes, self.model.subgraphs, self.model.buffers = 3, [], [], [schema.BufferT()]
        self.graph = self.subgraph()

    def subgraph(self) -> Any:
        graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
        self.model.subgraphs.append(graph)
        return graph

    def tensor(self, shape: Shape, dtype: str = "", scale: Any = None, zero: int | None = None, axis: int = 0, like: int | None = None) -> int:
        tensor, dtype = schema.TensorT(), dtype or self.dtype
        tensor.name, tensor.shape, tensor.type = f"t{len(self.graph.tensors)}", list(shape), TYPES[dtype]
        if like is not None:
            tensor.quantization = self.graph.tensors[like].quantization
        elif dtype == "int8" or (scale is not None and dtype != "float32"):
            own = tensor.quantization = schema.QuantizationParametersT()
            own.scale = np.float32(np.atleast_1d(self.chance.uniform(0.02, 0.04) if scale is None else scale))
            own.zeroPoint, own.quantizedDimension = [self.chance.integers(-30, 30) if zero is None else zero] * len(own.scale), axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def scale(self, tensor: int) -> Any:
        return self.graph.tensors[tensor].quantization.scale if self.is_quantised else 1

    def constant(self, values: Any, dtype: str = "int32", **quantisation: Any) -> int:
        array, buffer = np.asarray(values).astype(dtype), schema.BufferT()
        buffer.data, number = list(array.tobytes()), self.tensor(array.shape, dtype, **quantisation)
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return number

    def weights(self, shape: Shape, axis: int | None = None, dtype: str = "", terms: int = 0) -> int:
        """`axis` is that of the channels, if each has its own scale."""
        steps, spread = self.chance.integers(-127, 128, shape), (terms or np.prod(shape) / shape[axis or 0]) ** -0.5 / 80
        scale = spread * self.chance.uniform(0.7, 1.3, 1 if axis is None else shape[axis])
        return self.constant(steps if self.is_quantised else steps * spread, dtype or self.dtype, scale=scale, zero=0, axis=axis or 0)

    def biases(self, count: int, x: int, weights: int) -> int:
        values, scale = self.chance.normal(0, 0.3, count), self.scale(x) * self.scale(weights)
        return self.constant(values / scale, "int32" if self.is_quantised else "float32", scale=scale, zero=0)

    def input(self, *shape: int, dtype: str = "") -> int:
        self.graph.inputs.append(self.tensor(shape, dtype))
        return self.graph.inputs[-1]

    def variable(self, shape: Shape, **keywords: Any) -> int:
        number = self.tensor(shape, **keywords)
        self.graph.tensors[number].isVariable = True
        return number

    def operator(self, name: str, inputs: list[int], outputs: list[int], options: str = "", **fields: Any) -> None:
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode, operator.opcodeIndex = min(code.builtinCode, 127), len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def op(self, name: str, inputs: list[int], result: int | Shape, options: str = "", **fields: Any) -> int:
        """Its result, which is a tensor or only a shape, is an output too."""
        result = result if isinstance(result, int) else self.tensor(result)
        self.operator(name, inputs, [result], options, **fields)
        self.graph.outputs.append(result)
        return result

    def moved(self, name: str, inputs: list[int], shape: Shape, options: str = "", **fields: Any) -> int:
        """The same, for a result that is quantised as the first input is."""
        return self.op(name, inputs, self.tensor(shape, like=inputs[0]), options, **fields)

    def conv(self, x: int, filters: Shape, shape: Shape, stride: int = 1, **fields: Any) -> int:
        is_depthwise = "depthMultiplier" in fields
        weights = self.weights(filters, 3 if is_depthwise else 0)
        name, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if is_depthwise else ("CONV_2D", "Conv2D")
        return self.op(name, [x, weights, self.biases(shape[3], x, weights)], shape, options, strideW=stride, strideH=stride, **fields)

    def dense(self, x: int, depth: int, shape: Shape, **fields: Any) -> int:
        weights = self.weights([shape[-1], depth])
        return self.op("FULLY_CONNECTED", [x, weights, self.biases(shape[-1], x, weights)], shape, "FullyConnected", **fields)

    def save(self, path: Path) -> None:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())


def convolutions(w: Writer) -> None:
    x = w.input(1, 7, 6, 3)
    first = w.conv(x, [8, 3, 3, 3], [1, 4, 3, 8], 2, fusedActivationFunction=RELU6)
    second = w.conv(first, [1, 3, 3, 8], [1, 4, 3, 8], depthMultiplier=1, fusedActivationFunction=RELU)
    w.conv(second, [5, 1, 1, 8], [1, 4, 3, 5])
    w.conv(x, [3, 2, 2, 3], [1, 4, 4, 3], padding=VALID, dilationHFactor=3, dilationWFactor=2)
    w.conv(x, [1, 2, 3, 6], [1, 4, 3, 6], 2, depthMultiplier=2)
    for size, stride, padding, lens in [(3, 2, SAME, [8, 6]), (4, 2, VALID, [10, 8]), (2, 3, VALID, [12, 9])]:
        weights, shape = w.weights([2, size, size, 8], 0), [1, *lens, 2]
        inputs = [w.constant(shape), weights, first, w.biases(2, first, weights)]
        w.op("TRANSPOSE_CONV", inputs, shape, "TransposeConv", padding=padding, strideW=stride, strideH=stride)


def products(w: Writer) -> None:
    x, y = w.input(2, 3, 6), w.input(2, 4, 6)
    w.dense(w.dense(x, 6, [2, 3, 8], keepNumDims=True, fusedActivationFunction=RELU), 48, [1, 5])
    w.op("BATCH_MATMUL", [x, y], w.tensor([2, 3, 4], scale=0.3), "BatchMatMul", adjY=True)
    w.op("BATCH_MATMUL", [x, w.weights([3, 5])], [2, 6, 5], "BatchMatMul", adjX=True)


def pools(w: Writer) -> None:
    x = w.input(2, 5, 6, 4)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for size, stride, padding, lens in [((3, 3), 2, SAME, [3, 3]), ((2, 2), 2, VALID, [2, 3]), ((5, 6), 1, VALID, [1, 1])]:
            window = {"filterHeight": size[0], "filterWidth": size[1], "strideH": stride, "strideW": stride, "padding": padding}
            w.moved(name, [x], [2, *lens, 4], "Pool2D", **window, fusedActivationFunction=RELU * (padding == SAME))


def arithmetic(w: Writer) -> None:
    x, y = w.input(3, 4, 5), w.input(3, 1, 5)
    for name in ("ADD", "SUB", "MUL"):
        w.op(name, [x, y], w.tensor([3, 4, 5], scale=0.06), name.title(), fusedActivationFunction=RELU * (name == "ADD"))
    w.op("ADD", [x, w.weights([5], terms=1)], [3, 4, 5], "Add")
    w.op("SQUARED_DIFFERENCE", [x, y], w.tensor([3, 4, 5], scale=0.2), "SquaredDifference")
    for name in ("MAXIMUM", "MINIMUM"):
        w.moved(name, [x, w.constant(w.chance.integers(-3, 3, 5), w.dtype, like=x)], [3, 4, 5])
    w.op("PRELU", [x, w.weights([1, 1, 5], terms=4)], [3, 4, 5])
    w.op("LEAKY_RELU", [x], [3, 4, 5], "LeakyRelu", alpha=0.2)
    for name in ("RELU", "HARD_SWISH", "ELU"):
        w.op(name, [x], [3, 4, 5])
    w.moved("RELU6", [x], [3, 4, 5])
    w.op("LOGISTIC", [x], w.tensor([3, 4, 5], scale=1 / 256, zero=-128))
    w.op("TANH", [x], w.tensor([3, 4, 5], scale=1 / 128, zero=0))
    if not w.is_quantised:
        for name in ("ABS", "CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE"):
            w.op(name, [x], [3, 4, 5])
        positive = w.op("EXP", [w.op("TANH", [y], [3, 1, 5])], [3, 1, 5])
        for name in ("LOG", "SQRT", "RSQRT"):
            w.op(name, [positive], [3, 1, 5])
        w.op("DIV", [x, positive], [3, 4, 5], "Div")
        w.op("SELECT_V2", [w.op("GREATER", [x, y], w.tensor([3, 4, 5], "bool")), x, y], [3, 4, 5])


def quantisers(w: Writer) -> None:
    steps = w.op("QUANTIZE", [w.input(4, 9, dtype="float32")], w.tensor([4, 9], "int8"))
    for result in (w.tensor([4, 9], "int8"), w.tensor([4, 9], "int16", 0.001, 0)):
        w.op("DEQUANTIZE", [w.op("QUANTIZE", [steps], result)], w.tensor([4, 9], "float32"))


def reductions(w: Writer) -> None:
    x = w.input(1, 9, 5, 6)
    w.op("SOFTMAX", [x], w.tensor([1, 9, 5, 6], scale=1 / 256, zero=-128), "Softmax", beta=1.5)
    w.op("LOG_SOFTMAX", [x], w.tensor([1, 9, 5, 6], scale=1 / 16, zero=127))
    w.op("L2_NORMALIZATION", [x], w.tensor([1, 9, 5, 6], scale=1 / 128, zero=0), "L2Norm")
    w.op("MEAN", [x, w.constant([1, 2])], w.tensor([1, 6], scale=0.01), "Reducer")
    w.op("MEAN", [x, w.constant([-1])], [1, 9, 5, 1], "Reducer", keepDims=True)
    w.op("SUM", [x, w.constant([1])], w.tensor([1, 5, 6], scale=0.2), "Reducer")
    for name in ("MAX", "MIN"):
        w.moved(f"REDUCE_{name}", [x, w.constant([1, 3])], [1, 5], "Reducer")
        w.op(f"ARG_{name}", [x, w.constant([2])], w.tensor([1, 9, 6], "int32"), f"Arg{name.title()}", outputType=TYPES["int32"])


def moves(w: Writer) -> None:
    x, indices, ints = w.input(2, 4, 6, 4), w.input(2, 2, dtype="int32"), w.constant
    turned = w.moved("TRANSPOSE", [x, ints([2, 0, 3, 1])], [6, 2, 4, 4])
    w.moved("RESHAPE", [turned, ints([3, -1])], [3, 64], "Reshape", newShape=[3, -1])
    part = w.moved("SLICE", [x, ints([1, 1, 0, 2]), ints([1, 2, -1, 2])], [1, 2, 6, 2])
    w.moved("EXPAND_DIMS", [w.moved("SQUEEZE", [part], [2, 6, 2], "Squeeze", squeezeDims=[0]), ints([1])], [2, 1, 6, 2])
    bounds = [ints([1, 0, -1, 0]), ints([2, 3, 0, 0]), ints([1, 2, -2, 1])]
    w.moved("STRIDED_SLICE", [x, *bounds], [2, 3, 4], "StridedSlice", shrinkAxisMask=1, endMask=8)
    w.moved("PAD", [part, ints([[0, 0], [2, 1], [0, 1], [1, 0]])], [1, 5, 7, 3])
    w.moved("PADV2", [part, ints([[0, 0], [0, 1], [1, 1], [0, 0]]), ints([3], w.dtype, like=x)], [1, 3, 8, 2])
    w.moved("CONCATENATION", [part, part], [1, 2, 12, 2], "Concatenation", axis=-2)
    w.moved("PACK", [part, part], [1, 2, 2, 6, 2], "Pack", valuesCount=2, axis=2)
    w.moved("GATHER", [x, indices], [2, 4, 2, 2, 4], "Gather", axis=2)
    w.moved("GATHER", [x, indices], [2, 2, 6, 4], "Gather", axis=1, batchDims=1)
    w.moved("SPACE_TO_DEPTH", [x], [2, 2, 3, 16], "SpaceToDepth", blockSize=2)
    w.moved("DEPTH_TO_SPACE", [x], [2, 8, 12, 1], "DepthToSpace", blockSize=2)
    for name, inputs, shapes, fields in [
        ("Split", [ints(2), x], [[2, 4, 3, 4]] * 2, {"numSplits": 2}),
        ("Split_V", [x, ints([1, 3]), ints(3)], [[2, 4, 6, 1], [2, 4, 6, 3]], {"numSplits": 2}),
        ("Unpack", [x], [[4, 6, 4]] * 2, {"num": 2, "axis": 0}),
    ]:
        parts = [w.tensor(shape, like=x) for shape in shapes]
        w.operator(name.upper(), inputs, parts, name.replace("_", ""), **fields)
        w.graph.outputs += parts


def resizes(w: Writer) -> None:
    x = w.input(1, 4, 5, 2)
    for name in ("Bilinear", "Nearest_Neighbor"):
        for lens, fields in [([8, 10], {"halfPixelCenters": True}), ([7, 3], {"alignCorners": True}), ([3, 11], {})]:
            w.moved(f"RESIZE_{name.upper()}", [x, w.constant(lens)], [1, *lens, 2], f"Resize{name.replace('_', '')}", **fields)


def lstm(w: Writer) -> None:
    for is_time_major, steps, batch in [(False, 5, 1), (True, 2, 2)]:
        lens = [steps, batch] if is_time_major else [batch, steps]
        x, hidden = w.input(*lens, 6), w.variable([batch, 4], scale=1 / 128, zero=3)
        cell = w.variable([batch, 4], dtype="int16" if w.is_quantised else "", scale=2**-11, zero=0)
        weights = [w.weights([4, depth]) for depth in [6] * 4 + [4] * 4]
        inputs = [x, *weights, -1, -1, -1, *(w.biases(4, x, own) for own in weights[:4]), -1, -1, hidden, cell, -1, -1, -1, -1]
        fields = {"fusedActivationFunction": TANH, "cellClip": 1.5, "timeMajor": is_time_major}
        w.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, w.tensor([*lens, 4], like=hidden), "UnidirectionalSequenceLSTM", **fields)


def svdf(w: Writer) -> None:
    x = w.input(2, 7)
    for dtype, scale, zero in [("int16", 0.0005, 0), ("int8", 0.1, 5)]:  # tflite-micro wraps a state that saturates.
        dtype = dtype if w.is_quantised else ""
        state, over_time = w.variable([2, 6 * 4], dtype=dtype, scale=scale, zero=zero), w.weights([6, 4], dtype=dtype)
        inputs = [x, w.weights([6, 7]), over_time, w.biases(3, state, over_time), state]
        w.op("SVDF", inputs, w.tensor([2, 3], zero=-128), "SVDF", rank=2, fusedActivationFunction=RELU)


def streaming(w: Writer) -> None:
    """A convolution over the newest frame and those that a variable remembers, as streaming keyword spotters have."""

    def handle() -> int:
        number = w.tensor([], "resource")
        w.operator("VAR_HANDLE", [], [number], "VarHandle", container="", sharedName="frames")
        return number

    w.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    x, frames = w.input(1, 1, 1, 8), handle()
    past = w.tensor([1, 3, 1, 8], like=x)
    w.operator("READ_VARIABLE", [frames], [past])
    window = w.moved("CONCATENATION", [past, x], [1, 4, 1, 8], "Concatenation", axis=1)
    w.operator("ASSIGN_VARIABLE", [frames, w.moved("SLICE", [window, w.constant([0, 1, 0, 0]), w.constant([1, 3, 1, 8])], [1, 3, 1, 8])], [])
    w.conv(window, [4, 4, 1, 8], [1, 1, 1, 4], padding=VALID)
    w.graph = w.subgraph()
    w.operator("ASSIGN_VARIABLE", [handle(), w.constant(np.arange(24).reshape(1, 3, 1, 8) % 3, w.dtype)], [])


KINDS: list[Callable[[Writer], None]] = [convolutions, products, pools, arithmetic, quantisers, reductions, moves, resizes, lstm, svdf, streaming]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for kind in KINDS:
        for dtype in ("int8",) if kind is quantisers else ("int8", "float32"):
            writer = Writer(dtype)
            kind(writer)
            writer.save(folder / f"{kind.__name__}-{dtype}.tflite")
