"""Another name for `onnxruntime_pybind11_state`."""

from popfit.onnxruntime.capi.onnxruntime_pybind11_state import *
