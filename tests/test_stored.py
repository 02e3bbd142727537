"""Stored data is neither used when stale nor lost, and no command writes over a user's file."""

import http.client
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from golden_models import QWEN4EXP, QWEN35MOE, expected, run, same_bits
from model_files import Gguf
from serving import ENDLESS, TEXT, Server, body_for, raw_request, wait_for
from support import BUILD, GOLDEN, hearth, refusal
from test_serve_cache import FIRST, OTHER, complete, files, ids

DAY = 24 * 3600
UNUSABLE = "saved conversations cannot be used"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "hearth"


def change_slyly(path, name, share):
    """Negates one 16-bit number, so far into a tensor. The file keeps its size and its date."""
    model, before = Gguf(path), path.stat()
    data = model.tensors[name].data
    at = model.blob.index(data) + int(len(data) * share) // 34 * 34 + 1
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([model.blob[at] ^ 0x80]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cached(server, prompt):
    return complete(server, prompt, 1)[0]


def save(model, folder, *prompts):
    with Server(model, folder) as server:
        assert not any(cached(server, prompt) for prompt in prompts)
    return files(folder)


def backdate(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


# ---- Stale data


@pytest.fixture
def shards(tmp_path):
    command = [sys.executable, GOLDEN / "relayout.py", QWEN4EXP, tmp_path / "model"]
    subprocess.run(command, check=True, capture_output=True)
    return sorted((tmp_path / "model").glob("q8_0-*"))


def test_checkpoints_and_profiles_belong_to_every_shard(shards, tmp_path):
    def after_a_start():
        with Server(shards[0], tmp_path, "--mtp", "none") as server:
            return cached(server, FIRST[:20]), UNUSABLE in server.log()

    def profile_is_used(*options):
        given = ("--raw", "-p", "a", "-n", 1, "--device", "emu", "--mtp", "none", *options)
        return b"a profile of another model" not in hearth("run", shards[0], *given).stderr

    table = max(Gguf(shards[1]).tensors.items(), key=lambda item: len(item[1].data))[0]
    assert [after_a_start(), after_a_start()] == [(0, False), (19, False)]
    change_slyly(shards[1], table, 0.3)
    assert after_a_start() == (0, True)

    assert profile_is_used("--expert-profile-save", tmp_path / "heat")
    change_slyly(shards[1], table, 0)
    assert not profile_is_used("--expert-profile", tmp_path / "heat")


def test_a_pack_is_compared_once_with_a_model_that_may_have_changed(quick, tmp_path, home):
    model = shutil.copyfile(quick, tmp_path / "model.gguf")
    hearth("pack", model)

    def log(*options):
        given = ("--device", "emu", "--expert-cache", 0, "--stream-experts", "--raw", "-p", "ab")
        dump = ("-n", 2, "--temp", 0, "--dump-logits", tmp_path / "logits.npy")
        return hearth("run", model, *given, *dump, *options).stderr.decode()

    def receipts():
        return {path: path.stat().st_mtime_ns for path in home.glob("packs/*")}

    written = receipts()
    assert "not used" not in log() and receipts() == written and len(written) == 1
    os.utime(model)
    assert "not used" not in log() and len(written := receipts()) == 2
    assert "not used" not in log() and receipts() == written

    change_slyly(model, "blk.0.ffn_down_exps.weight", 0.3)
    assert "expert 2 of layer 0 differs" in log()
    without_pack = (tmp_path / "logits.npy").read_bytes()
    log("--pack", "none")
    assert (tmp_path / "logits.npy").read_bytes() == without_pack


def test_compress_ratios_of_zero_mean_blocks_of_four(tmp_path):
    model, key = Gguf(QWEN4EXP / "model.gguf"), "qwen4exp.attention.compress_ratios"
    assert max(model.keys[key]) == 4
    model.keys[key] = [0] * len(model.keys[key])
    given = (expected(QWEN4EXP)["prompt"], "--device", "cpu", "--spec", 0)
    zeros = run(tmp_path, model.save(tmp_path / "zeros.gguf"), *given)
    assert same_bits(zeros.logits, run(tmp_path, QWEN4EXP, *given).logits)


# ---- Saved conversations


def test_they_survive_another_program_and_other_ways_to_work(tmp_path):
    with Server(QWEN4EXP, tmp_path, "--max-context", 256, program="hearth") as server:
        _, reply = complete(server, FIRST)
    options = ["--max-context", 4096, "--pool-workers", 2, "--cpu-kernels", "c", "--parallel", 2]
    with Server(QWEN4EXP, tmp_path, *options, "--prefill", 7) as server:
        assert complete(server, FIRST) == (149, reply)
        assert "cannot be used" not in server.log()


def test_they_survive_another_kv_residence(tmp_path):
    model = Gguf(QWEN35MOE / "model.gguf")
    model.tensors = {k: v for k, v in model.tensors.items() if not k.startswith("blk.3.")}
    model.keys |= {"qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 0}
    path, replies = model.save(tmp_path / "model.gguf"), []
    for options in [["--kv-resident", 16], ["--kv-resident", 0, "--max-context", 64]]:
        with Server(path, tmp_path, "--device", "emu", *options) as server:
            replies.append(complete(server, FIRST[:35], 2))
    assert replies[1] == (34, replies[0][1])


def test_they_survive_a_start_with_a_smaller_context(quick, tmp_path):
    prompt = ids(0, 600)
    with Server(quick, tmp_path, "--prompt-cache", 2) as server:
        for end in range(100, 601, 100):
            cached(server, prompt[:end])
    with Server(quick, tmp_path, "--max-context", 256) as server:
        assert "599 tokens is kept, but cannot be used beyond the context of 256" in server.log()
        cached(server, prompt[:250])
    with Server(quick, tmp_path) as server:
        assert cached(server, prompt) == 599


@pytest.mark.parametrize("fault", ["@lost@", "@fault@"])
def test_they_survive_a_turn_that_fails(quick, tmp_path, fault):
    text = "some words here " * 5
    save(quick, tmp_path, text)
    with Server(quick, tmp_path, "--spec", 0) as server:
        before = cached(server, text)
        server.ask(TEXT, body_for(TEXT, text + fault, **ENDLESS), 500)
        assert fault == "@fault@" or server.process.wait(10) == 1
    with Server(quick, tmp_path) as server:
        assert cached(server, text + fault) == before > 0


@pytest.mark.linux("it sets one of Linux's limits")
def test_they_survive_a_full_disk_and_are_written_once_it_has_room(quick, tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    old, new = [ids(seed, 30) for seed in range(3)], [ids(seed, 60) for seed in range(4, 12)]
    saved = save(quick, tmp_path, *old)
    with Server(quick, tmp_path, "--cache-ram-mib", 1, "--cache-disk-mib", 2) as server:
        limit_files(50_000)
        for prompt in new:
            assert [cached(server, prompt) for _ in "ab"] == [0, 59]
        assert server.log().count("new checkpoints stay in RAM") == 1
        assert set(saved) <= set(files(tmp_path))
        assert cached(server, old[0]) == 29
        limit_files(resource.RLIM_INFINITY)
    assert sum(path.stat().st_size for path in files(tmp_path)) <= 2 << 20
    with Server(quick, tmp_path) as server:
        assert cached(server, new[-1]) == 59


def test_a_crash_leaves_the_last_turn_that_was_written(quick, tmp_path):
    save(quick, tmp_path, FIRST[:50])
    with Server(quick, tmp_path, "--prompt-cache", 1) as server:
        cached(server, FIRST[:100]), cached(server, FIRST)
        server.stop(signal.SIGKILL)
    with Server(quick, tmp_path) as server:
        assert cached(server, FIRST) >= 49


@pytest.mark.linux("it sets one of Linux's limits")
def test_they_survive_a_read_that_fails(quick, tmp_path):
    """The server runs out of file descriptors once it has accepted the connection."""
    saved = save(quick, tmp_path, FIRST)
    with Server(quick, tmp_path) as server, server.connect() as peer:
        pid = server.process.pid
        server.ask("/health")  # connections are accepted in order
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        peer.sendall(raw_request(TEXT, {"prompt": FIRST, "max_tokens": 1}))
        reply = http.client.HTTPResponse(peer)
        reply.begin()
        assert json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        assert "Too many open files" in server.log()
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert set(saved) <= set(files(tmp_path))


def test_they_expire_after_thirty_days_without_use(quick, tmp_path):
    stale = set(save(quick, tmp_path, OTHER)) | set(save(QWEN35MOE, tmp_path, OTHER))
    used = set(save(quick, tmp_path, FIRST)) - stale
    ending = set(save(quick, tmp_path, ids(9, 20))) - stale - used
    backdate(stale, 30 * DAY + 60)
    backdate(used, 29 * DAY)
    backdate(ending, 30 * DAY - 2)
    with Server(quick, tmp_path) as server:
        assert cached(server, FIRST) == 149
        wait_for(lambda: set(files(tmp_path)) == used)
    assert all(path.stat().st_mtime > time.time() - DAY for path in used)


def test_cache_clear(quick, home):
    assert b"holds no saved conversations" in hearth("cache", "clear").stdout
    assert not home.exists()
    save(quick, home, FIRST)
    (home / "prompts/notes.txt").write_text("mine")
    with Server(quick, home):
        assert "another process is using" in refusal("cache", "clear")
    assert b"holds no" in hearth("cache", "clear", "--cache-dir", home / "other").stdout
    assert b"removed 1 MiB" in hearth("cache", "clear").stdout
    assert [path.name for path in files(home)] == ["notes.txt"]
    assert "usage" in refusal("cache", "purge", status=2)


# ---- The experts' profile


def test_a_server_saves_the_profile_before_it_ends(quick, tmp_path, home):
    with Server(quick, tmp_path, "--device", "emu", "--expert-cache", 3) as server:
        cached(server, [5, 6, 7])
        (profile,) = wait_for(lambda: list(home.glob("*.profile")))
        server.stop(signal.SIGKILL)
    saved = profile.read_bytes()
    assert any(saved[32:])

    done = hearth(
        *("run", quick, "--raw", "-p", "a", "-n", 1, "--device", "emu"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40)),
        restore_signals=False,  # SIGXFSZ stays ignored, so the write fails as on a full disk
    )
    assert b"not used" not in done.stderr and b"profile is not saved" in done.stderr
    assert profile.read_bytes() == saved and list(home.iterdir()) == [profile]


def test_a_chat_saves_the_profile_after_a_turn(quick, home):
    command = [BUILD / "hearth", "run", quick, "--raw", "-n", "1", "--device", "emu"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as chat:
        chat.stdin.write(b"a\n")
        chat.stdin.flush()
        wait_for(lambda: list(home.glob("*.profile")))
        assert chat.poll() is None


# ---- Users' files


@pytest.mark.parametrize(
    "option", ["--dump-logits", "--dump-draft-logits", "--dump-routing", "--expert-profile-save"]
)
def test_a_run_writes_over_only_its_own_kind_of_file(tmp_path, option):
    model = shutil.copy(QWEN35MOE / "model.gguf", tmp_path / "model.gguf")
    is_profile = "profile" in option
    given = ("run", model, "--raw", "-p", "a", "-n", 1, "--device", "emu" if is_profile else "cpu")
    done = hearth(*given, option, model, status=0 if is_profile else 1)
    assert f"{model} exists and is not" in done.stderr.decode()
    assert model.read_bytes() == (QWEN35MOE / "model.gguf").read_bytes()
    for _ in "ab":
        assert b"exists" not in hearth(*given, option, tmp_path / "out").stderr
    assert (tmp_path / "out").stat().st_size


def test_the_doctor_writes_over_only_a_report(tmp_path):
    given = ("doctor", "--device", "cpu", "--kernels", "none", "--report")
    (tmp_path / "notes").write_text("mine")
    assert "exists and is not a report" in refusal(*given, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
    (tmp_path / "report").write_text("hearth     0.0.0\n")
    hearth(*given, tmp_path / "report")
    assert re.match(r"hearth     (?!0\.0\.0)", (tmp_path / "report").read_text())
