"""From the values that callers give to the arrays that the native part takes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from popfit._native import InputError
from popfit.dtypes import ElementType

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = Mapping[str, ArrayLike]
Native: TypeAlias = Array | tuple[Array, str]
"""A contiguous array. One of a type that NumPy lacks comes as its storage, with the type's name."""


def all_converted(values: Values, types: Mapping[str, ElementType]) -> dict[str, Native]:
    if not isinstance(values, Mapping):
        raise TypeError(
            f"the inputs are a dictionary of arrays by the names {list(types)}, not {type(values).__name__}"
        )
    return {name: converted(name, value, types.get(name)) for name, value in values.items()}


def converted(name: str, value: ArrayLike, to: ElementType | None) -> Native:
    """A value in the type that an input takes, unless that would change an integer or make a float infinite."""
    try:
        given = np.asarray(value, order="C")
    except ValueError as error:
        raise InputError(f"input {name!r} is no array: {error}") from None
    if to is None or (given.dtype == to.numpy and not to.narrow_name):
        return given
    if given.dtype.name in ("bfloat16", to.narrow_name):
        given = given.astype(np.float32 if given.dtype.name == "bfloat16" else to.numpy)
    if given.dtype.kind not in ("biuf" if to.numpy.kind == "f" or not given.size else "biu"):
        raise InputError(f"input {name!r} takes {to.name}, and was given {given.dtype}")
    with np.errstate(over="ignore"):
        array = given.astype(to.numpy)
    if to.name == "bf16":
        array = _rounded_to_bfloat16(array)
    lost = np.isinf(array) & ~np.isinf(given) if array.dtype.kind == "f" else (array != given) | _outside(array, to)
    if lost.any():
        raise InputError(f"input {name!r} was given {given[lost][0]}, which does not fit {to.name}")
    if to.name == "bf16":
        array = np.asarray(array.view(np.uint32) >> 16, np.uint16)
    return (array, to.name) if to.narrow_name else array


def _outside(integers: Array, of: ElementType) -> Array | bool:
    if not of.narrow_name:
        return False
    count = 2 ** int(of.name[1:])
    low = -count // 2 if of.numpy.kind == "i" else 0
    return (integers < low) | (integers >= low + count)


def _rounded_to_bfloat16(floats: Array) -> Array:
    """To the nearest, and from halfway to the even one."""
    bits = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000, np.uint32).view(np.float32)
