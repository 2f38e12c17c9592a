"""Write small cases for `com.microsoft` and `ai.onnx.ml`, with ONNX Runtime's results: extensions.py DIR.

DIR/microsoft has each op with its optional inputs and outputs. DIR/ml has scikit-learn's estimators as it exports them.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import numpy as np
import onnx
import skl2onnx
from onnx import helper, numpy_helper
from sklearn import base, datasets, ensemble, impute, linear_model, preprocessing, svm, tree

Case = tuple[onnx.ModelProto, cases.Arrays]
rng = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return (rng.integers(-8, 9, shape) / 4).astype(np.float32)


def scales(*shape: int) -> np.ndarray:
    return np.asarray(rng.integers(1, 20, shape) / 97, np.float32)


def codes(*shape: int) -> np.ndarray:
    return np.asarray(rng.integers(0, 256, shape), np.uint8)


def ints(values: object, dtype: type = np.int32) -> np.ndarray:
    return np.array(values, dtype)


def op(name: str, inputs: list[np.ndarray | None], given: int = 1, outputs: str = "y", **attributes: Any) -> Case:
    """The first `given` inputs come at run time, and the rest are weights. An underscore leaves an output out."""
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    results = ["" if letter == "_" else letter for letter in outputs]
    fed = {own: value for own, value in zip(names, inputs[:given]) if value is not None}
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain="com.microsoft", **attributes)],
        name,
        [
            helper.make_tensor_value_info(own, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for own, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(result) for result in results if result],
        [numpy_helper.from_array(x, own) for own, x in zip(names[given:], inputs[given:]) if x is not None],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), fed


def attentions() -> Iterator[Case]:
    x, projection = floats(2, 2, 2), [floats(2, 6), floats(6)]
    for mask in (None, ints([2, 1]), ints([2, 2, 1, 0]), ints([[1, 1], [0, 1]]), ints([[[1, 0], [1, 1]]] * 2)):
        yield op("Attention", [x, *projection, mask], 4, num_heads=1)
    past = floats(2, 2, 2, 1, 1)
    yield op("Attention", [x, *projection, None, past], 5, "yp", num_heads=2, unidirectional=1)
    yield op("Attention", [x, *projection, None, None, floats(1, 2, 2, 2)], 6, num_heads=2)
    yield op("Attention", [x, *projection], num_heads=1, qkv_hidden_sizes=[1, 1, 4], scale=0.25)
    quantised = [codes(1, 2, 2), codes(2, 6), floats(6), scales() / 8, scales(6) / 8, None, codes(), codes(6)]
    yield op("QAttention", quantised, num_heads=2)
    q, k, v = floats(1, 2, 4), floats(1, 3, 4), floats(1, 3, 2)
    yield op("MultiHeadAttention", [q, k, v, floats(10), ints([[1, 0, 1]]), floats(1, 1, 2, 3)], 6, num_heads=2)
    yield op("MultiHeadAttention", [q, floats(1, 2, 3, 2), floats(1, 2, 3, 2)], 3, num_heads=2)
    pasts = [floats(1, 2, 1, 2), floats(1, 2, 1, 2)]
    yield op("MultiHeadAttention", [q, -q, q, None, None, None, *pasts], 8, "ykv", num_heads=2, unidirectional=1)
    tables = [floats(4, 1), floats(4, 1)]
    yield op("RotaryEmbedding", [q, ints([1], np.int64), *tables], 2)
    yield op("RotaryEmbedding", [q, ints([[3, 0]], np.int64), floats(4, 2), floats(4, 2)], 2, interleaved=1)
    yield op("RotaryEmbedding", [q, ints([[3, 0]], np.int64), *tables], 2, num_heads=1, rotary_embedding_dim=2)


def grouped_attentions() -> Iterator[Case]:
    def case(past: int, new: int, *rest: np.ndarray | None, room: int = 0, width: int = 8, **attributes: Any) -> Case:
        parts: list[np.ndarray | None] = [floats(1, new, 2 * width), floats(1, new, width), floats(1, new, width)]
        if attributes.get("do_rotary"):
            parts = [floats(1, new, 4 * width), None, None]
        caches = [floats(1, 1, past + room, width) for _ in "kv"]
        for cache in caches:
            cache[:, :, past:] = 0
        inputs = [*parts, *caches, ints([past + new - 1]), ints(past + new), *rest]
        return op("GroupQueryAttention", inputs, 6, "ykv", num_heads=2, kv_num_heads=1, **attributes)

    yield from (case(0, 2), case(1, 1), case(1, 2), case(1, 1, room=2), case(2, 2, local_window_size=2))
    yield from (case(1, 1, softcap=0.5, scale=0.25), case(1, 1, smooth_softmax=1))
    yield case(1, 1, None, None, None, floats(1, 2, 1, 2), floats(2))
    yield case(1, 1, floats(2, 8), floats(2, 8), width=16, do_rotary=1)
    yield case(0, 2, floats(2, 8), floats(2, 8), width=16, do_rotary=1, rotary_interleaved=1)
    yield case(1, 1, floats(2, 8), floats(2, 8), ints([[0]], np.int64), width=16, do_rotary=1)


def fused() -> Iterator[Case]:
    x = floats(1, 2, 3)
    yield from (op("Gelu", [x]), op("BiasGelu", [x, floats(3)]), op("FastGelu", [x, floats(3)]), op("QuickGelu", [x]))
    yield op("SkipLayerNormalization", [x, floats(2, 3), floats(3), floats(3), floats(3)], 2, "y__s", epsilon=0.25)
    yield op("SkipSimplifiedLayerNormalization", [x, floats(1, 2, 3), floats(3), floats(3)], 2, "y__s", epsilon=0.25)
    tables = [floats(3, 3), floats(2, 3), floats(2, 3), floats(3), floats(3)]
    yield op("EmbedLayerNormalization", [ints([[2, 0]]), ints([[0, 1]]), *tables, ints([[1, 0]])], 2, "yms")
    yield op(
        "EmbedLayerNormalization", [ints([[2, 0]]), None, *tables[:2], None, *tables[3:], None, ints([[1, 0]])], 1, "ym"
    )
    convolved = [floats(1, 1, 2, 3), floats(2, 1, 2, 2), floats(2)]
    yield op("FusedConv", [*convolved, floats(1, 2, 1, 2)], activation="Relu")
    yield op("FusedConv", convolved, activation="HardSigmoid", activation_params=[0.25, 0.5])
    yield op("FusedConv", convolved, activation="Clip", activation_params=[-0.5, 1.0])
    yield op(
        "FusedGemm", [floats(2, 3), floats(2, 3), floats(2)], transB=1, activation="LeakyRelu", activation_alpha=0.5
    )
    yield op("FusedMatMul", [floats(2, 2, 3), floats(2, 2, 1)], 2, transA=1, transBatchA=1, alpha=0.5)


def quantised() -> Iterator[Case]:
    def tensor(*shape: int) -> list[np.ndarray | None]:
        return [codes(*shape), scales(), codes()]

    result = [np.array(0.37, np.float32), np.array(120, np.uint8)]
    yield from (op(name, [*tensor(2, 3), *tensor(3), *result]) for name in ("QLinearAdd", "QLinearMul"))
    yield op("QLinearLeakyRelu", [*tensor(6), *result], alpha=0.25)
    share = [np.array(1 / 256, np.float32), np.array(0, np.uint8)]
    yield from (
        op("QLinearSigmoid", [*tensor(6), *share]),
        op("QLinearSoftmax", [*tensor(2, 3), *share], axis=-1, opset=13),
    )
    yield op("QLinearAveragePool", [*tensor(1, 1, 2, 3), *result], kernel_shape=[2, 2], pads=[1, 0, 0, 0])
    yield op("QLinearGlobalAveragePool", [*tensor(1, 2, 2, 2), *result], channels_last=1)
    yield op("QLinearConcat", [*result, *tensor(1, 2), *tensor(1, 3)], 3, axis=1)
    yield op("QLinearWhere", [np.array([True, False, True]), *tensor(3), *tensor(3), *result])
    yield op("NhwcMaxPool", [codes(1, 2, 3, 2)], kernel_shape=[2, 2])
    product = [*tensor(2, 3), codes(2, 3), scales(2) / 8, codes(2), ints([40, -900])]
    yield from (op("QGemm", product, transB=1, alpha=0.5), op("QGemm", [*product, *result], transB=1))
    yield op("MatMulIntegerToFloat", [codes(2, 3), codes(3, 2), scales(1), scales(2), codes(1), codes(2), floats(2)])
    yield op("DynamicQuantizeMatMul", [floats(2, 3), codes(3, 2), scales(2), codes(2), floats(2)])
    for bits, zeros in ((4, None), (4, codes(2)), (4, floats(2, 2)), (2, codes(2)), (8, codes(4))):
        inputs = [floats(1, 18), codes(2, 2, 2 * bits), scales(2, 2), zeros, None, floats(2)]
        yield op("MatMulNBits", inputs, K=18, N=2, bits=bits, block_size=16)
    for zeros in (None, codes(2, 1)):
        yield op("GatherBlockQuantized", [codes(2, 8), ints([-1], np.int64), scales(2, 1), zeros], 2, block_size=16)


def estimators() -> Iterator[tuple[str, Case]]:
    rows, classes = datasets.load_iris(return_X_y=True)
    rows = (rows - rows.mean(0)).astype(np.float32)  # Otherwise the sums of an SVM cancel, and magnify any rounding.
    kernels = ("linear", "poly", "rbf", "sigmoid")
    classifiers = [
        *(svm.SVC(kernel=kernel, gamma=0.05, probability=odds) for kernel in kernels for odds in (False, True)),
        *(
            svm.LinearSVC(),
            linear_model.LogisticRegression(),
            linear_model.RidgeClassifier(),
            tree.DecisionTreeClassifier(),
        ),
        *(ensemble.RandomForestClassifier(5), ensemble.GradientBoostingClassifier(n_estimators=5)),
        *(ensemble.ExtraTreesClassifier(5), ensemble.AdaBoostClassifier(n_estimators=5)),
    ]
    others = [
        *(svm.SVR(kernel=kernel, gamma=0.05) for kernel in kernels),
        *(svm.OneClassSVM(), linear_model.Ridge(), ensemble.RandomForestRegressor(5)),
        *(
            ensemble.GradientBoostingRegressor(n_estimators=5),
            preprocessing.StandardScaler(),
            preprocessing.MinMaxScaler(),
        ),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
        *(preprocessing.Binarizer(threshold=0.5), impute.SimpleImputer()),
    ]
    fits = [(own, targets) for own in classifiers for targets in (classes * 3 + 1, classes % 2)]
    for number, (estimator, targets) in enumerate(fits + [(own, classes) for own in others]):
        np.random.seed(number)
        options = {"zipmap": False} if hasattr(estimator, "predict_proba") or isinstance(estimator, svm.SVC) else None
        model = skl2onnx.to_onnx(base.clone(estimator).fit(rows, targets), rows[:1], options=options)
        yield f"{type(estimator).__name__}-{number}", (model, {"X": rows[::7] + np.float32(0.03)})


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    ops = enumerate([*attentions(), *grouped_attentions(), *fused(), *quantised()])
    named = [(f"microsoft/{case[0].graph.name}-{number}", case) for number, case in ops]
    for name, (model, inputs) in named + [(f"ml/{name}", case) for name, case in estimators()]:
        cases.write(folder / name, model, inputs, cases.unoptimised_outputs(model, inputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
