"""Runs classifiers in ONNX Runtime and prints their accuracy: score.py DATA.npz MODEL.onnx..."""

import sys

import numpy as np
import onnxruntime


def main() -> None:
    inputs = dict(np.load(sys.argv[1]))
    labels = inputs.pop("labels")
    for path in sys.argv[2:]:
        logits = onnxruntime.InferenceSession(path).run(None, inputs)[0]
        print(f"{path}: right on {np.mean(logits.argmax(1) == labels):.1%} of {len(labels)} examples")


if __name__ == "__main__":
    main()
