"""`hearth pull` against a mock hub on this machine."""

import hashlib
import os
import resource
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest
from mock_hub import Hub
from model_files import Checkpoint, Gguf
from support import BUILD, GOLDEN, hearth, refusal

MODEL = (GOLDEN / "qwen35moe-tiny/model.gguf").read_bytes()
OTHER = MODEL[:-8] + b"replaced"
HALF = len(MODEL) // 2
TOKEN = "hf_made_up_for_the_test"
ISTA = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
DRAFT = "mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        server.upload("acme/m", {"README.md": b"hello", "m-Q8_0.gguf": MODEL})
        yield server


@pytest.fixture
def other_host(hub):
    with Hub() as server:
        server.commits = hub.commits
        yield server


def pull(*args):
    return Path(hearth("pull", *args).stdout.decode().removesuffix("\n"))


def stored():
    """The names of all files under the home folder, less the index of links."""
    return sorted(p.name for p in Path.home().rglob("*") if p.is_file() and not p.is_symlink())


def drop(after, **how):
    return lambda handler, data: handler.send_file(data, cut=after, **how)


def status(code, **headers):
    return lambda handler, data: handler.answer(code, b"<html>no</html>", **headers)


def serve(data):
    return lambda handler, _: handler.send_file(data)


def shards(tmp_path, stem, mark="a"):
    """A model in two shards, of which only the first depends on `mark`."""
    model, files = Gguf(GOLDEN / "qwen35moe-tiny/model.gguf"), {}
    table = {"output.weight": model.tensors.pop("output.weight")}
    parts = [(model.keys | {"general.name": mark}, model.tensors), ({}, table)]
    for i, (keys, tensors) in enumerate(parts):
        model.keys, model.tensors = keys | {"split.no": i, "split.count": 2}, tensors
        files[f"{stem}-{i + 1:05}-of-00002.gguf"] = model.save(tmp_path / "shard").read_bytes()
    return files


def checkpoint_files(checkpoint):
    return {path.name: path.read_bytes() for path in checkpoint.folder.iterdir()}


def test_a_model_is_fetched_once(hub):
    path = pull("acme/m")
    assert path == Path.home() / ".local/share/hearth/models/acme/m/q8_0/m-Q8_0.gguf"
    assert path.read_bytes() == MODEL
    hub.requests.clear()
    assert pull("acme/m") == pull("acme/m:Q8_0") == path
    assert pull("https://huggingface.co/acme/m") == pull("hf.co/acme/m:Q8_0") == path
    assert hub.requests == []


