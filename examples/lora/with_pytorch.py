"""The same job in PyTorch, for its memory and its time: with_pytorch.py FOLDER [STEPS]"""

import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from export import NextTokens
from torch import Tensor, nn

RANK, RATE = 8, 5e-4


class Adapted(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base, self.a = base, nn.Linear(base.in_features, RANK, bias=False)
        self.b = nn.Linear(RANK, base.out_features, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.b(self.a(x))


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main(folder: Path, steps: int) -> None:
    idle, model = peak_mib(), NextTokens().requires_grad_(False)
    for parent in list(model.llm.model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Adapted(child))
    optimizer = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], RATE)
    data, seconds = {name: torch.from_numpy(own) for name, own in np.load(folder / "train.npz").items()}, []
    for step in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(data["input_ids"][step : step + 1])[0], data["labels"][step])
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        print(f"step {step + 1}: {loss.item():.4f}")
    print(f"median step {statistics.median(seconds):.2f} s; peak {peak_mib()} MiB, of which {idle} before the model")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10)
