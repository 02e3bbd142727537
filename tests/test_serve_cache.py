"""The prefix cache, and that neither it nor other requests change a reply's numbers."""

import json
import os
import random
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import CHAT, ENDLESS, TEXT, Server, body_for, call, script, thought, user, wait_for
from support import CARD, GOLDEN, WINE

TINY = GOLDEN / "qwen4exp-tiny/model.gguf"
NO_DISK = ["--cache-disk-mib", 0]


def ids(seed, count):
    return random.Random(seed).choices(range(290), k=count)


def complete(server, prompt, tokens=6):
    """The tokens that came from the cache, and the reply with 20 log probabilities a token."""
    reply = server.ask(TEXT, body_for(TEXT, prompt, tokens, seed=1, logprobs=20, **ENDLESS))
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


def files(folder):
    return sorted((folder / "prompts").iterdir())


FIRST = ids(1, 150)
SECOND, THIRD, OTHER = FIRST + ids(2, 37), FIRST + ids(2, 37) + ids(3, 41), ids(4, 200)


@pytest.fixture(scope="module")
def cold(tmp_path_factory):
    """Each prompt's reply from a server that reuses nothing and does not draft."""
    folder = tmp_path_factory.mktemp("cold")
    with Server(TINY, folder, "--prompt-cache", 0, "--spec", 0, program="hearth") as server:
        replies = {len(p): complete(server, p) for p in [FIRST, SECOND, THIRD, THIRD, OTHER]}
    assert [cached for cached, _ in replies.values()] == [0] * 4
    assert not (folder / "prompts").exists()
    return lambda prompt: replies[len(prompt)][1]


DEVICES = ["cpu", pytest.param("emu", marks=pytest.mark.reference), CARD]


@pytest.mark.parametrize("device", DEVICES, indirect=True)
def test_resuming_gives_the_bits_of_a_cold_read(tmp_path, device):
    """From RAM, and with so little of it that checkpoints come from the disk."""
    first, second, third, other = FIRST[:38], FIRST[:45], FIRST[:50], OTHER[:9]
    steps = [(first, 0), (first, 37), (second, 37), (other, 0), (third, 44), (first, 37)]

    def serve(*options):
        return Server(TINY, tmp_path, "--device", device, *options, program="hearth")

    with serve("--prompt-cache", 0, "--spec", 0) as server:
        alone = {len(p): complete(server, p, 3)[1] for p in [first, second, third, other]}
    for options in [NO_DISK, ["--cache-ram-mib", 2, "--kv-resident", 16]]:
        with serve(*options) as server:
            for prompt, cached in steps:
                assert complete(server, prompt, 3) == (cached, alone[len(prompt)])
            assert options == NO_DISK or server.figure("cache_ram_bytes") <= 2 << 20


@pytest.mark.parametrize("device", DEVICES, indirect=True)
def test_requests_together_get_what_they_get_alone(tmp_path, device):
    step, tokens = (7, 6) if device == "emu" else (30, 40)
    prompts = [ids(seed, 5 + step * seed) for seed in range(6)]
    with Server(TINY, tmp_path, "--device", device, "--spec", 0, *NO_DISK) as server:
        alone = [complete(server, prompt, tokens)[1] for prompt in prompts]
    options = ["--device", device, "--parallel", 4, "--spec", 3, "--prefill", 32, *NO_DISK]
    with Server(TINY, tmp_path, *options) as server, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda p: complete(server, p, tokens)[1], prompts)) == alone
        assert server.figure("drafted_tokens_total") > 0


def test_a_restart_loses_nothing(cold, tmp_path):
    with Server(TINY, tmp_path) as server:
        complete(server, FIRST), complete(server, SECOND), complete(server, OTHER)
    folder_mode, file_mode = (0o770, 0o770) if WINE else (0o700, 0o600)  # as Wine shows the lists
    assert stat.S_IMODE((tmp_path / "prompts").stat().st_mode) == folder_mode
    assert {stat.S_IMODE(path.stat().st_mode) for path in files(tmp_path)} == {file_mode}
    with Server(TINY, tmp_path) as server:
        assert complete(server, THIRD) == (186, cold(THIRD))
        assert complete(server, OTHER) == (199, cold(OTHER))


