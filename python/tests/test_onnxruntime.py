"""The stand-in for ONNX Runtime."""

import queue
import subprocess
import sys

import numpy as np
import onnx
import popfit.onnxruntime as ort
import pytest
from popfit.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile

DOUBLE = "g (float[n, 2] x) => (float[n, 2] y, int64[n] z) { y = Add(x, x) z = ArgMax<axis = 1, keepdims = 0>(x) }"


@pytest.fixture
def session(parse):
    return ort.InferenceSession(parse(DOUBLE), providers=["CPUExecutionProvider"])


def test_a_session_describes_its_model(parse):
    model = onnx.load_from_string(
        parse("g (float[n, 2, ?] x, int64 k) => (bool[n] y) <int64 k = {1}> { y = IsNaN(x) }")
    )
    model.producer_name, model.model_version = "maker", 3
    onnx.helper.set_model_props(model, {"characters": "abc"})
    session = ort.InferenceSession(model.SerializeToString())
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["n", 2, None])]
    assert session.get_overridable_initializers() == [ort.NodeArg("k", "tensor(int64)", [])]
    assert session.get_outputs() == [ort.NodeArg("y", "tensor(bool)", ["n"])]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map) == (
        "maker",
        "g",
        3,
        {"characters": "abc"},
    )


def test_inputs_may_be_lists_values_or_strided(session):
    x = np.float32([[1, 3], [4, 2]])
    for given in (x, x.tolist(), np.asfortranarray(x), x.astype(">f4"), ort.OrtValue.ortvalue_from_numpy(x)):
        assert [own.tolist() for own in session.run(["z", "y"], {"x": given})] == [[1, 0], [[2, 6], [8, 4]]]
    assert len(session.run([], {"x": x})) == 2 and session.run(None, {"x": x})[0].flags.writeable


def test_errors_are_onnx_runtimes(session, tmp_path):
    for names, feed, cause in [
        (None, {"x": np.zeros((1, 2))}, "f64"),
        (None, {"x": np.zeros((1, 3), np.float32)}, "x"),
        (None, {"x": np.zeros((1, 2), np.float32), "other": np.zeros(1)}, "other"),
        (["w"], {"x": np.zeros((1, 2), np.float32)}, "no output"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            session.run(names, feed)
    with pytest.raises(ValueError, match="x"):
        session.run(None, {})
    with pytest.raises(Fail, match="terminate"):
        session.run(None, {"x": [[1, 2]]}, ort.RunOptions(terminate=True))
    with pytest.raises(NoSuchFile):
        ort.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(InvalidProtobuf):
        ort.InferenceSession(b"no model")


def test_options_that_tune_are_accepted_and_others_raise(parse, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.warns(UserWarning, match="CUDA"):
        assert (
            ort.InferenceSession(parse(DOUBLE), options, [("CUDAExecutionProvider", {})]).get_providers()
            == ort.get_available_providers()
        )
    assert ort.InferenceSession(tmp_path / "copy.onnx").run(["z"], {"x": [[1, 2]]})[0].tolist() == [1]
    with pytest.raises(NotImplementedError):
        options.add_initializer("w", None)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    options.add_session_config_entry("popfit.budget", "1")
    with pytest.raises(Fail, match="budget"):
        ort.InferenceSession(parse(DOUBLE), options).run(None, {"x": [[1, 2]]})


def test_a_binding_reads_and_writes_the_callers_memory(session):
    x, y, binding = np.float32([[1, 2]]), np.zeros((1, 2), np.float32), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[0]
    x[0, 0] = 5
    session.run_with_iobinding(binding)
    assert (y.tolist(), first.numpy().tolist(), binding.copy_outputs_to_cpu()[0].tolist()) == ([[10, 4]], [1], [0])
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.float32))
    with pytest.raises(InvalidArgument, match="bound as"):
        session.run_with_iobinding(binding)


def test_a_run_may_call_back(session):
    results = queue.Queue()
    session.run_async(["z"], {"x": [[1, 2]]}, lambda *all: results.put(all), "mine")
    outputs, data, message = results.get(timeout=60)
    assert (outputs[0].tolist(), data, message) == ([1], "mine", "")


def test_a_classifier_gives_labels_and_dictionaries(parse):
    model = parse("""g (float[n, 1] x) => (string[n] label, seq(map(string, float)) scores) {
        label, all = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"], coefficients = [-1.0, 1.0], intercepts = [0.0, 0.0]>(x)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(all) }""")
    session = ort.InferenceSession(model)
    assert [own.type for own in session.get_outputs()] == ["tensor(string)", "seq(map(string,tensor(float)))"]
    labels, scores = session.run(None, {"x": np.float32([[2], [-1]])})
    assert (labels.tolist(), scores) == (["yes", "no"], [{"no": -2, "yes": 2}, {"no": 1, "yes": -1}])


def test_random_ops_differ_between_runs_and_sessions(parse):
    model = parse("g (float[8] x) => (float[8] y) { y = RandomUniformLike(x) }")
    sessions = [ort.InferenceSession(model) for _ in range(2)]
    assert len({own.run(None, {"x": [0] * 8})[0].tobytes() for own in sessions * 2}) == 4


def test_install_serves_later_imports():
    source = """
import importlib.util, popfit.onnxruntime
popfit.onnxruntime.install()
import onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is popfit.onnxruntime and importlib.util.find_spec("onnxruntime")
assert _pybind_state.InvalidArgument is InvalidArgument and issubclass(InvalidArgument, popfit.InputError)
"""
    subprocess.run([sys.executable, "-c", source], check=True)


def test_onnxs_backend_interface(parse):
    from popfit import backend

    assert backend.run_model(onnx.load_from_string(parse(DOUBLE)), [np.float32([[1, 2]])])["y"].tolist() == [[2, 4]]
    assert backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.int32([3])])[0].tolist() == [-3]


def test_a_model_with_a_seed_repeats_itself(parse):
    model = parse("g (float[8] x) => (float[8] y) { y = RandomUniformLike<seed = 1.0>(x) }")
    assert len({ort.InferenceSession(model).run(None, {"x": [0] * 8})[0].tobytes() for _ in range(2)}) == 1


def test_a_session_outlives_a_write_to_its_file(parse, tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse(DOUBLE))
    session = ort.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(b"another")
    assert session.run({"y": 0}.keys(), {"x": [[1, 2]], "unused": None})[0].tolist() == [[2, 4]]
