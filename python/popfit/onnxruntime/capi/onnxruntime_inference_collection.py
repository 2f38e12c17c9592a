"""Where ONNX Runtime keeps its session."""

from popfit.onnxruntime.binding import IOBinding
from popfit.onnxruntime.inference import InferenceSession
from popfit.onnxruntime.value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
