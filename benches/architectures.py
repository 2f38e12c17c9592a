"""Writes architectures outside the zoo as cases: architectures.py DIR [NAME...].

All weights come from a fixed seed, and the larger families are cut down in depth or width.
"""

import tempfile
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import timm
import torch
import torchvision
import transformers
import zoo
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import Tensor, nn
from torch.nn import functional
from zoo import Call, Model, calibrated, export, image, tokens


def llama() -> nn.Module:
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 4, "vocab_size": 20001}
    config = transformers.LlamaConfig(num_attention_heads=8, num_key_value_heads=2, **sizes)
    return transformers.LlamaForCausalLM(config)


def llama_prefill() -> Model:
    def logits(net: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
        return net(input_ids=ids, attention_mask=mask, use_cache=False).logits

    inputs = {"input_ids": tokens(256), "attention_mask": (torch.arange(256) < 240).long()[None]}
    return export(Call(llama(), logits), inputs, ["logits"], dynamo=True)


def llama_decode() -> Model:
    def step(net: nn.Module, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2])))
        logits = net(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    slots = [f"{layer}.{part}" for layer in range(4) for part in ("key", "value")]
    inputs = {"input_ids": tokens(1)} | {f"past.{slot}": torch.randn(1, 2, 255, 64) for slot in slots}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    return export(Call(llama(), step), inputs, outputs, dynamo=False)


def states(net: nn.Module, inputs: dict[str, Tensor]) -> Model:
    return export(Call(net, lambda net, *x: net(*x).last_hidden_state), inputs, ["states"], dynamo=False)


def whisper() -> Model:
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=0)
    return states(transformers.WhisperModel(config).encoder, {"features": torch.randn(1, 80, 3000)})


def wav2vec2() -> Model:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 2, "conv_dim": [256] * 7}
    config = transformers.Wav2Vec2Config(num_attention_heads=6, **sizes)
    return states(transformers.Wav2Vec2Model(config), {"audio": torch.randn(1, 32000)})


def bert(length: int) -> Model:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 2}
    net = transformers.BertModel(transformers.BertConfig(num_attention_heads=6, **sizes))
    return states(
        net, {"input_ids": tokens(length), "attention_mask": (torch.arange(length) < length - 4).long()[None]}
    )


def unit(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after), nn.SiLU()
    )


