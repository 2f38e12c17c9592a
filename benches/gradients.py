"""Gradient cases from PyTorch's autograd: gradients.py DIR [SEED]. Check with check.py --flags=--grad."""

import io
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import cases
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

ROWS = torch.tensor([[4, 0, 4], [2, 2, 1]])


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (t.reshape(2, 9, 3, 4).transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


FUNCTIONS: dict[str, tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = {
    "broadcast": (lambda a, b, c: (a * b - c) / (b * b + 1), [(2, 1, 5), (3, 1), ()]),
    "used_many_times": (lambda x: x * x + x.tanh() @ x.T - x.T, [(6, 6)]),
    "activations": (lambda x: F.gelu(x) + F.silu(x) * F.hardswish(2 * x) + F.leaky_relu(x) + F.softplus(x) + x.clamp(-1, 0.5), [(7, 9)]),
    "maths": (lambda x: (x.abs() + 1).log().sqrt() + x.exp() * x.sin() + x.atan() + x**3 + x.round(), [(5, 8)]),
    "select": (lambda a, b: torch.where(a > b, a * 2, b) + torch.maximum(a, -b), [(4, 6), (6,)]),
    "transpose_reshape": (lambda x: x.permute(2, 0, 1).reshape(5, -1).sigmoid(), [(3, 4, 5)]),
    "overlapping_slices": (lambda x: x[:, 1:7] * x[:, :12:2] + x[:, 3:9].flip(1), [(4, 13)]),
    "concat_split": (lambda a, b: torch.cat([a, b, a], 1).split([5, 6], 1)[1].tanh(), [(2, 3), (2, 5)]),
    "pad_expand": (lambda x: F.pad(x, (1, 2), value=0.5).expand(3, 4, 8).tanh(), [(4, 5)]),
    "repeated_rows": (lambda table: F.embedding(ROWS, table).tanh(), [(6, 5)]),
    "reductions": (lambda x: x.sum(0) * x.mean((0, 2))[:, None] + x.amax(0), [(3, 4, 5)]),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(-1), [(3, 7, 5)]),
    "batched_matmul": (lambda a, b, v: a @ b @ v, [(2, 1, 5, 7), (3, 7, 4), (4,)]),
    "linear": (F.linear, [(5, 19), (33, 19), (33,)]),
    "conv": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2), [(2, 6, 12, 11), (10, 3, 3, 3), (10,)]),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=9), [(1, 9, 10, 10), (9, 1, 3, 3)]),
    "conv1d": (lambda x, w: F.conv1d(x, w, padding=2), [(2, 4, 17), (6, 4, 5)]),
    "conv_transpose": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1), [(1, 4, 5, 6), (4, 7, 3, 3)]),
    "pools": (lambda x: F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1) + F.adaptive_avg_pool2d(x, 1), [(2, 3, 9, 8)]),
    "resize": (lambda x: F.interpolate(x, scale_factor=2.0) * F.interpolate(x, scale_factor=2.0, mode="bilinear"), [(1, 2, 4, 5)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (21,), w, b), [(2, 5, 21), (21,), (21,)]),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), [(2, 6, 4, 5), (6,), (6,)]),
    "attention": (attention, [(2, 9, 12)] * 3),
}


class Wrapped(torch.nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def main(folder: Path, seed: int) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    for name, (function, shapes) in FUNCTIONS.items():
        inputs = {f"x{i}": torch.randn(shape, requires_grad=True) for i, shape in enumerate(shapes)}
        file = io.BytesIO()
        torch.onnx.export(Wrapped(function), tuple(inputs.values()), file, input_names=list(inputs),
                          output_names=["y"], opset_version=18, dynamo=False)
        y = function(*inputs.values())
        upstream = torch.randn(y.shape)
        gradients = dict(zip((f"{x}.grad" for x in inputs), torch.autograd.grad(y, list(inputs.values()), upstream)))
        given, expected = ({key: value.detach().numpy() for key, value in side.items()}
                           for side in (inputs | {"y.grad": upstream}, {"y": y} | gradients))
        cases.write(folder / name, onnx.load_from_string(file.getvalue()), given, expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
