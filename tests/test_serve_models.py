"""A server offers the models on this machine, and swaps to the one that a request names."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_files import Gguf
from serving import CHAT, ENDLESS, RESPONSES, TEXT, Server, body_for, wait_for

OTHER, DAMAGED, UNFIT = "acme/other:q8_0", "acme/damaged:q8_0", "acme/unfit:q8_0"


def place(home, name):
    folder = home / "hearth/models" / name.replace(":", "/")
    folder.mkdir(parents=True)
    return folder / "m.gguf"


@pytest.fixture(scope="module")
def home(quick, tmp_path_factory):
    """Each model's template shows in the prompt. The unfit one opens, but has no tokenizer."""
    home = tmp_path_factory.mktemp("data")
    model = Gguf(quick)
    model.keys["tokenizer.chat_template"] = "other: {{ messages[-1].content }}"
    model.keys["qwen35moe.context_length"] = 3000
    model.save(place(home, OTHER))
    model.keys["tokenizer.ggml.pre"] = "unheard-of"
    model.save(place(home, UNFIT))
    place(home, DAMAGED).write_bytes(quick.read_bytes()[:999])
    return home


@pytest.fixture
def serve(quick, home, tmp_path):
    def start(*options, model=quick, **env):
        env["XDG_DATA_HOME"] = str(home)
        return Server(model, tmp_path, "--max-context", 4096, *options, env=env)

    return start


def answered_by(server, name, text="a"):
    server.ask(CHAT, body_for(CHAT, text, 1, model=name))
    return "other" if server.last_prompt()["text"].startswith("other: ") else "usual"


def contexts(server):
    return {m["id"]: m["max_input_tokens"] for m in server.ask("/v1/models")["data"]}


def long_reply(server):
    body = body_for(TEXT, "@slow@", 4000, stream=True, **ENDLESS)
    response = server.open(TEXT, body)
    wait_for(lambda: server.figure("requests_running"))
    return response


def test_the_name_picks_the_model(serve, home):
    with serve() as server:
        assert contexts(server) == {"quick": 4096, DAMAGED: None, OTHER: None, UNFIT: None}
        stored = server.ask(RESPONSES, body_for(RESPONSES, "a" * 900, 1, temperature=0))
        for name in [OTHER, "acme/other", "acme/other:latest"]:
            assert answered_by(server, name) == "other"
        assert server.log().count("loading  ") == 1
        assert server.figure("model") == OTHER
        assert server.ask("/v1/models/acme%2Fother:q8_0")["max_input_tokens"] == 3000
        assert server.ask("/v1/models/hearth")["max_input_tokens"] == 4096
        for name in ["gpt-4", "quick", "", "starter", str(next(home.rglob("other/*/m.gguf")))]:
            assert answered_by(server, name) == "usual"
        assert server.figure("output_tokens_total") == 9
        again = body_for(RESPONSES, "b", 1, previous_response_id=stored["id"])
        assert server.ask(RESPONSES, again)["usage"]["input_tokens_details"]["cached_tokens"] > 400


def test_ollamas_routes_load_only_what_they_must(serve):
    with serve() as server:
        assert [m["name"] for m in server.ask("/api/tags")["models"]] == list(contexts(server))
        shown = server.ask("/api/show", {"model": OTHER})
        assert shown["capabilities"] == ["completion"]
        assert shown["model_info"]["qwen35moe.context_length"] == 3000
        assert server.ask("/api/chat", {"model": OTHER, "keep_alive": 0})["done_reason"] == "unload"
        assert [m["name"] for m in server.ask("/api/ps")["models"]] == ["quick"]
        assert server.ask("/api/generate", {"model": OTHER})["done_reason"] == "load"
        assert [m["name"] for m in server.ask("/api/ps")["models"]] == [OTHER]
        server.ask("/api/show", {"model": DAMAGED}, 500)


