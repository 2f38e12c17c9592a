"""The types of elements, by the names that popfit, ONNX and NumPy give them."""

from typing import Any, NamedTuple

import numpy as np


class ElementType(NamedTuple):
    name: str
    onnx_number: int
    onnx_name: str
    numpy: np.dtype[Any]
    """What an array of it is given back as. For a type that NumPy lacks, this is one that holds it exactly."""
    narrow_name: str | None = None
    """What the package `ml_dtypes` calls a type that NumPy lacks."""


ALL = [
    ElementType("f32", 1, "float", np.dtype("float32")),
    ElementType("u8", 2, "uint8", np.dtype("uint8")),
    ElementType("i8", 3, "int8", np.dtype("int8")),
    ElementType("u16", 4, "uint16", np.dtype("uint16")),
    ElementType("i16", 5, "int16", np.dtype("int16")),
    ElementType("i32", 6, "int32", np.dtype("int32")),
    ElementType("i64", 7, "int64", np.dtype("int64")),
    ElementType("bool", 9, "bool", np.dtype("bool")),
    ElementType("f16", 10, "float16", np.dtype("float16")),
    ElementType("f64", 11, "double", np.dtype("float64")),
    ElementType("u32", 12, "uint32", np.dtype("uint32")),
    ElementType("u64", 13, "uint64", np.dtype("uint64")),
    ElementType("bf16", 16, "bfloat16", np.dtype("float32"), "bfloat16"),
    ElementType("u4", 21, "uint4", np.dtype("uint8"), "uint4"),
    ElementType("i4", 22, "int4", np.dtype("int8"), "int4"),
    ElementType("u2", 25, "uint2", np.dtype("uint8"), "uint2"),
    ElementType("i2", 26, "int2", np.dtype("int8"), "int2"),
]
BY_NAME = {own.name: own for own in ALL}
BY_ONNX_NUMBER = {own.onnx_number: own for own in ALL}
BY_NUMPY_NAME = {own.narrow_name or own.numpy.name: own for own in ALL}
