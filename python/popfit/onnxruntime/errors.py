"""ONNX Runtime's exceptions. Each is one of popfit's too."""

from popfit._native import InputError, ModelError, PopfitError


class Fail(PopfitError):
    """The model cannot be compiled or run."""


class InvalidArgument(InputError):
    """An input or an output is unknown, or has a value that the model cannot take."""


class MissingInputs(InvalidArgument, ValueError):
    """An input has no value. ONNX Runtime raises a `ValueError` for that."""


class NoSuchFile(ModelError, FileNotFoundError):
    """The model's file is not there."""


class InvalidProtobuf(ModelError):
    """The file is no model that popfit can read."""


class InvalidGraph(ModelError, Fail):
    """The model is not valid, or has an op that popfit lacks."""


class NotImplemented(Fail, NotImplementedError):
    """popfit lacks this, and ignoring it would change the results."""


class RuntimeException(PopfitError):
    """Never raised. Programs name it among those that they catch."""


class EPFail(PopfitError):
    """Never raised. Programs name it among those that they catch."""
