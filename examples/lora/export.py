"""Exports SmolLM2-135M for training, with text to tune it on: export.py FOLDER [TEXT...]

Writes model.onnx, train.npz and test.npz there. The model is HuggingFaceTB/SmolLM2-135M-Instruct (Apache 2.0). The text is that of the
files, or else the reference manual that comes with Python. Its last tenth is kept from training.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, MOST_UNSEEN = 128, 16


class NextTokens(torch.nn.Module):
    """From tokens to logits, with no cache."""

    def __init__(self) -> None:
        super().__init__()
        self.llm = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
        self.register_buffer("mask", torch.full((1, 1, TOKENS, TOKENS), torch.finfo(torch.float32).min).triu(1))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.llm(input_ids, attention_mask=self.mask, use_cache=False).logits


def sequences(text: str) -> np.ndarray:
    """Each has one more token, for the last label."""
    ids = np.array(AutoTokenizer.from_pretrained(REPOSITORY)(text, verbose=False).input_ids, np.int64)
    return ids[: len(ids) // (TOKENS + 1) * (TOKENS + 1)].reshape(-1, TOKENS + 1)


def main(folder: Path, files: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The manual repeats some passages under several topics.
    passages = dict.fromkeys(passage for topic in topics.values() for passage in topic.split("\n\n"))
    rows = sequences("\n\n".join([Path(file).read_text() for file in files] or passages))
    first_unseen = len(rows) * 9 // 10
    for name, own in {"train": rows[:first_unseen], "test": rows[first_unseen:][:MOST_UNSEEN]}.items():
        np.savez(folder / f"{name}.npz", input_ids=own[:, :-1], labels=own[:, 1:])
    # Without folding, the matrices keep their names and the embedding stays tied.
    torch.onnx.export(
        NextTokens().eval(),
        (torch.from_numpy(rows[:1, :-1]),),
        folder / "model.onnx",
        input_names=["input_ids"],
        output_names=["logits"],
        opset_version=18,
        dynamo=False,
        do_constant_folding=False,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
