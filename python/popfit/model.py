"""A model before it is compiled."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, Unpack

from popfit import _native, dtypes
from popfit.compiled import Compiled
from popfit.options import Options, fields
from popfit.plan import Plan

Path: TypeAlias = str | os.PathLike[str]


class Declared(NamedTuple):
    """An input or an output, as a model declares it."""

    dtype: str | None
    """The type of its elements, such as "f32", if it is a tensor of a type that popfit has."""
    shape: list[int | str | None] | None
    """A length, a name or `None` for each axis, if even their number is known."""


class Model:
    """An ONNX model or a saved program, from a file or from its bytes.

    Attributes:
        inputs: The inputs that need values, by name.
        optional_inputs: Those that have a value in the file, or that a saved program has compiled in.
        entries: The entry points of a saved program.
    """

    def __init__(self, source: Path | bytes) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self._native, self._title = _native.Model.from_bytes(bytes(source)), "model"
        else:
            self._native, self._title = _native.Model.open(source), os.path.basename(source)
        needed, optional = self._native.inputs(), self._native.optional_inputs()
        self.inputs = {name: Declared(dtype, shape) for name, dtype, shape in needed}
        self.optional_inputs = {name: Declared(dtype, shape) for name, dtype, shape in optional}
        self.entries = self._native.entries()
        self._types = {name: dtypes.BY_NAME[dtype] for name, dtype, _ in needed + optional}

    @cached_property
    def outputs(self) -> dict[str, Declared]:
        """The outputs by name. For a saved program this loads its first entry point."""
        if self.entries:
            ports = self.compile().outputs.items()
            return {
                name: Declared(own.dtype, [n if isinstance(n, int) else None for n in own.shape]) for name, own in ports
            }
        names = {number: own.name for number, own in dtypes.BY_ONNX_NUMBER.items()}
        return {name: Declared(names.get(number), shape) for name, number, shape in self._metadata["outputs"]}

    @property
    def labels(self) -> dict[str, list[int] | list[str]]:
        """For each output of a classifier that stands for text or dictionaries, what its indices or its columns mean."""
        return {name: labels for name, labels, _ in self._native.labels()}

    @property
    def properties(self) -> dict[str, str]:
        """The keys and values that an ONNX file has as its metadata."""
        return dict(self._metadata["properties"])

    def compile(self, **options: Unpack[Options]) -> Compiled:
        """Plans the model and packs its weights, or loads a saved program. Every open length needs a value or a range."""
        return Compiled(self._native.compile(fields(options, self._types)), self._title)

    def plan(self, *, trade_offs: bool = False, **options: Unpack[Options]) -> Plan:
        """Only says where its memory would go. With `trade_offs`, the page also shows what smaller budgets would cost."""
        return Plan(self._native.plan(fields(options, self._types), trade_offs), self._title)

    def save(self, path: Path, *, entries: Mapping[str, Options] | None = None, **options: Unpack[Options]) -> None:
        """Compiles it to a file, as `popfit compile` does. Each entry point has a name, and options that replace the shared ones."""
        each = [(name, fields({**options, **own}, self._types)) for name, own in (entries or {}).items()]
        self._native.save(path, fields(options, self._types), each)

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return self._native.metadata()

    def __repr__(self) -> str:
        return f"<popfit.Model {self._title} of {list(self.inputs)}>"
