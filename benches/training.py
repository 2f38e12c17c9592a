"""Train the same models with PyTorch and with `popfit train`: training.py [NAME...] [--flags='...'].

Compares every step's loss, the trained model as ONNX Runtime runs it, step time and peak resident
memory (PyTorch's less its start-up). Exits 0 when the numbers agree and the ratios are in bounds.
With --halve, popfit trains again with half of that arena as its budget, and is held against itself.
"""

import argparse
import json
import multiprocessing
import shlex
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import cases
import numpy as np
import onnx
import torch
import versus
from torch import Tensor, nn

STEPS, THREADS = 12, 2


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.reshape(*x.shape[:2], 4, -1).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        return self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class MeanOverTokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def mlp() -> tuple[nn.Module, Tensor]:
    return nn.Sequential(
        nn.Linear(784, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 10)
    ), torch.randn(3 * 128, 784)


def cnn() -> tuple[nn.Module, Tensor]:
    def unit(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(4, after), nn.ReLU()]

    stages = [
        nn.Sequential(*unit(a, b), Residual(*unit(b, b), *unit(b, b)), nn.MaxPool2d(2))
        for a, b in ((3, 32), (32, 64), (64, 128))
    ]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)), torch.randn(
        3 * 16, 3, 64, 64
    )


def transformer() -> tuple[nn.Module, Tensor]:
    blocks = [
        nn.Sequential(
            Residual(nn.LayerNorm(256), Attention(256)),
            Residual(nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)),
        )
        for _ in range(6)
    ]
    return nn.Sequential(
        nn.Embedding(1000, 256), *blocks, nn.LayerNorm(256), MeanOverTokens(), nn.Linear(256, 10)
    ), torch.randint(1000, (3 * 8, 256))


MODELS = {
    "mlp": (mlp, "sgd", {"lr": 0.02, "momentum": 0.9, "weight_decay": 1e-3}),
    "cnn": (cnn, "sgd", {"lr": 0.01}),
    "transformer": (transformer, "adamw", {"lr": 1e-4}),
}


def prepared(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    """The model and three batches. No two parameters are equal, so the exporter merges none."""
    torch.manual_seed(0)
    model, data = MODELS[name][0]()
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.02 * torch.randn_like(parameter)
    return model, data, torch.randint(10, (len(data),))


def with_pytorch(name: str) -> dict:
    torch.set_num_threads(THREADS)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()  # its lazy imports are start-up too
    idle = versus.status_bytes("VmRSS")
    model, data, labels = prepared(name)
    _, kind, settings = MODELS[name]
    optimizer = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[kind](model.parameters(), **settings)
    losses, times = [], []
    for x, y in list(zip(data.chunk(3), labels.chunk(3))) * (STEPS // 3):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
        losses.append(loss.item())
    return {
        "losses": losses,
        "median_seconds": statistics.median(times),
        "resident_bytes": versus.status_bytes("VmHWM") - idle,
        "logits": model(data.chunk(3)[0]).detach().numpy(),
    }


def with_popfit(name: str, folder: Path, flags: list[str]) -> dict:
    model, data, labels = prepared(name)
    _, kind, settings = MODELS[name]
    first = data.chunk(3)[0]
    torch.onnx.export(
        model,
        (first,),
        folder / "model.onnx",
        input_names=["x"],
        output_names=["logits"],
        opset_version=18,
        dynamo=False,
    )
    np.savez(folder / "data.npz", x=data.numpy(), labels=labels.numpy())
    options = {
        "data": folder / "data.npz",
        "out": folder / "trained.onnx",
        "batch": len(first),
        "steps": STEPS,
        "loss": "cross-entropy",
        "optimizer": kind,
        "threads": THREADS,
        **settings,
    }
    report = versus.measured(
        [
            "train",
            folder / "model.onnx",
            *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()),
            *flags,
        ]
    )
    return report | cases.unoptimised_outputs(onnx.load(folder / "trained.onnx"), {"x": first.numpy()})


def agree(ours: dict, theirs: dict) -> bool:
    return len(ours["losses"]) == STEPS and all(
        np.allclose(ours[key], theirs[key], 5e-3, 5e-3) for key in ("losses", "logits")
    )


def halved(names: list[str], slowdown: float) -> int:
    held = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            free = with_popfit(name, Path(scratch), [])
            fitted = with_popfit(name, Path(scratch), [f"--budget={free['arena_bytes'] // 2}"])
        size, step = (fitted[key] / free[key] for key in ("arena_bytes", "median_seconds"))
        held += agree(fitted, free) and size <= 0.5 and step <= slowdown
        print(
            f"{name:12} {'agrees' if agree(fitted, free) else 'DIFFERS'}, arena {fitted['arena_bytes']:,} = {size:.2f}, time x{step:.2f}"
        )
    print(f"{held} of {len(names)} train in half the arena within x{slowdown}")
    return int(held < len(names))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--flags", default="", help="passed on to popfit")
    parser.add_argument("--time", type=float, default=1.0, help="highest geometric mean of step time that passes")
    parser.add_argument("--memory", type=float, default=0.5, help="the same for peak resident memory")
    parser.add_argument("--halve", type=float, metavar="SLOWDOWN")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.halve:
        return halved(args.names, args.halve)
    agreed, ratios = 0, []
    for name in args.names:
        with multiprocessing.get_context("spawn").Pool(1) as fresh, tempfile.TemporaryDirectory() as scratch:
            theirs = fresh.apply(with_pytorch, (name,))
            ours = with_popfit(name, Path(scratch), shlex.split(args.flags))
        same = agree(ours, theirs)
        agreed += same
        ratios.append([ours[key] / theirs[key] for key in ("median_seconds", "resident_bytes")])
        print(
            f"{name:12} {'agrees' if same else 'DIFFERS'}, step ms {ours['median_seconds'] * 1e3:.0f} / {theirs['median_seconds'] * 1e3:.0f},",
            f"MiB {ours['resident_bytes'] >> 20} / {theirs['resident_bytes'] >> 20}, arena {ours['arena_bytes']:,}",
        )
        if not same:
            print(json.dumps({"popfit": ours["losses"], "pytorch": theirs["losses"]}))
    step, memory = map(statistics.geometric_mean, zip(*ratios))
    print(f"{agreed} of {len(ratios)} agree with PyTorch; step time {step:.2f}, memory {memory:.2f}")
    return int(agreed < len(ratios) or step > args.time or memory > args.memory)


if __name__ == "__main__":
    sys.exit(main())
