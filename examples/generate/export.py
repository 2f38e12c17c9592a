"""Exports distilgpt2 with a cache of fixed size: export.py DIR [--prompt TEXT] [--tokens N].

Writes DIR/model.onnx, and DIR/job.json with the prompt's tokens, the vocabulary and the tokens that
PyTorch generates. `cargo run --release --example generate DIR` then generates them with popfit.
Needs torch, transformers and onnxscript.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

MODEL = "distilbert/distilgpt2"
CAPACITY = 256


class CachedGpt2(nn.Module):
    """Takes some tokens with their positions, writes their keys and values there, and scores the next."""

    def __init__(self, net: transformers.GPT2LMHeadModel) -> None:
        super().__init__()
        self.net = net

    def forward(self, tokens: Tensor, positions: Tensor, caches: list[Tensor]) -> tuple[Tensor, ...]:
        body, heads = self.net.transformer, self.net.config.n_head
        x = (body.wte(tokens) + body.wpe(positions))[None]
        visible = torch.arange(CAPACITY) <= positions[:, None]
        updated = []
        for block, keys, values in zip(body.h, caches[::2], caches[1::2], strict=True):
            parts = block.attn.c_attn(block.ln_1(x)).chunk(3, -1)
            query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
            updated += [keys.index_copy(2, positions, key), values.index_copy(2, positions, value)]
            attended = nn.functional.scaled_dot_product_attention(query, *updated[-2:], visible)
            x = x + block.attn.c_proj(attended.transpose(1, 2).flatten(2))
            x = x + block.mlp(block.ln_2(x))
        return self.net.lm_head(body.ln_f(x[:, -1])), *updated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--prompt", default="The best way to fit a large model into a small memory is")
    parser.add_argument("--tokens", type=int, default=50)
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    net = transformers.GPT2LMHeadModel.from_pretrained(MODEL).eval()
    prompt = tokenizer(args.prompt, return_tensors="pt")
    length = prompt.input_ids.shape[1]
    if not 0 < length <= CAPACITY - args.tokens:
        parser.error(f"the prompt and the new tokens must fit a cache of {CAPACITY}")

    config = net.config
    slots = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("keys", "values")]
    caches = [torch.zeros(1, config.n_head, CAPACITY, config.n_embd // config.n_head) for _ in slots]
    args.dir.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        CachedGpt2(net).eval(),
        (torch.arange(4), torch.arange(4), caches),
        args.dir / "model.onnx",
        input_names=["tokens", "positions", *(f"past.{slot}" for slot in slots)],
        output_names=["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_shapes=({0: "length"}, {0: "length"}, [{} for _ in slots]),
        verbose=False,
    )

    generated = net.generate(**prompt, max_new_tokens=args.tokens, do_sample=False)
    job = {
        "prompt": prompt.input_ids[0].tolist(),
        "expected": generated[0, length:].tolist(),
        "vocabulary": [tokenizer.decode([token]) for token in range(config.vocab_size)],
    }
    (args.dir / "job.json").write_text(json.dumps(job))


if __name__ == "__main__":
    main()
