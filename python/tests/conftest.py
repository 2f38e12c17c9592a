from pathlib import Path

import numpy as np
import onnx.parser
import pytest

DIGITS = Path(__file__).parents[2] / "examples" / "digits"


@pytest.fixture(scope="session")
def digits():
    return DIGITS / "model.onnx"


@pytest.fixture(scope="session")
def pixels():
    """The digits from 0 to 9."""
    return np.load(DIGITS / "samples.npz")["pixels"]


@pytest.fixture(scope="session")
def parse():
    """A model's bytes, from ONNX's text for its graph."""
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>'
    return lambda graph: onnx.parser.parse_model(header + graph).SerializeToString()