class CrossStage(nn.Module):
    """Half of the channels go through a bottleneck, and all three parts are then mixed."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        half = after // 2
        self.enter, self.leave = unit(before, after), unit(3 * half, after)
        self.bottleneck = nn.Sequential(unit(half, half, 3), unit(half, half, 3))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, changed, changed + self.bottleneck(changed)], 1))


class Detector(nn.Module):
    """A one-stage detector of YOLO's kind: a pooled pyramid, a top-down neck, and boxes as distributions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(nn.Sequential(unit(w // 2, w, 3, 2), CrossStage(w, w)) for w in (32, 64, 128, 256))
        self.pyramid = unit(4 * 256, 256)
        self.neck = nn.ModuleList(CrossStage(3 * w, w) for w in (128, 64))
        self.heads = nn.ModuleList(nn.Sequential(unit(w, 64, 3), nn.Conv2d(64, 64 + 80, 1)) for w in (256, 128, 64))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = [self.stem(x)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        pooled = [features.pop()]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [self.pyramid(torch.cat(pooled, 1))]
        for block in self.neck:
            levels.append(block(torch.cat([functional.interpolate(levels[-1], scale_factor=2.0), features.pop()], 1)))
        sides, scores = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, levels)], 2).split(
            [64, 80], 1
        )
        boxes = (sides.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return boxes, scores.sigmoid()


def deeplab() -> Model:
    net = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return export(
        Call(calibrated(net, 320), lambda net, x: net(x)["out"]), {"image": image(320)}, ["logits"], dynamo=False
    )


def recurrent(net: nn.Module, shape: Sequence[int]) -> Model:
    return export(Call(net, lambda net, x: net(x)[0]), {"frames": torch.randn(*shape)}, ["states"], dynamo=False)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def decoder() -> Model:
    """The image decoder of a diffusion model: group norm, SiLU and nearest upsampling."""

    def normed(before: int, after: int) -> list[nn.Module]:
        return [nn.GroupNorm(32, before), nn.SiLU(), nn.Conv2d(before, after, 3, padding=1)]

    layers: list[nn.Module] = [nn.Conv2d(4, 256, 3, padding=1)]
    for w in (256, 128):
        layers += [
            Residual(*normed(w, w), *normed(w, w)),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(w, w // 2, 3, padding=1),
        ]
    return export(
        nn.Sequential(*layers, *normed(64, 3)), {"latent": torch.randn(1, 4, 24, 24)}, ["image"], dynamo=False
    )


def styler() -> Model:
    """Style transfer: reflected padding, instance norm and transposed convolutions."""

    def conv(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
        return nn.Conv2d(before, after, size, stride, size // 2, padding_mode="reflect")

    def normed(layer: nn.Module) -> nn.Module:
        return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels, affine=True), nn.ReLU())

    layers = [normed(conv(3, 32, 9)), normed(conv(32, 64, 3, 2)), normed(conv(64, 128, 3, 2))]
    layers += [Residual(normed(conv(128, 128, 3)), normed(conv(128, 128, 3))) for _ in range(2)]
    layers += [normed(nn.ConvTranspose2d(w, w // 2, 3, 2, 1, 1)) for w in (128, 64)]
    return export(nn.Sequential(*layers, conv(32, 3, 9)), {"image": image(160)}, ["styled"], dynamo=False)


def vocoder() -> Model:
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, initializer_range=0.05)
    net = transformers.SpeechT5HifiGan(config)
    return export(net, {"features": 4 * torch.randn(1, 64, 80)}, ["audio"], dynamo=False)


def conformer() -> Model:
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2}
    config = transformers.Wav2Vec2BertConfig(num_attention_heads=4, position_embeddings_type="rotary", **sizes)
    return states(transformers.Wav2Vec2BertModel(config), {"features": torch.randn(1, 250, 160)})


def volumes() -> Model:
    """Three-dimensional convolutions and pools, as in medical segmentation."""
    layers = [nn.Conv3d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool3d(2), nn.Conv3d(16, 32, 3, padding=1), nn.ReLU()]
    layers += [
        nn.Conv3d(32, 32, 3, padding=1),
        nn.ReLU(),
        nn.ConvTranspose3d(32, 16, 2, 2),
        nn.ReLU(),
        nn.Conv3d(16, 2, 1),
    ]
    return export(nn.Sequential(*layers), {"scan": torch.randn(1, 1, 32, 48, 48)}, ["logits"], dynamo=False)


def classifier(name: str, **options: object) -> Callable[[], Model]:
    return lambda: zoo.classifier(calibrated(timm.create_model(name, **options), 224), dynamo=False)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs: dict[str, np.ndarray]) -> None:
        self.left = [inputs]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self.left.pop() if self.left else None


def quantised(model: Model, *, dynamic: bool) -> Model:
    """Weights get seven bits, since with eight ONNX Runtime's sums saturate on AVX2."""
    with tempfile.TemporaryDirectory() as folder:
        path, options = f"{folder}/model.onnx", {"per_channel": True, "reduce_range": True}
        if dynamic:
            quantization.quantize_dynamic(model[0], path, **options)
        else:
            quantization.quantize_static(model[0], path, Samples(dict(model[1])), **options)
        return onnx.load(path), model[1]


def halved(model: Model) -> Model:
    inputs = {name: value.astype(np.float16) if value.dtype.kind == "f" else value for name, value in model[1].items()}
    return convert_float_to_float16(model[0]), inputs


ARCHITECTURES: zoo.Zoo = {
    "llama-prefill": llama_prefill,
    "llama-decode": llama_decode,
    "whisper-encoder": whisper,
    "wav2vec2": wav2vec2,
    "detector": lambda: export(calibrated(Detector(), 320), {"image": image(320)}, ["boxes", "scores"], dynamo=False),
    "deeplabv3": deeplab,
    "lstm": lambda: recurrent(nn.LSTM(80, 256, 2, bidirectional=True), (200, 1, 80)),
    "gru": lambda: recurrent(nn.GRU(128, 256, 2), (100, 8, 128)),
    "bert-int8": lambda: quantised(bert(64), dynamic=True),
    "resnet-qdq": lambda: quantised(classifier("resnet18")(), dynamic=False),
    "resnet-int8": lambda: quantised(classifier("resnet18")(), dynamic=True),
    "bert-f16": lambda: halved(bert(128)),
    "llama-decode-f16": lambda: halved(llama_decode()),
    "swin": classifier("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2)),
    "convnext": classifier("convnext_pico", ls_init_value=0.5),
    "shufflenet": lambda: zoo.classifier(calibrated(torchvision.models.shufflenet_v2_x1_0(), 224), dynamo=False),
    "efficientnet": classifier("efficientnet_b0"),
    "resnext": classifier("resnext50_32x4d", layers=(1, 1, 1, 1), zero_init_last=False),
    "regnet": classifier("regnety_004", zero_init_last=False),
    "image-decoder": decoder,
    "styler": styler,
    "vocoder": vocoder,
    "conformer": conformer,
    "volumes": volumes,
}

if __name__ == "__main__":
    zoo.main(ARCHITECTURES)
