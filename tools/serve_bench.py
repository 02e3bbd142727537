#!/usr/bin/env python3
"""Time `hearth serve` from outside, through /v1/completions with random token ids.

It starts the server itself, with a cache folder of its own. Options after -- go to the server.

    serve_bench.py follow-up MODEL -- --vram-budget-mib 16384
    serve_bench.py parallel MODEL

follow-up   the wait for the first token when a long history gets a few more tokens: straight
            away, as a retry, after another conversation has had the card, after a restart, and
            after sleep. Also the wait after a start, and after sleep, for a prompt of 32 tokens
parallel    tokens a second of several requests at once, against one without drafts
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]


@dataclass
class Reply:
    sent: float
    first_token: float
    ended: float
    cached: int
    tokens: int


def complete(port: int, prompt: list[int], tokens: int, logprobs: bool = False) -> Reply:
    """With `logprobs`, each token makes an event, even one that is only part of a character."""
    body = {
        "prompt": prompt,
        "max_tokens": tokens,
        "temperature": 1,
        "seed": 1,
        "logprobs": 0 if logprobs else None,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    data, first = json.dumps(body), 0.0
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        sent = time.monotonic()
        connection.request("POST", "/v1/completions", data)
        response = connection.getresponse()
        for line in response if response.status == 200 else []:
            event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            if "error" in event:
                sys.exit(f"the request failed: {event['error']['message']}")
            for choice in event.get("choices", []):
                if choice["text"] or choice["finish_reason"] or "logprobs" in choice:
                    first = first or time.monotonic()
            if usage := event.get("usage"):
                cached = usage["prompt_tokens_details"]["cached_tokens"]
                return Reply(sent, first, time.monotonic(), cached, usage["completion_tokens"])
        sys.exit(f"no reply: {response.status} {response.read().decode()}")


@contextlib.contextmanager
def server(args: argparse.Namespace, *options: object) -> Iterator[int]:
    """Gives the port of a server that is ready, and passes its log on."""
    command = [args.hearth, "serve", args.model, "--port", 0, *options, *args.server_options]
    env = os.environ | {"HEARTH_API_KEY": ""}
    with subprocess.Popen(map_str(command), stderr=subprocess.PIPE, text=True, env=env) as process:
        assert process.stderr
        port = 0
        for line in process.stderr:
            sys.stderr.write(line)
            if line.startswith("address"):
                port = int(line.rsplit(":", 1)[1])
            if line == "ready\n":
                break
        else:
            sys.exit("the server did not start")
        relay = threading.Thread(target=sys.stderr.writelines, args=[process.stderr])
        relay.start()
        try:
            yield port
        finally:
            process.terminate()
            relay.join()


def map_str(words: list[object]) -> list[str]:
    return [str(word) for word in words]


def random_ids(rng: random.Random, args: argparse.Namespace, count: int) -> list[int]:
    return [rng.randrange(args.vocabulary) for _ in range(count)]


def forget_pages(folder: Path) -> None:
    """So that the checkpoints come from the disk, as after a reboot."""
    for path in folder.rglob("*.checkpoint"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def put_to_sleep(port: int) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/sleep")
        if (response := connection.getresponse()).status != 200:
            sys.exit(f"the server did not sleep: {response.read().decode()}")


def follow_up(args: argparse.Namespace) -> Figures:
    rng, figures = random.Random(1), Figures()
    prompt = random_ids(rng, args, args.history)

    def measure(name: str, port: int, more: int) -> None:
        prompt.extend(random_ids(rng, args, more))
        reply = complete(port, prompt, 8, logprobs=True)
        figures[f"{name}_s"] = reply.first_token - reply.sent
        figures[f"{name}_tokens_read"] = len(prompt) - reply.cached
        time.sleep(0.5)  # a client's turn, in which the reply's checkpoint is copied

    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        options = ["--cache-dir", folder]
        with server(args, *options) as port:
            measure("history", port, 0)
            measure("follow_up", port, args.more)
            measure("retry", port, 0)
            complete(port, random_ids(rng, args, args.more), 8)
            measure("after_other", port, args.more)
            stopping = time.monotonic()
        figures["stop_s"] = time.monotonic() - stopping
        figures["disk_mib"] = sum(f.stat().st_size for f in Path(folder).rglob("*")) / 2**20
        forget_pages(Path(folder))
        with server(args, *options) as port:
            measure("after_restart", port, args.more)
            put_to_sleep(port)
            measure("after_sleep", port, args.more)
    started = time.monotonic()
    with server(args, "--cache-disk-mib", 0) as port:
        figures["start_s"] = complete(port, prompt[:32], 1, logprobs=True).first_token - started
        put_to_sleep(port)
        reply = complete(port, prompt[-32:], 1, logprobs=True)
        figures["wake_s"] = reply.first_token - reply.sent
    return figures


def throughput(port: int, prompts: list[list[int]], tokens: int) -> float:
    """From the first token of any reply to the last of all."""
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: complete(port, prompt, tokens), prompts))
    seconds = max(r.ended for r in replies) - min(r.first_token for r in replies)
    return (sum(r.tokens for r in replies) - 1) / seconds


def parallel(args: argparse.Namespace) -> Figures:
    rng = random.Random(2)
    prompts = [random_ids(rng, args, args.more) for _ in range(args.requests)]
    context = args.more + args.tokens
    options = ["--parallel", args.requests, "--max-context", context, "--cache-disk-mib", 0]
    with server(args, *options, "--spec", 0) as port:
        throughput(port, prompts, args.tokens)  # warms the device, and caches the prompts
        one = throughput(port, prompts[:1], args.tokens)
        several = throughput(port, prompts, args.tokens)
    return {"one_tokens_per_s": one, "together_tokens_per_s": several, "ratio": several / one}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", choices=["follow-up", "parallel"])
    parser.add_argument("model")
    parser.add_argument("--hearth", default=Path(__file__).resolve().parents[1] / "build/hearth")
    parser.add_argument("--history", type=int, default=50_000, help="tokens in the history")
    parser.add_argument("--more", type=int, default=200, help="tokens in a follow-up or prompt")
    parser.add_argument("--requests", type=int, default=4, help="requests at once")
    parser.add_argument("--tokens", type=int, default=512, help="tokens in each of their replies")
    parser.add_argument("--vocabulary", type=int, default=248_000, help="ids are below this")
    parser.add_argument("--folder", help="where the cache's temporary folder goes")
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:cut])
    args.server_options = words[cut + 1 :]
    figures = follow_up(args) if args.figure == "follow-up" else parallel(args)
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
