"""Progress and cancellation inside one batch of a prompt."""

import os
import pty
import re
import signal
import subprocess
import time

import pytest
from golden_models import QWEN35MOE
from model_files import Gguf
from serving import TEXT, Server, body_for, wait_for
from support import BUILD, sanitized

LAYERS = 24  # with @crawl@, a batch takes 12 s
KNOWN, LONG = "k" * 100, "@crawl@" + "y" * 600


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """The golden model's three layers, again and again."""
    model = Gguf(QWEN35MOE / "model.gguf")
    model.tensors = {k: v for k, v in model.tensors.items() if not k.startswith("blk.")} | {
        name.replace(f"blk.{layer % 3}.", f"blk.{layer}."): tensor
        for layer in range(LAYERS)
        for name, tensor in model.tensors.items()
        if name.startswith(f"blk.{layer % 3}.")
    }
    model.keys |= {"qwen35moe.block_count": LAYERS, "qwen35moe.nextn_predict_layers": 0}
    return model.save(tmp_path_factory.mktemp("model") / "deep.gguf")


def test_a_server_reports_a_batch_and_gives_it_up(deep, tmp_path):
    def ask():
        body = body_for(TEXT, KNOWN + "z" * 30, 4, temperature=0, logprobs=1)
        reply = server.ask(TEXT, body)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]

    soon = 30 if sanitized() else 1  # the promise of a second is the plain build's
    with Server(deep, tmp_path, "--prefill", 1024, "--cache-disk-mib", 0) as server:
        server.ask(TEXT, body_for(TEXT, KNOWN, 1))
        _, before = ask()
        with server.connect(TEXT, body_for(TEXT, KNOWN + LONG, 1)):
            shown = wait_for(lambda: re.search(r"reading for .* (\d+) of 707 tokens", server.log()))
            assert 100 < int(shown[1]) < 707
        wait_for(lambda: server.figure("requests_running") == 0, soon)
        cached, after = ask()
        assert cached > 100 and after == before

        with server.connect(TEXT, body_for(TEXT, LONG, 1)):
            wait_for(lambda: server.figure("requests_running") == 1)
            time.sleep(0.6)
            server.process.terminate()
            wait_for(lambda: "stopped in" in server.log(), soon)
            assert server.process.wait(30) == 0


def test_run_shows_progress_in_a_terminal_and_can_be_interrupted(deep):
    ours, theirs = pty.openpty()
    command = ["env", "--default-signal=INT"]  # a shell's background jobs ignore it
    command += [BUILD / "hearth", "run", deep, "--raw", "-p", "y" * 130, "--device", "emu"]
    with subprocess.Popen(command, stderr=theirs) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        try:
            shown = b""
            while not re.search(rb"reading [1-9]\d? of 130 tokens", shown):
                shown += terminal.read(4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(1) == -signal.SIGINT
        finally:
            process.kill()
