"""What a model is compiled for."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from popfit.arrays import Values, all_converted
from popfit.dtypes import ElementType

Length: TypeAlias = int | tuple[int, int] | range
"""One length, the least and the greatest as in `(1, 512)`, or a `range` of them."""


class Options(TypedDict, total=False):
    """The keywords of everything that compiles. Each is the command line's option of that name, and `None` is its default.

    Attributes:
        dims: The length of each named dimension, as in `{"batch": 1, "seq": (1, 512)}`.
        shapes: The same for each axis of an input, as in `{"x": [1, 3, (32, 640), (32, 640)]}`.
        values: Values that give inputs their shapes. One that decides a shape is compiled in.
        states: For each output that is carried to the next run, the input that it becomes.
        keep: Inputs that stay intact through every run, and so need be set only once.
        budget: The most arena, in bytes or as text such as "4MiB"; or "min"; or "whole".
        max_memory: The most that the compiled model holds in all. Weights that do not fit are streamed.
        max_length: The bound on a length that depends on data and has none of its own.
        threads: By default, as many as the process has cores or its container has a quota for.
        simd: The instruction set, such as "avx2".
        cache_bytes: The size of each core's second-level cache.
        seed: The seed of all that is random.
        entry: The entry point of a saved program.
        gradients: Also take `NAME.grad` for each float output, and give it for each float input.
        compact_weights: Keep every weight at its own size, though some convolutions are faster with larger ones.
    """

    dims: Mapping[str, Length] | None
    shapes: Mapping[str, Sequence[Length]] | None
    values: Values | None
    states: Mapping[str, str] | None
    keep: Iterable[str] | None
    budget: int | str | None
    max_memory: int | str | None
    max_length: int | None
    threads: int | None
    simd: str | None
    cache_bytes: int | str | None
    seed: int | None
    entry: str | None
    gradients: bool | None
    compact_weights: bool | None


def fields(options: Options, input_types: Mapping[str, ElementType]) -> dict[str, Any]:
    """Every option, in the one form that the native part takes."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"there is no option {min(unknown)!r}; there are {sorted(Options.__optional_keys__)}")
    given: Mapping[str, Any] = options
    if given.get("threads") is not None and not 1 <= given["threads"] <= 1024:
        raise ValueError(f"threads must be from 1 to 1024, not {given['threads']}")
    shapes = given.get("shapes") or {}
    return {
        "dims": [(name, _ends(name, length)) for name, length in (given.get("dims") or {}).items()],
        "shapes": [(name, [_ends(name, length) for length in shape]) for name, shape in shapes.items()],
        "values": all_converted(given.get("values") or {}, input_types),
        "states": list((given.get("states") or {}).items()),
        "keep": listed(given.get("keep")),
        **{key: None if given.get(key) is None else str(given[key]) for key in ("budget", "max_memory", "cache_bytes")},
        **{key: _count(key, given.get(key)) for key in ("max_length", "threads", "seed")},
        **{key: given.get(key) for key in ("simd", "entry")},
        **{key: bool(given.get(key)) for key in ("gradients", "compact_weights")},
    }


def listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _count(option: str, value: int | None) -> int | None:
    if value is not None and not (hasattr(value, "__index__") and 0 <= value < 2**64):
        raise ValueError(f"{option} must be a whole number that is not negative, not {value!r}")
    return value


def _ends(name: str, length: Length) -> tuple[int, int]:
    if isinstance(length, range) and length.step == 1:
        length = (length.start, length.stop - 1)
    try:
        low, high = map(operator.index, length if isinstance(length, tuple | list) else (length, length))  # type: ignore[arg-type]
        if 0 <= low <= high < 2**63:
            return low, high
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name!r} needs a length, or its least and its greatest as in (1, 512), not {length!r}")
