"""What ONNX Runtime says of itself, and its settings for the whole process."""

import os

from popfit import _native

CPU = "CPUExecutionProvider"

_seed: int | None = None


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows, since packages test for that."""
    return "1.32.0"


def get_build_info() -> str:
    """Names popfit and its version."""
    return f"popfit {_native.VERSION}"


def get_available_providers() -> list[str]:
    """Only the CPU."""
    return [CPU]


def get_all_providers() -> list[str]:
    """Only the CPU."""
    return [CPU]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_seed(seed: int) -> None:
    """Seeds the random ops of the sessions that are made from now on. Their values are not ONNX Runtime's."""
    global _seed
    _seed = seed % 2**64


def session_seed(model_has_seeds: bool) -> int:
    if _seed is not None:
        return _seed
    return 0 if model_has_seeds else int.from_bytes(os.urandom(8))


def _no_effect(*_: object, **__: object) -> None:
    """It has no effect: popfit has no log, no telemetry and no libraries to load."""


set_default_logger_severity = set_default_logger_verbosity = _no_effect
enable_telemetry_events = disable_telemetry_events = preload_dlls = _no_effect