@pytest.mark.parametrize(("write", "cached"), [(1, 149), (2, 149), (3, 186)])
def test_a_kill_during_a_write_loses_only_that_entry(cold, tmp_path, write, cached):
    """The writes are the new cells, the prompt's carried state, and the reply's cells."""
    with Server(TINY, tmp_path) as server:
        complete(server, FIRST)
    with Server(TINY, tmp_path, env={"TEST_KILL": str(write)}) as server:
        complete(server, SECOND, 70)
        assert server.stop() == 9  # as scripted_model.c ends it
    assert [path for path in files(tmp_path) if path.suffix == ".unfinished"]
    with Server(TINY, tmp_path) as server:
        assert {path.suffix for path in files(tmp_path)} == {".checkpoint"}
        assert complete(server, THIRD) == (cached, cold(THIRD))


def test_a_reply_is_kept_when_another_request_takes_the_slot(quick, tmp_path):
    reply = "x" * 100
    with Server(quick, tmp_path, *NO_DISK) as server:
        usage = server.ask(TEXT, body_for(TEXT, script(reply), 100))["usage"]
        complete(server, OTHER)
        assert complete(server, script(reply) + reply + "y")[0] == usage["total_tokens"] - 1


@pytest.mark.reference
def test_a_quiet_conversation_is_written_without_a_clean_stop(cold, tmp_path):
    with Server(TINY, tmp_path) as server:
        complete(server, FIRST)
        wait_for(lambda: server.figure("cache_disk_bytes") == server.figure("cache_ram_bytes") > 0)
        server.stop(signal.SIGKILL)
    with Server(TINY, tmp_path) as server:
        assert complete(server, SECOND) == (149, cold(SECOND))


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "version": flip(8),
    "position": flip(52),
    "payload": flip(-9),
}


