"""Trains the digit classifier in this folder, and writes model.onnx, samples.npz and inverted.npz beside this file.

Needs scikit-learn and onnx. The data is scikit-learn's copy of "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0): 8x8 images whose
pixels run from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

BRIGHTEST = 16


def as_onnx(net: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "hidden.weight": net.coefs_[0] / BRIGHTEST,
        "hidden.bias": net.intercepts_[0],
        "output.weight": net.coefs_[1],
        "output.bias": net.intercepts_[1],
    }
    nodes = [
        helper.make_node("Flatten", ["pixels"], ["row"], "flatten"),
        helper.make_node("Gemm", ["row", "hidden.weight", "hidden.bias"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["features"], "relu"),
        helper.make_node("Gemm", ["features", "output.weight", "output.bias"], ["logits"], "output"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax", axis=1),
        helper.make_node("ArgMax", ["logits"], ["digit"], "best", axis=1, keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 8, 8])],
        [
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10]),
            helper.make_tensor_value_info("digit", TensorProto.INT64, ["batch"]),
        ],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    seen, unseen, seen_labels, unseen_labels = train_test_split(pixels, labels, random_state=0)
    net = MLPClassifier([128], max_iter=1000, random_state=0).fit(seen / BRIGHTEST, seen_labels)
    print(f"right on {net.score(unseen / BRIGHTEST, unseen_labels):.1%} of {len(unseen)} unseen images")

    folder = Path(__file__).parent
    onnx.save(as_onnx(net), folder / "model.onnx")
    first_of_each = [list(unseen_labels).index(digit) for digit in range(10)]
    np.savez(folder / "samples.npz", pixels=unseen[first_of_each].reshape(10, 8, 8).astype(np.float32))
    inverted = (BRIGHTEST - unseen).reshape(-1, 8, 8).astype(np.float32)
    np.savez_compressed(folder / "inverted.npz", pixels=inverted, labels=unseen_labels.astype(np.uint8))


if __name__ == "__main__":
    main()
