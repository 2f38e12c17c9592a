"""Stands in for `onnxruntime` in programs that run models.

    import popfit.onnxruntime as onnxruntime

After `install()`, packages that import `onnxruntime` themselves get this module too. Options that only tune ONNX Runtime are
accepted and have no effect. Those that would change the results raise an exception.
"""

from popfit.onnxruntime import capi
from popfit.onnxruntime.binding import IOBinding
from popfit.onnxruntime.binding import IOBinding as SessionIOBinding
from popfit.onnxruntime.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from popfit.onnxruntime.inference import InferenceSession
from popfit.onnxruntime.installing import install
from popfit.onnxruntime.metadata import ModelMetadata, NodeArg
from popfit.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from popfit.onnxruntime.value import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
__version__ = get_version_string()
