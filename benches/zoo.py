"""Writes real models as cases: zoo.py DIR [NAME...]. Cases already in DIR are left alone.

Pretrained weights come from the Hugging Face hub, everything else from a fixed seed. Shapes are
static, except in minilm. Both of PyTorch's exporters are used, as their graphs differ a lot.
"""

import argparse
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cases
import numpy as np
import onnx
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

Model = tuple[onnx.ModelProto, cases.Arrays]
Zoo = Mapping[str, Callable[[], Model]]


def image(side: int, batch: int = 1) -> Tensor:
    """Noise at several scales, which is closer to a photograph than white noise is."""
    scales = [torch.randn(batch, 3, cells, cells) for cells in (2, 8, 32, side)]
    return sum(nn.functional.interpolate(s, side, mode="bilinear") for s in scales) / 1.5


def tokens(count: int) -> Tensor:
    """Ids that are ordinary words in every vocabulary used here."""
    return torch.randint(2000, 20000, (1, count))


def calibrated(net: nn.Module, side: int) -> nn.Module:
    """Gives an untrained network batch norms that keep its activations near unit size."""
    net.eval()
    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.5, 1.0)
            nn.init.normal_(norm.bias, 0.3, 0.2)
            norm.momentum = 1.0
            norm.train()
    net(image(side, batch=4))
    return net.eval()


class Call(nn.Module):
    """A network behind a function that takes and returns plain tensors."""

    def __init__(self, net: nn.Module, function: Callable) -> None:
        super().__init__()
        self.net, self.function = net, function

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.function(self.net, *inputs)


def export(net: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], *, dynamo: bool) -> Model:
    """Exports with the default settings, and checks the result against PyTorch."""
    net.eval()
    arguments = tuple(inputs.values())
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        names = {"input_names": list(inputs), "output_names": list(outputs)}
        torch.onnx.export(net, arguments, path, dynamo=dynamo, verbose=False, **names)
        model = onnx.load(path)
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the exporting machine.
    arrays = {name: np.ascontiguousarray(value) for name, value in inputs.items()}
    result = net(*arguments)
    result = [result] if isinstance(result, Tensor) else result
    original = {name: value.numpy() for name, value in zip(outputs, result, strict=True)}
    if problem := cases.difference(cases.unoptimised_outputs(model, arrays), original):
        raise RuntimeError(f"the export disagrees with PyTorch: {problem}")
    return model, arrays


def classifier(net: nn.Module, *, dynamo: bool) -> Model:
    return export(net, {"image": image(224)}, ["logits"], dynamo=dynamo)


def last_logits(net: nn.Module, ids: Tensor) -> Tensor:
    mask = torch.ones(ids.shape, dtype=torch.int64)  # The older exporter fails without one.
    return net(input_ids=ids, attention_mask=mask, use_cache=False, logits_to_keep=1).logits


def minilm() -> Model:
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    mask = (np.arange(128) < 108).astype(np.int64)[None]
    ids = tokens(128).numpy() * mask
    ids[0, 0], ids[0, 107] = 101, 102  # [CLS] and [SEP].
    return model, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def vit() -> Model:
    net = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return classifier(Call(net, lambda net, x: net(x).logits), dynamo=True)


def gpt2_prefill() -> Model:
    net = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    return export(Call(net, last_logits), {"input_ids": tokens(512)}, ["logits"], dynamo=False)


def gpt2_decode() -> Model:
    def flat(cache: transformers.DynamicCache) -> list[Tensor]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def step(net: nn.Module, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2])))
        result = net(input_ids=ids, past_key_values=cache, use_cache=True)
        return result.logits, *flat(result.past_key_values)

    net = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    past = flat(net(input_ids=tokens(511), use_cache=True, logits_to_keep=1).past_key_values)
    slots = [f"{layer}.{part}" for layer in range(net.config.n_layer) for part in ("key", "value")]
    inputs = {"input_ids": tokens(1)} | {f"past.{slot}": value for slot, value in zip(slots, past)}
    return export(Call(net, step), inputs, ["logits", *(f"present.{slot}" for slot in slots)], dynamo=True)


class UNet(nn.Module):
    """Four poolings down, four transposed convolutions up, and a skip connection at each level."""

    def __init__(self, base: int = 16, classes: int = 2) -> None:
        super().__init__()
        widths = [base << level for level in range(4)]
        self.down = nn.ModuleList(self.block(a, b) for a, b in zip([3, *widths], widths))
        self.bottom = self.block(widths[-1], 2 * widths[-1])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in reversed(widths))
        self.up = nn.ModuleList(self.block(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(base, classes, 1)

    @staticmethod
    def block(before: int, after: int) -> nn.Module:
        layers = []
        for width in (before, after):
            layers += [nn.Conv2d(width, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, up in zip(self.grow, self.up):
            x = up(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x)


ZOO: Zoo = {
    "minilm": minilm,
    "resnet18": lambda: classifier(timm.create_model("resnet18.a1_in1k", pretrained=True), dynamo=False),
    "resnet50": lambda: classifier(timm.create_model("resnet50.a1_in1k", pretrained=True), dynamo=True),
    "vit": vit,
    "gpt2-prefill": gpt2_prefill,
    "gpt2-decode": gpt2_decode,
    "mobilenetv2": lambda: classifier(calibrated(torchvision.models.mobilenet_v2(), 224), dynamo=True),
    "densenet121": lambda: classifier(calibrated(torchvision.models.densenet121(), 224), dynamo=False),
    "unet": lambda: export(calibrated(UNet(), 256), {"image": image(256)}, ["logits"], dynamo=False),
}


def write(folder: Path, build: Callable[[], Model]) -> None:
    """Writes one case, unless its outputs could be matched without reading the input."""
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The rounding of some kernels depends on the number of threads.
    with torch.no_grad():
        model, inputs = build()
    expected = cases.unoptimised_outputs(model, inputs)
    if not all(np.isfinite(value).all() for value in expected.values()):
        raise RuntimeError("an output is not finite")
    name, value = next(iter(inputs.items()))
    other = value + 1 if value.dtype.kind == "i" else np.flip(value, -1).copy()
    changed = cases.unoptimised_outputs(model, {**inputs, name: other})
    for output, want in expected.items():
        if np.abs(changed[output] - want).max() < 0.01 * np.abs(want).max():
            raise RuntimeError(f"{output} hardly depends on {name}")
    cases.write(folder, model, inputs, expected)


def main(zoo: Zoo) -> None:
    parser = argparse.ArgumentParser(description="Writes real models as cases.")
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {' '.join(zoo)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in zoo]:
        parser.error(f"no such model: {' '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    for name in args.names or zoo:
        if not (args.dir / name / "expected.npz").exists():  # The file that is written last.
            start = time.monotonic()
            write(args.dir / name, zoo[name])
            print(f"{name}: written in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main(ZOO)