def test_a_damaged_model_is_fetched_again(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    path = pull("acme/m")
    assert path.is_relative_to(tmp_path / "data/hearth/models")
    path.write_bytes(MODEL[:HALF])
    assert pull("acme/m").read_bytes() == MODEL


def test_the_quant_picks_the_file(hub):
    names = ["m-UD-Q4_0", "m-Q4_0", "m-BF16", "m.f16", "mmproj-F16", "m-Q4_K_M", "a b/m #1-Q6_K"]
    hub.upload("acme/m", {f"{name}.gguf": MODEL for name in names})
    hub.page_size = 3
    asked = {":q4_0": 1, ":UD-Q4_0": 0, ":F16": 3, "": 5, ":Q6_K": 6}
    for quant, index in asked.items():
        assert pull("acme/m" + quant).name == Path(names[index] + ".gguf").name
    line = refusal("pull", "acme/m:Q5_0")
    assert line.endswith("has no q5_0; it offers UD-Q4_0, Q4_0, BF16, f16, Q4_K_M, Q6_K")


def test_an_unclear_choice_is_left_to_the_user(hub):
    hub.upload("acme/m", {"m-1b-Q4_0.gguf": MODEL, "m-13b-Q4_0.gguf": OTHER})
    assert "name one as acme/m:QUANT" in refusal("pull", "acme/m")
    assert "both m-1b-Q4_0.gguf and m-13b-Q4_0.gguf match" in refusal("pull", "acme/m:Q4_0")
    assert pull("acme/m:13b-Q4_0").read_bytes() == OTHER
    hub.upload("acme/one", {"whatever.gguf": MODEL})
    assert pull("acme/one").name == "whatever.gguf"


def test_short_names_bring_the_draft_and_share_the_table(hub, tmp_path):
    files = {}
    for quant in ("IQ3_XXS", "IQ3_S"):
        files |= shards(tmp_path, f"{quant}/Qwen3.8-Flash-Next-GSQ-RCO-{quant}", quant)
    hub.upload(ISTA, files)
    assert "the model is ready, but not its draft" in refusal("pull", "flash-next-iq3_xxs")
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": OTHER})
    first, second = pull("flash-next-iq3_xxs"), pull("flash-next-iq3_s")
    assert first.name == "Qwen3.8-Flash-Next-GSQ-RCO-IQ3_XXS-00001-of-00002.gguf"
    assert (second.parent / DRAFT).read_bytes() == OTHER
    tables = [next(path.parent.glob("*-00002-of-*")) for path in (first, second)]
    assert tables[0].samefile(tables[1])
    assert len(hub.downloads()) == 4
    rows = hearth("pull", "--list").stdout.decode().splitlines()
    here = [row.split()[0] for row in rows if "downloaded" in row]
    assert here == ["flash-next-iq3_xxs", "flash-next-iq3_s"]


def test_shards_come_side_by_side(hub, tmp_path):
    hub.upload("acme/m", shards(tmp_path, "m-Q8_0"))
    both = threading.Barrier(2, timeout=20)
    hub.faults = 2 * [lambda handler, data: (both.wait(), handler.send_file(data))]
    pull("acme/m")
    assert not both.broken


def test_the_hugging_face_cache_is_used_if_right(hub):
    blob = Path.home() / ".cache/huggingface/hub/models--acme--m/blobs"
    blob.mkdir(parents=True)
    blob /= hashlib.sha256(MODEL).hexdigest()
    for content, downloads in ((MODEL, 0), (OTHER, 1)):
        blob.write_bytes(content)
        path = pull("acme/m")
        assert (path.read_bytes(), len(hub.downloads())) == (MODEL, downloads)
        path.unlink()
    assert blob.read_bytes() == OTHER


@pytest.mark.parametrize(("args", "kind"), [([], "q8_0"), (["--type", "q4_0"], "q4_0")])
def test_a_checkpoint_is_converted(args, kind, hub, tmp_path):
    checkpoint = Checkpoint(tmp_path / "m")
    checkpoint.save_shards(6)
    hub.upload("acme/m", checkpoint_files(checkpoint))
    hearth("convert", checkpoint.folder, tmp_path / "expected.gguf", "--type", kind)
    assert pull("acme/m", *args).read_bytes() == (tmp_path / "expected.gguf").read_bytes()
    assert stored() == [f"m-{kind}.gguf"]


def test_an_unknown_family_costs_no_weights(hub, tmp_path):
    checkpoint = Checkpoint(tmp_path / "m")
    checkpoint.update("config.json", model_type="bert")
    hub.upload("acme/m", checkpoint_files(checkpoint))
    assert "model_type is bert" in refusal("pull", "acme/m")
    assert not [r for r in hub.downloads() if r.path.endswith(".safetensors")]


def test_a_dropped_connection_resumes(hub):
    hub.faults = [drop(1000), drop(0), drop(HALF)]
    assert pull("acme/m").read_bytes() == MODEL
    ranges = [None, "bytes=1000-", "bytes=1000-", f"bytes={1000 + HALF}-"]
    assert [r.range for r in hub.downloads()] == ranges


def test_a_server_that_ignores_ranges(hub):
    hub.faults = [drop(HALF), drop(None, ranges=False)]
    assert pull("acme/m").read_bytes() == MODEL
    assert len(hub.downloads()) == 2


def test_a_busy_hub_is_given_the_time_it_asks(hub):
    hub.api_faults, hub.faults = [status(503)], [status(429, Retry_After=1)]
    start = time.monotonic()
    assert pull("acme/m").read_bytes() == MODEL
    assert time.monotonic() - start > 1.2


def test_the_token_stays_with_the_hub(hub, other_host, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN + "\r\n")
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")

    def redirect(host):
        return lambda handler, _: handler.answer(302, b"moved", Location=host + handler.path)

    hub.page_size, hub.link_host = 1, other_host.url
    hub.faults = [redirect(""), redirect(other_host.url), redirect(other_host.url)]
    other_host.faults = [drop(HALF)]
    assert pull("acme/m").read_bytes() == MODEL
    assert {r.token for r in hub.requests} == {f"Bearer {TOKEN}"}
    assert [r[1:] for r in other_host.requests] == [(None, None), (f"bytes={HALF}-", None)]


def test_the_token_does_not_follow_to_another_name_on_the_same_port(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    alias = f"http://localhost:{hub.server_port}"
    hub.faults = [lambda handler, _: handler.answer(307, Location=alias + handler.path)]
    assert pull("acme/m").read_bytes() == MODEL
    assert [r.token for r in hub.downloads()] == [f"Bearer {TOKEN}", None]


def test_a_redirect_cannot_leave_http(hub, tmp_path):
    (tmp_path / "local").write_bytes(MODEL)
    hub.faults = [status(302, Location=(tmp_path / "local").as_uri())]
    assert "m-Q8_0.gguf" in refusal("pull", "acme/m")
    assert stored() == []


def test_an_upload_midway_changes_nothing(hub):
    def upload_and_drop(handler, data):
        hub.upload("acme/m", {"m-Q8_0.gguf": OTHER})
        handler.send_file(data, cut=HALF)

    hub.faults = [upload_and_drop]
    assert pull("acme/m").read_bytes() == MODEL


@pytest.mark.parametrize("wrong", [OTHER, MODEL[:100], b"x" + MODEL], ids=len)
def test_content_that_changes_midway_is_never_kept(wrong, hub):
    hub.faults = [drop(HALF)] + 3 * [serve(wrong)]
    assert "m-Q8_0.gguf does not match its checksum" in refusal("pull", "acme/m")
    assert stored() == []


def test_shards_of_two_uploads_never_meet(hub, tmp_path):
    hub.upload("acme/m", shards(tmp_path, "m-Q8_0", "old"))
    first = pull("acme/m")
    next(first.parent.glob("*-00002-of-*")).unlink()
    (first.parent / f"{first.name}.0123456789abcdef.part").write_text("stale")
    new = shards(tmp_path, "m-Q8_0", "new")
    hub.upload("acme/m", new)
    pull("acme/m")
    assert {path.name: path.read_bytes() for path in first.parent.iterdir()} == new


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_full_disk_keeps_what_came(spoilt, hub):
    line = refusal(
        *("pull", "acme/m"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (HALF, HALF)),
        restore_signals=False,  # SIGXFSZ stays ignored, so the write fails as on a full disk
    )
    (part,) = Path.home().rglob("*.gguf*")
    assert f"cannot write {part}" in line and part.suffix == ".part"
    if spoilt:
        part.write_bytes(bytes(HALF))
    assert pull("acme/m").read_bytes() == MODEL
    assert [r.range for r in hub.downloads()] == [None, f"bytes={HALF}-"] + spoilt * [None]


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MiB, in a namespace that ends with the test."""
    script = f"mount -t tmpfs -o size=16m none {tmp_path} && echo mounted && read _"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot mount a file system")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_a_disk_that_another_program_fills_midway(hub, small_disk, monkeypatch):
    def fill_and_send(handler, data):
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - HALF))
        handler.send_file(data)

    monkeypatch.setenv("HOME", str(small_disk))
    hub.faults = [fill_and_send]
    assert refusal("pull", "acme/m").endswith(".part: No space left on device")
    (part,) = small_disk.rglob("*.gguf*")
    kept = part.stat().st_size
    (small_disk / "filler").unlink()
    assert pull("acme/m").read_bytes() == MODEL
    assert [r.range for r in hub.downloads()] == [None, f"bytes={kept}-"]


def test_a_killed_pull_leaves_no_model_and_resumes(hub):
    def send_half_and_kill(handler, data):
        handler.send_file(data, cut=HALF)
        (part,) = Path.home().rglob("*.part")
        deadline = time.monotonic() + 20
        while part.stat().st_size < HALF and time.monotonic() < deadline:
            time.sleep(0.01)
        started.wait(20)
        first.kill()

    started, hub.faults = threading.Event(), [send_half_and_kill]
    with subprocess.Popen([BUILD / "hearth", "pull", "acme/m"]) as first:
        started.set()
    assert first.returncode < 0 and [Path(name).suffix for name in stored()] == [".part"]
    assert pull("acme/m").read_bytes() == MODEL
    assert [r.range for r in hub.downloads()] == [None, f"bytes={HALF}-"]


def test_too_little_room_is_known_beforehand(hub):
    hub.listing_changes = {"size": 10**15}
    assert "needs 1000000.00 GB of disk space, but" in refusal("pull", "acme/m")
    assert (hub.downloads(), stored()) == ([], [])


def test_a_second_pull_leaves_the_first_alone(hub):
    arrived, go_on = threading.Event(), threading.Event()
    hub.faults = [lambda handler, data: (arrived.set(), go_on.wait(20), handler.send_file(data))]
    with subprocess.Popen([BUILD / "hearth", "pull", "acme/m"], stdout=subprocess.PIPE) as first:
        arrived.wait(20)
        line = refusal("pull", "acme/m")
        go_on.set()
        assert Path(first.stdout.read().decode().strip()).read_bytes() == MODEL
    assert "another process is writing" in line


@pytest.mark.parametrize(
    "name", ["../../m.gguf", "a/../../m.gguf", "{}/m.gguf", "a\\m.gguf", ".m.gguf", "m\n.gguf"]
)
def test_unsafe_file_names_are_refused(name, hub, tmp_path):
    hub.upload("acme/m", {name.format(tmp_path): MODEL})
    assert "unsafe file name" in refusal("pull", "acme/m")
    assert hub.downloads() == [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_checksum_is_no_path(hub):
    hub.listing_changes = {"lfs": {"oid": "/../../".ljust(64, "a")}}
    assert "no checksum for m-Q8_0.gguf" in refusal("pull", "acme/m")
    assert (hub.downloads(), stored()) == ([], [])


def test_links_in_the_folder_are_not_written_through(hub, tmp_path):
    outside, path = tmp_path / "outside", pull("acme/m")
    outside.write_text("mine")
    part = Path(f"{path}.{hashlib.sha256(MODEL).hexdigest()[:16]}.part")
    path.unlink()
    part.symlink_to(outside)
    assert f"cannot create {part}" in refusal("pull", "acme/m")
    part.rename(path)
    assert pull("acme/m").read_bytes() == MODEL
    assert outside.read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["m", "../m", "acme/..", "a/b/c", "acme/m:../x", "acme/m:", "a/b?c"]
)
def test_unsafe_model_names_are_refused(name, hub):
    line = refusal("pull", name)
    assert "is neither owner/repo" in line or "is not the name of a quantisation" in line
    assert hub.requests == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (status(401), "set HF_TOKEN"),
        (status(404), "HTTP 404"),
        (status(200), "the hub's answer is no listing"),
        (status(429, Retry_After=9999), "HTTP 429"),
    ],
)
def test_refusals_name_the_cause(fault, cause, hub):
    hub.api_faults = [fault]
    line = refusal("pull", "acme/m")
    assert line.startswith("hearth: acme/m: ") and cause in line


def test_a_hidden_checksum_or_a_missing_shard_stops_the_download(hub):
    hub.upload("acme/half", {"m-00001-of-00002.gguf": MODEL})
    assert "lacks the shard m-00002-of-00002.gguf" in refusal("pull", "acme/half")
    hub.listing_changes = {"lfs": {"oid": "*" * 64}}
    assert "no checksum for m-Q8_0.gguf" in refusal("pull", "acme/m")
    assert hub.downloads() == []


def test_other_commands_fetch_small_models_only(hub, tmp_path):
    once = ["--device", "cpu", "--pool-workers", 1, "-p", "hi", "-n", 1]
    for name in ("flash-next-iq3_xxs", "acme/m"):
        assert f"run `hearth pull {name}`" in refusal("run", name, *once)
    assert "no such file" in refusal("run", "models/absent.gguf", *once)
    assert hub.requests == []
    hub.upload("HuggingFaceTB/SmolLM2-135M-Instruct", checkpoint_files(Checkpoint(tmp_path / "m")))
    hearth("run", "tiny", *once)
    pull("acme/m")
    hub.requests.clear()
    for name in ("tiny", "acme/m"):
        hearth("run", name, *once)
    assert hub.requests == []


# ---- The first run


def choose(ram_gib, *args, answer=None):
    """The folder of the model that hearth takes. With an answer, it runs at a terminal."""
    command = ["pull", "--choose", "--ram-gib", ram_gib, "--device", "cpu", *args]
    if answer is None:
        return pull(*command[1:]).parent.name
    ours, theirs = os.openpty()
    with open(ours, "r+b", 0) as terminal, open(theirs, "r+b", 0) as its_end:
        terminal.write(answer)
        command = [BUILD / "hearth", *map(str, command)]
        path = subprocess.check_output(command, stdin=its_end, stderr=its_end, timeout=60)
        assert b"Download flash-next-iq3_s, 86 GB, to /" in terminal.read(4096)
    return Path(path.decode()).parent.name


@pytest.fixture
def catalog(hub):
    hub.upload("ibm-granite/granite-3.1-1b-a400m-instruct", {"m-Q8_0.gguf": MODEL})
    hub.upload(ISTA, {f"m-{quant}.gguf": MODEL for quant in ("Q2_0", "IQ3_S")})
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": OTHER})
    return hub


@pytest.mark.parametrize(
    ("ram_gib", "vram_mib", "name"),
    [
        (14, 8192, "starter"),
        (14, 16384, "flash-next-q2_0"),
        (28, 16384, "flash-next-iq2_xs"),
        (40, 12288, "flash-next-iq3_xxs"),
        (60, 12288, "flash-next-iq3_s"),
        (120, 24576, "flash-next-ud-q4_k_xl"),
    ],
)
def test_the_list_recommends_what_fits(ram_gib, vram_mib, name, hub):
    done = hearth("pull", "--list", "--ram-gib", ram_gib, "--vram-budget-mib", vram_mib)
    rows = done.stdout.decode().splitlines()
    assert [row.split()[0] for row in rows if "recommended" in row] == [name]
    assert hub.requests == []


def test_a_large_download_needs_a_yes(catalog):
    assert choose(64) == choose(8, "--yes") == "q8_0"
    assert choose(64, answer=b"\n") == choose(64, answer=b"no\n") == "q8_0"
    assert len(catalog.downloads()) == 1
    assert choose(64, answer=b" Y\n") == "iq3_s"
    assert DRAFT in stored()


def test_a_model_that_is_here_is_chosen_again(catalog):
    assert choose(32, "--yes") == "q2_0"
    catalog.requests.clear()
    assert choose(64) == "q2_0"
    assert catalog.requests == []


def test_a_command_with_no_model_runs_the_starter(catalog):
    once = ["--device", "cpu", "--pool-workers", 1, "--raw", "-p", "hi", "-n", 1]
    done = hearth("run", "--choose", *once, stdin=subprocess.DEVNULL)
    assert b"model    starter" in done.stderr and b"wrote 1 " in done.stderr