@pytest.mark.parametrize("part", ["cells", "carried"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_ignored(cold, tmp_path, damage, part):
    with Server(TINY, tmp_path) as server:
        complete(server, FIRST)
    for path in (tmp_path / "prompts").glob(f"*-{part}.*"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with Server(TINY, tmp_path) as server:
        assert complete(server, SECOND) == (0, cold(SECOND))
        assert complete(server, THIRD) == (186, cold(THIRD))


def test_files_of_another_model_or_kv_type_are_left_alone(tmp_path):
    twin = tmp_path / "twin.gguf"
    twin.write_bytes(flip(-5)(TINY.read_bytes()))
    first = [(TINY, kv, 0) for kv in ("fp16", "int8", "k8v4", "q4_0")] + [(twin, "fp16", 0)]
    for model, kv, cached in first + [(TINY, "fp16", 149), (TINY, "k8v4", 149)]:
        with Server(model, tmp_path, "--kv", kv, "--mtp", "none") as server:
            assert complete(server, FIRST)[0] == cached


def test_the_disk_limit_holds_and_counts_strays(quick, tmp_path):
    for model in [TINY, quick]:
        with Server(model, tmp_path, "--cache-disk-mib", 3, "--cache-ram-mib", 2) as server:
            for seed in range(8):
                complete(server, ids(seed, 60))
        assert 1 << 20 < sum(path.stat().st_size for path in files(tmp_path)) <= 3 << 20


def test_without_a_usable_disk_the_cache_goes_on_in_ram(cold, tmp_path):
    with Server(TINY, tmp_path, "--cache-ram-mib", 3) as server:
        with Server(TINY, tmp_path / "second", "--cache-dir", tmp_path) as second:
            assert "another process is using" in second.log()
            assert [complete(second, FIRST)[0] for _ in "ab"] == [0, 149]
        (tmp_path / "prompts").rmdir()
        for prompt in [FIRST, OTHER, SECOND, THIRD]:
            assert complete(server, prompt)[1] == cold(prompt)
        assert "new checkpoints stay in RAM" in server.log()


def test_side_requests_do_not_evict_a_long_conversation(quick, tmp_path):
    main = ids(0, 3000)
    with Server(quick, tmp_path, "--cache-ram-mib", 2, *NO_DISK) as server:
        complete(server, main)
        for seed in range(1, 30):
            complete(server, ids(seed, 50))
        assert server.figure("cache_ram_bytes") <= 2 << 20
        assert complete(server, main + ids(1, 10))[0] == 2999


def test_a_conversation_keeps_few_checkpoints_but_old_ones_too(quick, tmp_path):
    prompt = ids(0, 3000)
    with Server(quick, tmp_path, "--prompt-cache", 5, *NO_DISK) as server:
        for end in range(100, 3001, 100):
            complete(server, prompt[:end])
        wait_for(lambda: server.figure("checkpoints") == 5)
        assert 0 < complete(server, prompt[:2000] + ids(1, 9))[0] <= 2000


def test_prompts_that_part_get_a_checkpoint_there(quick, tmp_path):
    with Server(quick, tmp_path, *NO_DISK) as server:
        cached = [complete(server, ids(0, 1000) + [seed] * 50)[0] for seed in range(3)]
        assert cached == [0, 0, 1000]


def test_agents_that_start_together_read_their_system_turn_once(quick, tmp_path):
    def ask(task):
        messages = [{"role": "system", "content": "@slow@" + "s" * 2000}, *user(f"Task {task}" * 9)]
        return server.ask(CHAT, {"messages": messages, "max_tokens": 1})["usage"]

    with Server(quick, tmp_path, "--parallel", 4, *NO_DISK) as server, ThreadPoolExecutor() as pool:
        cached = sorted(u["prompt_tokens_details"]["cached_tokens"] for u in pool.map(ask, "abcd"))
        assert cached[0] == 0 and cached[1] > 2000


def test_agent_replay(quick, tmp_path):
    """Forty turns in which every fifth request is sent twice, every fourth has a side request, and
    every third call comes back altered. RAM holds about a dozen checkpoints."""
    rng = random.Random(40)
    tools = [{"type": "function", "function": {"name": "edit", "parameters": {}}}]
    seen, repeated, cached = [], 0, 0

    def words(count):
        return " ".join("".join(rng.choices("bcfgjkmpq", k=5)) for _ in range(count))

    def ask(messages, reply, tools=tools):
        nonlocal repeated, cached
        messages[-1]["content"] += "" if "@@" in messages[-1]["content"] else script(reply)
        answer = server.ask(CHAT, {"messages": messages, "tools": tools})
        prompt = server.last_prompt()["ids"]
        repeated += max((len(os.path.commonprefix([prompt, s])) for s in seen), default=0)
        cached += answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        seen.append(prompt + encode(reply))
        return answer["choices"][0]["message"]

    def encode(text):
        encoder.ask(TEXT, body_for(TEXT, text, 1))
        return encoder.last_prompt()["ids"]

    system = {"role": "system", "content": words(400)}
    main = [system, *user(words(20))]
    with (
        Server(quick, tmp_path, "--max-context", 65536, "--cache-ram-mib", 4, *NO_DISK) as server,
        Server(quick, tmp_path / "encoder", *NO_DISK) as encoder,
    ):
        for turn in range(40):
            reply = thought(words(10), call("edit", path=words(1), text=words(8) + "  "))
            said = ask(main, reply)
            if turn % 5 == 4:
                said = ask(main, reply)
            if turn % 8 == 3:
                ask(
                    [{"role": "system", "content": "A title."}, *user(words(30))],
                    thought("", "a"),
                    None,
                )
            if turn % 8 == 7:
                ask([system, *user(words(60))], thought("", words(10)))
            [made] = said["tool_calls"]
            if turn % 3 == 2:
                given = json.loads(made["function"]["arguments"])
                altered = {"all": False, "text": given["text"].rstrip(), "path": given["path"]}
                made["function"]["arguments"] = json.dumps(altered)
            main += [said, {"role": "tool", "tool_call_id": made["id"], "content": words(30)}]
    print(f"{cached} of {repeated} repeated tokens came from the cache")
    assert 0.95 * repeated <= cached <= repeated
