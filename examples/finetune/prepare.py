"""Makes a sentiment classifier from a pretrained MiniLM, with data to fine-tune it on: prepare.py FOLDER

Writes model.onnx, train.npz and test.npz there. The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0)
in Xenova's ONNX export. The task is to say whether an English word is negative or positive. The labels are the
signs of the ratings in the VADER lexicon, which C. J. Hutto and Eric Gilbert collected from human raters (MIT
licence; "VADER: A Parsimonious Rule-based Model for Sentiment Analysis of Social Media Text", ICWSM 2014).
"""

import sys
import zlib
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS, WIDTH = 8, 384


def encoded(words: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    rows = tokenizer.encode_batch(words)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}


def classifier() -> onnx.ModelProto:
    """The encoder, with a new linear layer on its first token."""
    weight = np.random.default_rng(0).normal(0, 0.02, (2, WIDTH)).astype(np.float32)
    values = {"first": np.array(0), "head.weight": weight, "head.bias": np.zeros(2, np.float32)}
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
    graph.node.append(helper.make_node("Gather", [graph.output[0].name, "first"], ["summary"], "summary", axis=1))
    graph.node.append(helper.make_node("Gemm", ["summary", "head.weight", "head.bias"], ["logits"], "head", transB=1))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch_size", 2]))
    return model


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(classifier(), folder / "model.onnx")

    lines = (files("vaderSentiment") / "vader_lexicon.txt").read_text("utf-8").splitlines()
    ratings = {word: float(rating) for word, rating, *_ in (line.split("\t") for line in lines)}
    words = [word for word in ratings if word.isalpha() and word.islower() and len(word) > 3]
    for name, is_held_out in (("train", False), ("test", True)):
        # Words that begin alike stay together, so that no test word is a mere inflection of a training word.
        chosen = [word for word in words if (zlib.crc32(word[:4].encode()) % 5 == 0) == is_held_out]
        labels = np.array([ratings[word] > 0 for word in chosen], np.int64)
        np.savez(folder / f"{name}.npz", allow_pickle=False, **encoded(chosen), labels=labels)
        print(f"{name}.npz: {len(chosen)} words, {labels.mean():.0%} of them positive")


if __name__ == "__main__":
    main()
