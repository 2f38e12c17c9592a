"""A compiled model, and its instances."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from popfit import _native, dtypes
from popfit._native import InputError
from popfit.arrays import Array, Values, all_converted
from popfit.options import listed
from popfit.plan import Plan


class Port(NamedTuple):
    """An input or an output of a compiled model."""

    dtype: str
    """The type of its elements, such as "f32"."""
    shape: tuple[int | tuple[int, int], ...]
    """The length of each axis, or its least and its greatest."""


def ports(native: list[tuple[str, str, list[tuple[int, int]]]]) -> dict[str, Port]:
    return {
        name: Port(dtype, tuple(low if low == high else (low, high) for low, high in lens))
        for name, dtype, lens in native
    }


class Compiled:
    """A plan with its packed weights, from `Model.compile`. Any number of threads may make instances of it.

    Attributes:
        arena_bytes: The size of each instance's arena.
        weight_bytes: The size of the weights, which the instances share.
        inputs: The inputs that a run needs, by name. Those that were compiled in are not among them.
        outputs: The outputs by name.
        states: For each output that is carried to the next run, the input that it becomes.
    """

    def __init__(self, native: _native.Compiled, title: str) -> None:
        self._native, self._title = native, title
        self.arena_bytes, self.weight_bytes = native.sizes()
        self.inputs, self.outputs = ports(native.inputs()), ports(native.outputs())
        self.states = dict(native.states())
        self._types = {name: dtypes.BY_NAME[dtype] for name, dtype, _ in native.inputs() + native.fixed_inputs()}

    def instance(self) -> "Instance":
        """Allocates an arena to run in."""
        return Instance(self)

    def plan(self) -> Plan:
        """Where its memory goes."""
        return Plan(self._native.plan(), self._title)

    def __repr__(self) -> str:
        return f"<popfit.Compiled {self._title}: arena of {self.arena_bytes} bytes, weights of {self.weight_bytes}>"


class Instance:
    """A compiled model with an arena and with its states. One thread at a time may use it.

    An array that lies in the arena keeps that alive, and no later run changes it: while you hold one from the last run, the
    instance moves on to a second arena. Drop such arrays before the next run to stay within one.
    """

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self._native = compiled, _native.Instance(compiled._native)
        self._results = [name for name in compiled.outputs if name not in compiled.states]

    def run(self, inputs: Values | None = None, outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """Copies these inputs in, runs, and gives copies of these outputs: by default all that are not states.

        A run reuses the memory of its inputs, so each needs a value for every run, except for states and those that are kept.
        """
        self._native.feed(all_converted({} if inputs is None else inputs, self.compiled._types), True)
        return {
            name: self._native.output(name, True) for name in (self._results if outputs is None else listed(outputs))
        }

    def input(self, name: str, shape: Sequence[int] | None = None) -> Array:
        """An array in the arena to write an input of the next run into. It holds arbitrary values until you do.

        The shape is needed if it varies. An input of type bf16 is given as its bits.
        """
        if shape is None:
            lens = self.compiled.inputs[name].shape if name in self.compiled.inputs else ()
            shape = [length for length in lens if isinstance(length, int)]
            if len(shape) < len(lens):
                raise InputError(f"input {name!r} has lengths that vary, {lens}, so give its shape")
        return self._native.input(name, shape)

    def output(self, name: str) -> Array:
        """An output of the last run, as a read-only array in the arena.

        It is a copy instead if you still hold an array from `input`, if it is no larger than the states, or if its type is bf16.
        """
        return self._native.output(name, False)

    def reset_states(self) -> None:
        """Sets every state to zeros, and as short as it can be."""
        self._native.reset_states()

    def reseed(self, seed: int) -> None:
        """Starts the series of values for random ops again, from this seed."""
        self._native.reseed(seed)
