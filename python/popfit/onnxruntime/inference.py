"""ONNX Runtime's session, on popfit's."""

import os
import pathlib
import shutil
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from popfit import _native
from popfit._native import InputError, ModelError, PopfitError
from popfit.arrays import Native, converted
from popfit.model import Model, Path
from popfit.onnxruntime import errors
from popfit.onnxruntime.binding import IOBinding
from popfit.onnxruntime.environment import CPU
from popfit.onnxruntime.metadata import ModelMetadata, NodeArg, metadata_of, node_args
from popfit.onnxruntime.options import RunOptions, SessionOptions
from popfit.onnxruntime.value import OrtValue
from popfit.options import fields

Providers: TypeAlias = Sequence[str | tuple[str, dict[Any, Any]]] | None


class InferenceSession:
    """A model from a path or from its bytes, which takes any shapes from any number of threads.

    It is compiled by its first run, and again when the shapes outgrow its plans.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **_: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        # Packages read these two, though ONNX Runtime does not document them.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self.set_providers(providers)
        # Subclasses have attributes of their own, so ours have private names.
        try:
            self.__model = Model(path_or_bytes)
        except FileNotFoundError as error:
            raise errors.NoSuchFile(str(error)) from None
        except ModelError as error:
            raise errors.InvalidProtobuf(str(error)) from None
        # Programs write a model's file again while its old session lives.
        self.__model._native.snapshot()
        metadata = self.__model._metadata
        self.__session = _native.Session(
            self.__model._native, fields(self._sess_options._own(metadata["has_seeds"]), {})
        )
        # A graph may list an output twice.
        self.__all_outputs = [name for name, _, _ in metadata["outputs"]]
        self._providers = [CPU]
        self.__labels = {name: (labels, is_zip_map) for name, labels, is_zip_map in self.__model._native.labels()}
        if self._sess_options.optimized_model_filepath:
            _write_copy(path_or_bytes, self._sess_options.optimized_model_filepath)

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """These outputs, or all of them. The arrays are yours."""
        if run_options is not None:
            _check_wanted(run_options)
        names = list(output_names or self.__all_outputs)
        try:
            outputs = self.__session.run(names, input_feed) if type(input_feed) is dict else None
            if outputs is None:
                outputs = self.__session.run(
                    names, {name: self.__taken(name, it) for name, it in input_feed.items() if it is not None}
                )
            if outputs is None:
                raise InputError(f"the model's inputs are {list(self.__model.inputs)}, not {list(input_feed)}")
        except InputError as error:
            is_whole = input_feed.keys() >= self.__model.inputs.keys()
            raise (errors.InvalidArgument if is_whole else errors.MissingInputs)(str(error)) from None
        except PopfitError as error:
            raise (errors.InvalidGraph if isinstance(error, ModelError) else errors.Fail)(str(error)) from None
        if run_options is not None:
            _check_wanted(run_options)
        if self.__labels:
            return [self.__labelled(name, array) for name, array in zip(names or self.__model.outputs, outputs)]
        return outputs

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The same with values for arrays."""
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which calls `callback` with the outputs, `user_data`, and an error's message or ""."""
        inputs = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, inputs, run_options), ""
            except (PopfitError, OSError, TypeError) as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """An empty binding."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the inputs that are bound, for the outputs that are."""
        if not iobinding._outputs:
            raise errors.InvalidArgument("no output is bound")
        iobinding._store(self.run(list(iobinding._outputs), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that need values."""
        return node_args(self.__model, self.__model.inputs, self._sess_options._dims)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, as the file declares them."""
        return node_args(self.__model, self.__model.outputs, self._sess_options._dims)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the file."""
        return node_args(self.__model, self.__model.optional_inputs, self._sess_options._dims)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says of itself."""
        return metadata_of(self.__model)

    @property
    def _inputs_meta(self) -> list[NodeArg]:
        return self.get_inputs()

    @property
    def _outputs_meta(self) -> list[NodeArg]:
        return self.get_outputs()

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Only the CPU."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU has none."""
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: object = None) -> None:
        """Warns of any but the CPU, as ONNX Runtime does of one that it lacks."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"the provider {name!r} is not available, so {CPU} is used", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is no provider to fall back from."""

    def enable_fallback(self) -> None:
        """There is no provider to fall back from."""

    def end_profiling(self) -> str:
        """No profile is written, so its name is empty. `popfit bench --profile` gives one."""
        return ""

    def __taken(self, name: str, value: Any) -> Native:
        """Lists and numbers take the input's type, and an array must have it."""
        to = self.__model._types.get(name)
        if isinstance(value, list) and to and to.numpy.kind != "f":
            value = np.asarray(value)
            if value.dtype.kind == "f" and (abs(value) < 2**53).all() and (value % 1 == 0).all():
                value = value.astype(np.int64)
            return converted(name, value, to)
        if isinstance(value, np.ndarray | OrtValue) and to:
            given = np.asarray(value).dtype.name
            if given not in (to.numpy.name, to.narrow_name):
                raise InputError(f"input {name!r} takes {to.name}, and was given {given}")
        return converted(name, value, to)

    def __labelled(self, name: str, array: Any) -> Any:
        if name not in self.__labels:
            return array
        labels, is_zip_map = self.__labels[name]
        if is_zip_map:
            return [dict(zip(labels, scores)) for scores in array.reshape(-1, len(labels)).tolist()]
        return np.asarray(np.array(labels, object)[array], object)


def _check_wanted(options: RunOptions) -> None:
    if options.terminate:
        raise errors.Fail("the run was ended, since its options have the terminate flag set")


def _write_copy(source: Path | bytes, path: str) -> None:
    """A program that asks for an optimised model may open it later, and the model itself gives the same results."""
    if not isinstance(source, bytes) and os.path.exists(path) and os.path.samefile(source, path):
        return
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path))) as folder:
        draft = os.path.join(folder, "model.onnx")
        if isinstance(source, bytes):
            pathlib.Path(draft).write_bytes(source)
        else:
            shutil.copyfile(source, draft)
        try:
            Model(draft)
        except (ModelError, OSError):
            raise errors.NotImplemented("optimized_model_filepath takes no model with external data") from None
        os.replace(draft, path)
