"""A model that takes any shapes."""

from collections.abc import Iterable
from typing import Unpack

from popfit import _native
from popfit._native import InputError
from popfit.arrays import Array, Values, all_converted
from popfit.model import Model, Path
from popfit.options import Options, fields, listed

_FOUND_BY_ITSELF = ("dims", "shapes", "values", "states", "keep", "gradients")


class Session:
    """A model that takes inputs of any shapes, from any number of threads at once, on one copy of its weights.

    The first run compiles it for just its shapes. Later ones compile it for ranges, which are widened when a run passes them.
    The options are those of `Model.compile` that say nothing of the inputs.
    """

    def __init__(self, model: Model | Path | bytes, **options: Unpack[Options]) -> None:
        if given := [key for key in _FOUND_BY_ITSELF if options.get(key)]:
            raise TypeError(f"a session follows its inputs, and takes no {given[0]!r}; use Model.compile for that")
        self.model = model if isinstance(model, Model) else Model(model)
        self._native = _native.Session(self.model._native, fields(options, {}))

    def run(self, inputs: Values, outputs: Iterable[str] | None = None) -> dict[str, Array]:
        """Gives these outputs, or all. The arrays are yours."""
        names = list(self.model.outputs) if outputs is None else listed(outputs)
        arrays = self._native.run(names, all_converted(inputs, self.model._types))
        if arrays is None:
            raise InputError(f"the model's inputs are {list(self.model.inputs)}, not {list(inputs)}")
        return dict(zip(names, arrays))

    @property
    def compilations(self) -> int:
        """How many plans it has made so far."""
        return self._native.compilations()
