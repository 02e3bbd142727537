#!/usr/bin/env python3
"""Compares the vision tower's time on the CPU with llama.cpp's, on a square picture of noise.

Each runs on one thread and is timed by the CPU's clock, so other work on the machine counts for
little. llama.cpp comes from the llama-cpp-python package.
"""

import argparse
import ctypes
import importlib
import random
import resource
import subprocess
import time
from pathlib import Path

TOKEN_SIDE = 32  # pixels


def hearth_seconds(args: argparse.Namespace) -> float:
    """A short bench with the picture, less the same without."""

    def bench(*more: str) -> float:
        command = [args.hearth, "bench", args.model, "--mmproj", args.mmproj, *more]
        command += "--device cpu --pool-workers 1 --depth 1 --windows 1 --steps 1 --spec 0".split()
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return bench("--picture-tokens", str(args.side**2)) - bench()


def llama_cpp_seconds(args: argparse.Namespace) -> float:
    llama = importlib.import_module("llama_cpp")
    mtmd = importlib.import_module("llama_cpp.mtmd_cpp")
    model = llama.llama_model_load_from_file(bytes(args.model), llama.llama_model_default_params())
    settings = mtmd.mtmd_context_params_default()
    settings.use_gpu, settings.warmup, settings.n_threads = False, True, 1
    settings.image_min_tokens = settings.image_max_tokens = args.side**2
    context = mtmd.mtmd_init_from_file(bytes(args.mmproj), model, settings)
    side, marker = args.side * TOKEN_SIDE, mtmd.mtmd_default_marker()
    pixels = (ctypes.c_uint8 * (3 * side**2)).from_buffer_copy(random.randbytes(3 * side**2))
    bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(mtmd.mtmd_bitmap_init(side, side, pixels))
    chunks, text = mtmd.mtmd_input_chunks_init(), mtmd.mtmd_input_text(marker, len(marker), 0, 1)
    mtmd.mtmd_tokenize(context, chunks, ctypes.byref(text), bitmaps, 1)
    picture = mtmd.mtmd_input_chunks_get(chunks, 1)  # between its two markers
    assert mtmd.mtmd_input_chunk_get_n_tokens(picture) == args.side**2
    start = time.process_time()
    if mtmd.mtmd_encode_chunk(context, picture):
        raise SystemExit("llama.cpp could not encode the picture")
    return time.process_time() - start


def main() -> None:
    built = Path(__file__).resolve().parents[1] / "build/hearth"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, or its first shard")
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("--side", type=int, default=32, help="of the picture, in tokens")
    parser.add_argument("--hearth", type=Path, default=built, help="the program")
    args = parser.parse_args()
    ours, theirs = hearth_seconds(args), llama_cpp_seconds(args)
    print(f"{args.side**2} tokens, CPU seconds: hearth {ours:.1f}, llama.cpp {theirs:.1f}")


if __name__ == "__main__":
    main()
