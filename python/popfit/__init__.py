"""Makes neural networks fit the memory they are given.

    session = popfit.Session("model.onnx", max_memory="48MiB")
    outputs = session.run({"pixels": pixels})

A `Session` takes any shapes. `Model.compile` gives an arena whose size is known before the first run. For programs that
were written for ONNX Runtime there is `popfit.onnxruntime`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from popfit import _native
from popfit._native import InputError, ModelError, PopfitError

if TYPE_CHECKING:
    from popfit import onnxruntime
    from popfit.compiled import Compiled, Instance, Port
    from popfit.generation import Chat, Generator, Reply
    from popfit.model import Declared, Model
    from popfit.options import Options
    from popfit.plan import Plan
    from popfit.session import Session
    from popfit.training import Trainer

__all__ = [
    "Chat",
    "Compiled",
    "Declared",
    "Generator",
    "InputError",
    "Instance",
    "Model",
    "ModelError",
    "Options",
    "Plan",
    "PopfitError",
    "Port",
    "Reply",
    "Session",
    "Trainer",
    "onnxruntime",
]
__version__: str = _native.VERSION

# These import NumPy, which the `popfit` command has neither the time nor the memory for.
_MODULES = ("compiled", "generation", "model", "options", "plan", "session", "training")


def __getattr__(name: str) -> Any:
    if name in ("backend", "onnxruntime"):
        return importlib.import_module(f"popfit.{name}")
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"popfit.{module}"), name, None):
            return globals().setdefault(name, found)
    raise AttributeError(f"module 'popfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=lambda: _native.after_fork(True),
    )
