"""What a model says of itself and of its inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

from popfit import dtypes
from popfit.model import Declared, Model


@dataclass
class NodeArg:
    """An input or an output: its name, a type such as "tensor(float)", and a length, a name or `None` for each axis."""

    name: str
    type: str
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass
class ModelMetadata:
    """The fields of an ONNX file that describe it."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: Model) -> ModelMetadata:
    keys = ("producer_name", "graph_name", "domain", "description", "graph_description", "version")
    return ModelMetadata(**{key: model._metadata[key] for key in keys}, custom_metadata_map=model.properties)


def node_args(model: Model, declared: Mapping[str, Declared], lengths: Mapping[str, int]) -> list[NodeArg]:
    """`lengths` are those of named dimensions."""
    types = {name: f"tensor({dtypes.BY_NAME[own.dtype].onnx_name})" for name, own in declared.items() if own.dtype}
    for name, labels, is_zip_map in model._native.labels():
        key = "string" if labels and isinstance(labels[0], str) else "int64"
        types[name] = f"seq(map({key},tensor(float)))" if is_zip_map else f"tensor({key})"
    return [
        NodeArg(name, types.get(name, ""), [lengths.get(n, n) if isinstance(n, str) else n for n in own.shape or ()])
        for name, own in declared.items()
    ]
