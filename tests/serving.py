"""Starts servers on loopback and talks to them. scripted_model.c explains the scripts."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from model_files import Gguf
from support import BUILD, GOLDEN, ROOT, WINE

TEMPLATE = ROOT / "tests/templates/agent.jinja"
END = "<|im_end|>"
ENDLESS = {"logit_bias": {"296": -100, "298": -100}}  # the tiny models' stop tokens
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
ROUTES = [CHAT, TEXT, RESPONSES, MESSAGES]


def quick_model(path, template=TEMPLATE):
    """One delta-net layer, so that a long prompt costs little."""
    model = Gguf(GOLDEN / "qwen35moe-tiny/model.gguf")
    model.tensors = {
        name: tensor
        for name, tensor in model.tensors.items()
        if name.startswith("blk.0.") or not name.startswith("blk.")
    }
    model.keys |= {
        "qwen35moe.block_count": 1,
        "qwen35moe.nextn_predict_layers": 0,
        "qwen35moe.context_length": 1 << 18,
        "tokenizer.chat_template": template.read_text(),
    }
    return model.save(path)


def script(*replies):
    """Text for a prompt, which makes the model give these replies in turn."""
    return "@@" + "\x1e".join(replies).encode(errors="surrogateescape").hex() + "@@"


def call(name, **arguments):
    """A call as the model writes it."""
    values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
    body = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def thought(thinking, answer):
    return f"{thinking}\n</think>\n\n{answer}{END}"


def user(text):
    return [{"role": "user", "content": text}]


def body_for(route, text, limit=1000, **more):
    """The same question in each API, with thinking where there is a template."""
    bodies = {
        CHAT: {"messages": user(text), "max_tokens": limit},
        TEXT: {"prompt": text, "max_tokens": limit},
        RESPONSES: {"input": text, "max_output_tokens": limit},
        MESSAGES: {"messages": user(text), "max_tokens": limit, "thinking": {"type": "adaptive"}},
    }
    return bodies[route] | more


def events_of(lines):
    """The data of each event, whose name must be its type."""
    name = None
    for line in lines:
        field, _, value = line.decode().rstrip("\n").partition(": ")
        if field == "event":
            name = value
        elif field == "data" and value != "[DONE]":
            event = json.loads(value)
            assert event.get("type") == name
            yield event


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


class Client:
    port: int

    def open(self, path, body=None, headers=None, method=None):
        """The response, unread. Closing it closes the connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Connection": "close"} | (headers or {})
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection.getresponse()

    def ask(self, path, body=None, status=200, headers=None):
        with self.open(path, body, headers) as response:
            text = response.read().decode()
        assert response.status == status, text
        return json.loads(text)

    def stream(self, path, body):
        with self.open(path, body | {"stream": True}) as response:
            assert response.status == 200, response.read()
            assert response.headers["Content-Type"] == "text/event-stream"
            return list(events_of(response))

    def connect(self, path=None, body=None):
        """A plain socket, on which a request has been sent if there is one."""
        peer = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        if path:
            peer.sendall(raw_request(path, body))
        return peer

    def figure(self, name):
        return self.ask("/status")[name]

    def requests(self):
        """How many run and how many are queued, at one moment."""
        status = self.ask("/status")
        return status["requests_running"], status["requests_queued"]


class Server(Client):
    """As a context manager, it checks at the end that the server stops cleanly."""

    def __init__(self, model, folder, *options, program="hearth-scripted", env=None, until="ready"):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.prompts = self.folder / "prompts.jsonl"
        defaults = ["--port", 0, "--device", "cpu", "--pool-workers", 1, "--cache-dir", folder]
        defaults += ["--yield-after", "off"]  # else the machine's speed decides who waits
        command = [BUILD / program, "serve", model, *map(str, [*defaults, *options])]
        files = {"TEST_PROMPTS": str(self.prompts), "TEST_HOLD": str(self.folder / "hold")}
        env = os.environ | files | {"HEARTH_API_KEY": ""} | (env or {})
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(command, stderr=log, env=env)
        wait_for(lambda: f"\n{until}" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.url = self.log().split("address  ")[1].split()[0]
        self.port = int(self.url.rsplit(":", 1)[1])

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.process.kill()
            self.process.wait()
            print(self.log()[-3000:])
        elif self.process.returncode is None:
            assert self.stop() == 0, self.log()[-6000:]

    def stop(self, how=signal.SIGTERM):
        as_ctrl_c = WINE and how == signal.SIGTERM  # Windows has no such signal
        self.process.send_signal(signal.SIGINT if as_ctrl_c else how)
        return self.process.wait(60)

    @contextlib.contextmanager
    def holding(self):
        """Meanwhile no reply to @slow@ can end, however late the test is."""
        (self.folder / "hold").touch()
        try:
            yield
        finally:
            (self.folder / "hold").unlink()

    def log(self):
        return (self.folder / "log").read_text()

    def mib(self, field):
        """Of the process's memory: VmRSS now, or VmHWM at its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) >> 10

    def last_prompt(self):
        return json.loads(self.prompts.read_bytes().rsplit(b"\n", 2)[-2])


def raw_request(path, body):
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Nginx(Client):
    """docs/nginx.conf in front of two servers. Its log has each request's `$conversation`."""

    def __init__(self, folder, ports):
        program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
        if not program:
            pytest.skip("nginx is not installed")
        self.port, self.log = free_port(), folder / "access.log"
        self.url = f"http://127.0.0.1:{self.port}"
        site = (ROOT / "docs/nginx.conf").read_text()
        for documented, port in zip([8080, 8081, 8082], [self.port, *ports], strict=True):
            site = site.replace(f"127.0.0.1:{documented}", f"127.0.0.1:{port}")
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {paths}\n"
            f"log_format own '$request_method $conversation'; access_log {self.log} own;\n{site}}}"
        )
        self.process = subprocess.Popen(
            [program, "-c", folder / "nginx.conf", "-e", folder / "err"]
        )
        wait_for(lambda: (folder / "pid").exists() or self.process.poll() is not None)
        assert self.process.poll() is None, (folder / "err").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
