"""Inputs and outputs that are bound before a run."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from popfit.arrays import Array
from popfit.onnxruntime import errors
from popfit.onnxruntime.value import OrtValue, check_device, numpy_type


def _at_address(name: str, address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> OrtValue:
    dtype, count = numpy_type(element_type), math.prod(shape)
    if min(shape, default=0) < 0 or (count and not address):
        raise errors.InvalidArgument(f"{name!r} cannot be bound with the shape {list(shape)} at the address {address}")
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address) if count else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """The values for `InferenceSession.run_with_iobinding`. A run reads and writes their memory as it is then."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Binds an array."""
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds a value."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the memory at an address, which you must keep alive."""
        check_device(device_type)
        self._inputs[name] = _at_address(name, buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output: in new memory, or at an address."""
        check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"output {name!r} needs an element type and a shape with its address")
        else:
            self._outputs[name] = _at_address(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has an output written into a value."""
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order that they were bound."""
        if self._results is None:
            raise errors.Fail("there are no outputs before a run")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """Copies of those."""
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for."""

    def _store(self, arrays: list[Array]) -> None:
        for (name, place), array in zip(self._outputs.items(), arrays):
            if place is not None and (place.numpy().dtype, place.numpy().shape) != (array.dtype, array.shape):
                bound = f"{place.numpy().dtype}{place.shape()}"
                raise errors.InvalidArgument(
                    f"output {name!r} is {array.dtype}{list(array.shape)}, but is bound as {bound}"
                )
        for place, array in zip(self._outputs.values(), arrays):
            if place is not None:
                place.update_inplace(array)
        self._results = [place or OrtValue(array) for place, array in zip(self._outputs.values(), arrays)]
