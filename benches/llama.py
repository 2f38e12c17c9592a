"""Time `popfit generate` beside llama.cpp, taking turns: llama.py DIR.

DIR is the folder of generation.py. llama.cpp gets the same model at Q4_0, which is written beside it on the first run.
Install llama-cpp-python from its source, so that it is built for this processor. The figures are those of generation.py.
Neither side loads a tokeniser, and llama.cpp keeps its default cache of f16.
"""

import argparse
import ctypes
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import generation
import numpy as np
import versus


def write_gguf(path: Path) -> None:
    import gguf
    import llama_cpp
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config = json.loads(Path(hf_hub_download(generation.SMOLLM, "config.json")).read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with tempfile.NamedTemporaryFile() as floats:
        writer = gguf.GGUFWriter(floats.name, "llama")
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(heads["q_proj"])
        writer.add_head_count_kv(heads["k_proj"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_tokenizer_model("none")
        for name, tensor in load_file(hf_hub_download(generation.SMOLLM, "model.safetensors")).items():
            values = tensor.float().numpy()
            if count := heads.get(name.split(".")[-2]):
                # llama.cpp rotates neighbouring elements, where transformers rotates the two halves of a head.
                values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(floats.name.encode(), bytes(path), ctypes.byref(settings)):
            sys.exit("llama.cpp could not quantise the model")


def be_the_peer(gguf: Path, prompt: list[int], new: int, threads: int) -> None:
    import llama_cpp

    idle, began = versus.status_bytes("VmRSS"), time.perf_counter()
    model = llama_cpp.llama_model_load_from_file(bytes(gguf), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = len(prompt) + new, threads, threads
    context = llama_cpp.llama_init_from_model(model, settings)
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def next_token(tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            sys.exit("llama.cpp could not decode")
        return int(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (vocabulary,)).argmax())

    loaded = time.perf_counter()
    tokens = [next_token(prompt)]
    first = time.perf_counter()
    while len(tokens) < new:
        tokens.append(next_token(tokens[-1:]))
    seconds = {"generate_seconds": time.perf_counter() - first, "prompt_seconds": first - loaded}
    start = {"start_seconds": loaded - began, "resident_bytes": versus.status_bytes("VmHWM") - idle}
    print(json.dumps(seconds | start | {"tokens": tokens}))


def peer_figures(folder: Path, prompt: list[int], new: int, threads: int) -> dict:
    command = [sys.executable, __file__, folder, "--new", new, "--threads", threads, "--as-peer", *prompt]
    return json.loads(subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=128, help="tokens in the prompt")
    parser.add_argument("--new", type=int, default=128, help="tokens to generate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-peer", type=int, nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    gguf = args.dir / "q4_0.gguf"
    if args.as_peer:
        return be_the_peer(gguf, args.as_peer, args.new, args.threads)
    prompt = generation.story(generation.build(args.dir) / "tokenizer.json", args.prompt)
    if not gguf.exists():
        write_gguf(gguf)
    sides = [generation.popfit_figures, peer_figures]
    rounds = [[side(args.dir, prompt, args.new, args.threads) for side in sides] for _ in range(args.rounds)]
    print(f"popfit / llama.cpp, whose file has {gguf.stat().st_size:,} bytes; {args.threads} thread(s)")
    for key, (title, scale) in generation.COLUMNS.items():
        ours, theirs = (min(figures[key] for figures in side) for side in zip(*rounds))
        print(f"{title:12} {ours * scale:7.1f} / {theirs * scale:7.1f} = {ours / theirs:4.2f}")
    print("first tokens:", *(figures["tokens"][:8] for figures in rounds[0]))


if __name__ == "__main__":
    main()
