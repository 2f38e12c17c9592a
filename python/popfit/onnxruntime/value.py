"""A tensor in ONNX Runtime's wrapping."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from popfit import dtypes
from popfit.arrays import Array
from popfit.onnxruntime import errors


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.NotImplemented(f"popfit has only the device 'cpu', not {device_type!r}")


def numpy_type(element_type: int | DTypeLike) -> np.dtype[Any]:
    """Takes NumPy's types, and ONNX's numbers for them."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    own = dtypes.BY_ONNX_NUMBER.get(element_type)
    if own is None or own.narrow_name:
        raise errors.NotImplemented(f"NumPy has no type for ONNX's element type {element_type}")
    return own.numpy


class OrtValue:
    """A NumPy array. As in ONNX Runtime, one that is made from a contiguous array shares its memory."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Wraps an array."""
        check_device(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: int | DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Makes one of zeros."""
        check_device(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Wraps the memory of another library's tensor."""
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The array."""
        return self._array

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Copies in as many elements of the same type."""
        new = np.asarray(data)
        if (new.dtype, new.size) != (self._array.dtype, self._array.size):
            own = self._array
            raise errors.InvalidArgument(f"the value is {own.dtype}{own.shape}, and cannot take {new.dtype}{new.shape}")
        self._array[...] = new.reshape(self._array.shape)

    def shape(self) -> list[int]:
        """The length of each axis."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return f"tensor({dtypes.BY_NUMPY_NAME[self._array.dtype.name].onnx_name})"

    def element_type(self) -> int:
        """ONNX's number for the type of its elements."""
        return dtypes.BY_NUMPY_NAME[self._array.dtype.name].onnx_number

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements."""
        return self._array.nbytes

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Always true."""
        return True

    def is_tensor(self) -> bool:
        """Always true."""
        return True

    def is_sparse_tensor(self) -> bool:
        """Never."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Never."""
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
