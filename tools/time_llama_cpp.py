#!/usr/bin/env python3
"""Times llama.cpp on a card as `hearth bench` times hearth: a prompt, then steps of 1 and 4 tokens.

It needs llama-cpp-python, built with CUDA. The experts stay in pinned RAM, behind llama.cpp's cache
of them in VRAM. Tokens are random, and a step includes the copy of its logits to the host. With
tests/stand_in's preload library in LD_PRELOAD it runs on the stand-in.
"""

import argparse
import ctypes
import importlib
import random
import statistics
import time
from typing import Any

BATCH, WARM_STEPS = 4096, 24
llama = importlib.import_module("llama_cpp")


class Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def load(path: str) -> Any:
    in_ram = llama.llama_cpp._lib.ggml_backend_cpu_buffer_type
    in_ram.restype = ctypes.c_void_p
    rules = (Override * 2)(Override(rb"ffn_(up|down|gate|gate_up)_exps", in_ram()), Override())
    options = llama.llama_model_default_params()
    options.n_gpu_layers = 999
    options.tensor_buft_overrides = ctypes.addressof(rules)
    options.load_mode = llama.LLAMA_LOAD_MODE_NONE  # so that the experts are pinned
    return llama.llama_model_load_from_file(path.encode(), options)


class Reader:
    def __init__(self, args: argparse.Namespace) -> None:
        model = load(args.model)
        options = llama.llama_context_default_params()
        options.n_ctx = args.depth + 5 * (WARM_STEPS + args.steps)
        options.n_batch = options.n_ubatch = BATCH
        options.n_threads = options.n_threads_batch = args.threads
        options.moe_cache_size = args.cache_mib << 20
        self.context = model and llama.llama_init_from_model(model, options)
        if not self.context:
            raise SystemExit(f"llama.cpp cannot load {args.model}")
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.random = random.Random(1)

    def seconds(self, count: int, all_logits: bool = False) -> float:
        tokens = (ctypes.c_int32 * count)(*self.random.choices(range(self.vocabulary), k=count))
        wanted = (ctypes.c_int8 * count)(*[1] * count)
        batch = llama.llama_batch_get_one(tokens, count)
        if all_logits:
            batch.logits = wanted
        start = time.perf_counter()
        if llama.llama_decode(self.context, batch):
            raise SystemExit("llama.cpp has failed to decode")
        llama.llama_synchronize(self.context)
        return time.perf_counter() - start

    def forget(self) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(self.context), True)


def set_crowd(works: bool) -> None:
    program = ctypes.CDLL(None)
    if hasattr(program, "stand_in_crowd"):
        program.stand_in_crowd(works)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file, or its first shard")
    parser.add_argument("--cache-mib", type=int, default=6656, help="of experts in VRAM")
    parser.add_argument("--threads", type=int, default=6)
    parser.add_argument("--depth", type=int, default=4096, help="tokens in the prompt")
    parser.add_argument("--steps", type=int, default=64, help="of each size, that are timed")
    args = parser.parse_args()

    start = time.perf_counter()
    llama.llama_backend_init()
    reader = Reader(args)
    reader.seconds(32)
    print(f"start to first token {time.perf_counter() - start:.1f} s", flush=True)
    reader.forget()
    batches = [min(BATCH, args.depth - first) for first in range(0, args.depth, BATCH)]
    print(f"prompt of {args.depth}: {args.depth / sum(map(reader.seconds, batches)):.0f} tok/s")
    set_crowd(True)
    for tokens in (1, 4):
        steps = [reader.seconds(tokens, all_logits=True) for _ in range(WARM_STEPS + args.steps)]
        print(f"window of {tokens}: {1e3 * statistics.median(steps[WARM_STEPS:]):.2f} ms")
    set_crowd(False)


if __name__ == "__main__":
    main()
