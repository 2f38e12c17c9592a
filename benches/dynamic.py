"""Cases for PopART's run-time slicing ops (domain ai.graphcore, version 1): dynamic.py DIR.

    DynamicSlice(x, index)         x[region]
    DynamicUpdate(x, index, part)  a copy of x with x[region] = part
    DynamicAdd(x, index, part)     a copy of x with x[region] += part
    DynamicZero(x, index)          a copy of x with x[region] = 0

`index` is uint32, one offset in elements for each of `axes`; along axes[i] the region is
index[i] : index[i] + sizes[i]. `noOverlap` is a promise that matters only to gradients.
Every region here lies inside its tensor. Expected values are numpy's.
"""

import sys
from pathlib import Path

import cases
import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

DOMAIN = "ai.graphcore"
PLAIN = {"Neg": np.negative, "Tanh": np.tanh, "Add": np.add, "Sub": np.subtract, "MatMul": np.matmul}


class Graph:
    """A graph under construction, with the value of every tensor in it."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[str] = []
        self.values: dict[str, np.ndarray] = {}

    def named(self, value: np.ndarray) -> str:
        name = f"t{len(self.values)}"
        self.values[name] = value
        return name

    def random(self, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
        return (self.rng.standard_normal(shape) * (1000 if dtype is np.int32 else 1)).astype(dtype)

    def input(self, *shape: int, dtype: type = np.float32) -> str:
        self.inputs.append(self.named(self.random(shape, dtype)))
        return self.inputs[-1]

    def index(self, *offsets: int) -> str:
        self.inputs.append(self.named(np.array(offsets, np.uint32)))
        return self.inputs[-1]

    def weights(self, *shape: int) -> str:
        name = self.named(self.random(shape))
        self.constants.append(numpy_helper.from_array(self.values[name], name))
        return name

    def computed(self, *shape: int) -> str:
        """A tensor that is neither an input nor a constant, and so is free to be overwritten."""
        return self.op("Neg", self.input(*shape))

    def node(self, kind: str, inputs: list[str], value: np.ndarray, **attributes: object) -> str:
        name = self.named(np.ascontiguousarray(value))
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def op(self, kind: str, *inputs: str) -> str:
        return self.node(kind, list(inputs), PLAIN[kind](*(self.values[name] for name in inputs)))

    def transpose(self, x: str, *perm: int) -> str:
        return self.node("Transpose", [x], self.values[x].transpose(perm), perm=perm)

    def region(self, x: str, index: str, axes: list[int], sizes: list[int]) -> tuple[slice, ...]:
        region = [slice(None)] * self.values[x].ndim
        for axis, offset, size in zip(axes, self.values[index].tolist(), sizes, strict=True):
            assert offset + size <= self.values[x].shape[axis]
            region[axis] = slice(offset, offset + size)
        return tuple(region)

    def slice(self, x: str, index: str, axes: list[int], sizes: list[int], no_overlap: int = 0) -> str:
        value = self.values[x][self.region(x, index, axes, sizes)]
        return self.node("DynamicSlice", [x, index], value, domain=DOMAIN, axes=axes, sizes=sizes, noOverlap=no_overlap)

    def update(self, x: str, index: str, part: str, axes: list[int], no_overlap: int = 0) -> str:
        value, sizes = self.values[x].copy(), [self.values[part].shape[axis] for axis in axes]
        value[self.region(x, index, axes, sizes)] = self.values[part]
        attributes = {"axes": axes, "sizes": sizes, "noOverlap": no_overlap}
        return self.node("DynamicUpdate", [x, index, part], value, domain=DOMAIN, **attributes)

    def add(self, x: str, index: str, part: str, axes: list[int]) -> str:
        value, sizes = self.values[x].copy(), [self.values[part].shape[axis] for axis in axes]
        value[self.region(x, index, axes, sizes)] += self.values[part]
        return self.node("DynamicAdd", [x, index, part], value, domain=DOMAIN, axes=axes, sizes=sizes)

    def zero(self, x: str, index: str, axes: list[int], sizes: list[int]) -> str:
        value = self.values[x].copy()
        value[self.region(x, index, axes, sizes)] = 0
        return self.node("DynamicZero", [x, index], value, domain=DOMAIN, axes=axes, sizes=sizes)

    def write(self, folder: Path, outputs: list[str]) -> None:
        inputs, expected = ({name: self.values[name] for name in names} for names in (self.inputs, outputs))
        signature = (
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
                for n, v in side.items()
            ]
            for side in (inputs, expected)
        )
        graph = helper.make_graph(self.nodes, folder.name, *signature, self.constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
        cases.write(folder, helper.make_model(graph, opset_imports=opsets, ir_version=9), inputs, expected)


def slices_of_one_axis(g: Graph) -> list[str]:
    """At the start, at an offset that is no multiple of the size, and flush with the end."""
    x = g.input(2, 11, 3)
    return [g.slice(x, g.index(offset), [1], [3], no_overlap=1) for offset in (0, 4, 8)]


def slice_of_several_axes(g: Graph) -> list[str]:
    """Offsets and sizes follow the order of `axes`, which need not ascend."""
    x = g.computed(5, 2, 6, 7)
    return [g.slice(x, g.index(3, 1, 2), [0, 2, 3], [2, 4, 3]), g.slice(x, g.index(4, 1), [3, 0], [2, 3])]


def update_of_several_axes(g: Graph) -> list[str]:
    return [g.update(g.input(5, 3, 8), g.index(3, 2), g.input(2, 3, 5), [0, 2])]


def add_and_zero_of_several_axes(g: Graph) -> list[str]:
    added = g.add(g.computed(4, 6, 7), g.index(1, 4), g.input(4, 3, 3), [1, 2])
    return [g.zero(added, g.index(2, 3), [0, 2], [2, 2])]


def other_element_types(g: Graph) -> list[str]:
    outputs = []
    for dtype in (np.int32, np.float16):
        x = g.update(g.input(3, 9, dtype=dtype), g.index(1), g.input(3, 3, dtype=dtype), [1])
        x = g.zero(g.add(x, g.index(3), g.input(3, 5, dtype=dtype), [1]), g.index(1), [0], [1])
        outputs.append(g.slice(x, g.index(1), [1], [7]))
    return outputs


def chain_of_updates(g: Graph) -> list[str]:
    """The regions overlap, so their order matters; one buffer can serve the whole chain."""
    x = g.computed(16, 32)
    for offset in (0, 3, 12, 2, 10):
        x = g.update(x, g.index(offset), g.input(4, 32), [0])
    return [x]


def original_read_after_update(g: Graph) -> list[str]:
    """Sub needs each result beside its original, so no order of the ops lets one overwrite it."""
    x, index, part = g.computed(6, 5), g.index(2), g.input(3, 5)
    results = [g.update(x, index, part, [0]), g.add(x, index, part, [0]), g.zero(x, index, [0], [3])]
    return [g.op("Sub", result, x) for result in results]


def slice_read_after_update(g: Graph) -> list[str]:
    """Two overlapping regions are swapped, and the first slice is read again at the end."""
    x, first, second = g.computed(8, 4), g.index(1), g.index(3)
    a, b = g.slice(x, first, [0], [3]), g.slice(x, second, [0], [3])
    swapped = g.update(g.update(x, first, b, [0]), second, a, [0])
    return [swapped, g.op("Sub", g.slice(swapped, first, [0], [3]), a)]


def update_through_transpose(g: Graph) -> list[str]:
    """The first source is free to be overwritten through its view; the second is read afterwards."""
    x = g.transpose(g.computed(3, 4, 6), 2, 0, 1)
    x = g.transpose(g.update(x, g.index(3, 1), g.input(2, 3, 3), [0, 2]), 1, 2, 0)
    square = g.computed(5, 5)
    return [x, g.op("Add", g.update(g.transpose(square, 1, 0), g.index(1), g.input(2, 5), [0]), square)]


def part_from_the_same_tensor(g: Graph) -> list[str]:
    """Source and target overlap: shifted up, shifted down, added, and transposed on the spot."""
    outputs = []
    for write, source, target in ((g.update, 1, 3), (g.update, 3, 1), (g.add, 0, 1)):
        x = g.computed(9, 7)
        outputs.append(write(x, g.index(target), g.slice(x, g.index(source), [0], [6]), [0]))
    x, corner = g.computed(6, 7), g.index(1, 2)
    return [*outputs, g.update(x, corner, g.transpose(g.slice(x, corner, [0, 1], [4, 4]), 1, 0), [0, 1])]


def update_of_a_constant(g: Graph) -> list[str]:
    """Each op must see the initializer as it was saved."""
    w = g.weights(6, 4)
    changed = [g.add(w, g.index(1), g.input(3, 4), [0]), g.zero(w, g.index(2), [1], [2])]
    return [*changed, g.op("Tanh", g.slice(w, g.index(2), [0], [2]))]


def key_value_cache(g: Graph) -> list[str]:
    """One decoding step: both caches take a row at the same position, and are read and returned."""
    position, token = g.index(5), g.input(2, 1, 4)
    keys, values = (
        g.update(g.input(2, 8, 4), position, g.op("MatMul", token, g.weights(4, 4)), [1], no_overlap=1)
        for _ in range(2)
    )
    scores = g.op("Tanh", g.op("MatMul", token, g.transpose(keys, 0, 2, 1)))
    return [g.op("MatMul", scores, values), keys, values]


CASES = [
    slices_of_one_axis,
    slice_of_several_axes,
    update_of_several_axes,
    add_and_zero_of_several_axes,
    other_element_types,
    chain_of_updates,
    original_read_after_update,
    slice_read_after_update,
    update_through_transpose,
    part_from_the_same_tensor,
    update_of_a_constant,
    key_value_cache,
]


def main(folder: Path) -> None:
    for make in CASES:
        g = Graph()
        g.write(folder / make.__name__, make(g))
    print(f"{len(CASES)} cases written")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
