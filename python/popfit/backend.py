"""popfit as a back end of the `onnx` package, which this module needs. `onnx.backend.test.BackendTest` takes the module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from popfit._native import InputError
from popfit.session import Session


class PopfitRep(BackendRep):
    """A model that is ready for any shapes."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._session = Session(model.SerializeToString(), **options)
        self._outputs = [(own.name, own.type.tensor_type.elem_type) for own in model.graph.output]

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in the model's order, or as its only one."""
        if not isinstance(inputs, Mapping):
            values, model = [inputs] if isinstance(inputs, np.ndarray) else inputs, self._session.model
            names = [*model.inputs, *model.optional_inputs]
            if len(values) > len(names):
                raise InputError(f"the model's inputs are {names}, and {len(values)} values were given")
            inputs = dict(zip(names, values))
        arrays = self._session.run(inputs)
        # The types that NumPy lacks come back in wider ones.
        typed = (
            arrays[name].astype(onnx.helper.tensor_dtype_to_np_dtype(number), copy=False) if number else arrays[name]
            for name, number in self._outputs
        )
        return namedtupledict("Outputs", [name for name, _ in self._outputs])(*typed)


class PopfitBackend(Backend):
    """The keywords of `prepare` are those of `popfit.Session`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PopfitRep:
        if not cls.supports_device(device):
            raise ValueError(f"the only device is CPU, not {device}")
        return PopfitRep(model, **options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        values = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in values.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(values)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"


is_compatible = PopfitBackend.is_compatible
prepare = PopfitBackend.prepare
run_model = PopfitBackend.run_model
run_node = PopfitBackend.run_node
supports_device = PopfitBackend.supports_device