def test_a_swap_waits_for_running_requests_and_is_not_overtaken(serve):
    with serve("--parallel", 2) as server, ThreadPoolExecutor() as pool:
        waiting = []
        with long_reply(server):
            for name in [OTHER, "quick", OTHER]:
                waiting.append(pool.submit(server.ask, CHAT, body_for(CHAT, "a", 1, model=name)))
                wait_for(lambda: server.figure("requests_queued") == len(waiting))
            assert server.figure("model") == "quick"
        assert [request.result()["model"] for request in waiting] == [OTHER, "quick", OTHER]
        prompts = [json.loads(line)["text"] for line in server.prompts.read_text().splitlines()]
        assert [text.startswith("other: ") for text in prompts[1:]] == [True, True, False]


def test_a_client_that_leaves_calls_its_swap_off(serve):
    with serve("--parallel", 2) as server, long_reply(server):
        with server.connect(CHAT, body_for(CHAT, "a", 1, model=OTHER)):
            wait_for(lambda: server.figure("requests_queued") == 1)
        assert answered_by(server, "quick") == "usual"
        assert "loading  " not in server.log()


def test_a_model_that_fails_to_load_leaves_the_server_working(serve):
    with serve() as server:
        error = server.ask(CHAT, body_for(CHAT, "a", model=DAMAGED), 500)["error"]
        assert f"{DAMAGED} cannot be loaded" in error["message"]
        assert server.ask("/health") == {"status": "ok"}
        for recover in [lambda: server.ask("/wake", b""), lambda: answered_by(server, "")]:
            error = server.ask(CHAT, body_for(CHAT, "a", model=UNFIT), 503)["error"]
            assert "unheard-of" in error["message"]
            assert server.ask("/sleep", b"") == server.ask("/health") == {"status": "asleep"}
            assert server.figure("model") == "quick"
            recover()
            assert server.ask("/health") == {"status": "ok"}
        server.ask(CHAT, body_for(CHAT, "a", model=UNFIT), 503)


def test_the_server_answers_and_stops_during_a_swap(serve, tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    with serve(TEST_GATE=str(gate)) as server, ThreadPoolExecutor() as pool:
        gate.unlink()
        request = pool.submit(server.ask, CHAT, body_for(CHAT, "a", model=OTHER), 503)
        wait_for(lambda: server.ask("/health") == {"status": "waking", "progress": 0.4})
        assert server.figure("model") == OTHER and len(contexts(server)) == 4
        server.process.terminate()
        assert "stopping" in request.result()["error"]["message"]
        gate.touch()
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("rounds", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_swaps_among_yields_sleep_and_disconnects(serve, rounds):
    def body(name):
        return body_for(CHAT, "a", 40, model=name, seed=1, **ENDLESS)

    def client(seed):
        rng = random.Random(seed)
        for _ in range(rounds):
            name = rng.choice(["quick", OTHER])
            assert server.ask(CHAT, body(name))["choices"] == alone[name]
            match rng.randrange(5):
                case 0:
                    server.connect(CHAT, body(rng.choice([name, UNFIT]))).close()
                case 1:
                    server.ask(rng.choice(["/sleep", "/wake"]), b"")
                case 2:
                    server.ask(CHAT, body(UNFIT), 503)
                case 3:
                    server.ask(rng.choice(["/status", "/props", "/api/ps", "/v1/models"]))

    options = ["--yield-after", 1e-6, "--cache-disk-mib", 0]
    with serve(*options, TEST_PROMPTS="") as server, ThreadPoolExecutor(4) as pool:
        alone = {name: server.ask(CHAT, body(name))["choices"] for name in ["quick", OTHER]}
        list(pool.map(client, range(4)))


def test_a_fetched_model_keeps_its_name_and_may_be_the_only_one(serve, quick, home):
    copy = shutil.copy(quick, place(home, "acme/usual:q4_0"))
    with serve("--one-model", model="acme/usual:Q4_0") as server:
        assert contexts(server) == {"acme/usual:q4_0": 4096}
        assert answered_by(server, OTHER) == "usual"
    copy.unlink()
