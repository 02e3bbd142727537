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
from golden_models import QWEN4EXP
from mock_hub import Hub
from model_files import Checkpoint, Gguf
from pictures import VISION, add_tower, quick_tower
from pulling import (
    DRAFT,
    HALF,
    ISTA,
    MODEL,
    OTHER,
    TOKEN,
    checkpoint_files,
    drop,
    pull,
    shards,
    status,
    stored,
)
from support import BUILD, hearth, refusal


@pytest.fixture
def other_host(hub):
    with Hub() as server:
        server.commits = hub.commits
        yield server


def serve(data):
    return lambda handler, _: handler.send_file(data)


def test_a_model_is_fetched_once(hub):
    path = pull("acme/m")
    assert path == Path.home() / ".local/share/hearth/models/acme/m/q8_0/m-Q8_0.gguf"
    assert path.read_bytes() == MODEL
    hub.requests.clear()
    assert pull("acme/m") == pull("acme/m:Q8_0") == path
    assert pull("https://huggingface.co/acme/m") == pull("hf.co/acme/m:Q8_0") == path
    assert not [request for request in hub.requests if "/resolve/" in request.path]


def test_an_update_fetches_what_has_changed(hub, tmp_path):
    hub.upload("acme/m", shards(tmp_path, "m-Q8_0", "old"))
    first = pull("acme/m")
    hearth("pack", "acme/m")
    new = shards(tmp_path, "m-Q8_0", "new")
    hub.upload("acme/m", new | {"m-Q4_K_M.gguf": MODEL})
    hub.requests.clear()
    assert pull("acme/m") == first
    assert {p.name: p.read_bytes() for p in first.parent.iterdir() if p.suffix != ".pulled"} == new
    assert [Path(request.path).name for request in hub.downloads()] == [first.name]
    hub.upload("acme/m", {"renamed-Q8_0.gguf": OTHER})
    assert pull("acme/m").read_bytes() == OTHER
    assert sorted(os.listdir(first.parent)) == ["renamed-Q8_0.gguf", "renamed-Q8_0.gguf.pulled"]


def test_a_model_outlives_an_update_that_fails(hub):
    path = pull("acme/m")
    hub.upload("acme/m", {"m-Q8_0.gguf": OTHER})
    hub.api_faults = [status(404)]
    assert b"cannot look for an update" in hearth("pull", "acme/m").stderr
    hub.faults = [drop(HALF), status(404)]
    refusal("pull", "acme/m")
    hub.upload("acme/m", {"m-Q8_0.gguf": b"GGUF" + bytes(99)})
    assert "the model is left as it is" in refusal("pull", "acme/m")
    assert path.read_bytes() == MODEL
    hearth("rm", "acme/m")
    assert stored() == []


def test_a_converted_model_follows_its_checkpoint(hub, tmp_path):
    files = checkpoint_files(Checkpoint(tmp_path / "m", "qwen35moe-tiny"))
    hub.upload("acme/m", files)
    path = pull("acme/m")
    hub.upload("acme/m", files | {"README.md": b"news"})
    assert b"up to date" in hearth("pull", "acme/m").stderr
    hub.upload("acme/m", files | {"chat_template.jinja": b"a new template"})
    assert pull("acme/m") == path and b"a new template" in path.read_bytes()
    assert sorted(os.listdir(path.parent)) == [path.name, path.name + ".pulled"]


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


def test_a_quant_may_have_words_after_it(hub):
    names = ["A-4.2bpw-Q4_K_M-B32", "A-UD-IQ4_XS.imat", "Q5_K_S/model", "A-Q6_K", "A-Q6_K-old"]
    names += ["dflash-A-Q6_K", "A-Q3_K_M-v1", "A-Q3_K_M-v2"]
    hub.upload("acme/m", {f"{name}.gguf": MODEL for name in names})
    for index, quant in enumerate(["Q4_K_M", "iq4_xs", "Q5_K_S", "Q6_K"]):
        assert pull(f"acme/m:{quant}").name == Path(names[index] + ".gguf").name
    assert "both A-Q3_K_M-v1.gguf and A-Q3_K_M-v2.gguf" in refusal("pull", "acme/m:Q3_K_M")
    offers = refusal("pull", "acme/m:Q4_K").split("it offers ")[1].split(", ")
    assert offers[:2] == ["Q4_K_M-B32", "UD-IQ4_XS.imat"] and len(offers) == 7
    assert len({pull(f"acme/m:{offer}").name for offer in offers}) == 7


@pytest.mark.parametrize(
    "address",
    [
        "https://huggingface.co/acme/m/resolve/main/big%20one/m-Q6_K-00001-of-00002.gguf",
        "https://hf.co/acme/m/resolve/main/big one/m-Q6_K-00001-of-00002.gguf?download=true",
        "http://www.huggingface.co/acme/m/blob/main/big%20one/m-Q6_K-00002-of-00002.gguf#top",
        "huggingface.co/acme/m/tree/main/big%20one/",
        "https://hf.co/acme/m?show_file_info=big%20one%2Fm-Q6_K-00001-of-00002.gguf&x=1",
        "hf://acme/m:Q6_K",
    ],
)
def test_a_pasted_address_names_its_model(address, hub, tmp_path):
    files = shards(tmp_path, "big one/m-Q6_K")
    hub.upload("acme/m", files | {"m-Q8_0.gguf": MODEL, "big one2/m-Q4_0.gguf": MODEL})
    path = pull(address)
    assert path.read_bytes() == files["big one/m-Q6_K-00001-of-00002.gguf"]
    assert pull(address) == path
    hub.requests.clear()
    hearth("run", address, "--device", "cpu", "--pool-workers", 1, "-p", "hi", "-n", 1)
    assert hub.requests == []


def test_other_addresses(hub):
    page, old = "https://huggingface.co/acme/m", hub.heads["acme/m"]
    files = {"m-Q8_0.gguf": OTHER, "old/m-Q8_0.gguf": MODEL, "mmproj.gguf": MODEL}
    hub.upload("acme/m", {"m-Q8_0.gguf": OTHER})
    for rest in ("/", "/tree/main", "/blob/main/README.md", "/discussions/3", "?local-app=x"):
        assert pull(page + rest) == pull("acme/m")
    assert pull(f"{page}/tree/{old}").read_bytes() == MODEL
    hub.upload("acme/m", files)
    for name in ("m-Q8_0.gguf", "old/m-Q8_0.gguf"):
        assert pull(f"{page}/blob/main/{name}").read_bytes() == files[name]
    for rest in ("blob/main/mmproj.gguf", "tree/main/absent", "blob/main/..%2F..%2Fx.gguf"):
        assert "is not one model" in refusal("pull", f"{page}/{rest}")
    assert "no plain branch" in refusal("pull", f"{page}/tree/refs%2Fpr%2F1")
    hub.requests.clear()
    assert "is neither owner/repo" in refusal("pull", "https://example.org/acme/m")
    assert hub.requests == []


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
    tables = [next(path.parent.glob("*-00002-of-*.gguf")) for path in (first, second)]
    assert tables[0].samefile(tables[1])
    assert len(hub.downloads()) == 4
    rows = hearth("pull", "--list").stdout.decode().splitlines()
    here = [row.split()[0] for row in rows if "downloaded" in row]
    assert here == ["flash-next-iq3_xxs", "flash-next-iq3_s"]


def test_any_flash_next_gets_the_draft_file_if_that_fits(hub):
    trunk, draft = ((QWEN4EXP / name).read_bytes() for name in ("model.gguf", "mtp-model.gguf"))
    hub.upload("acme/m", {"m-Q8_0.gguf": trunk})
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": OTHER})
    assert b"a draft layer is skipped" in hearth("pull", "acme/m").stderr
    assert stored() == ["m-Q8_0.gguf"]
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": draft})
    assert (pull("acme/m").parent / DRAFT).read_bytes() == draft
    hub.requests.clear()
    pull("acme/m")
    assert hub.downloads() == hub.head_ranges() == []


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


def test_a_cache_without_links_is_used_too(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for commit, content in (("a", OTHER), ("b", MODEL)):
        folder = tmp_path / "hf/hub/models--acme--m/snapshots" / commit
        folder.mkdir(parents=True)
        (folder / "m-Q8_0.gguf").write_bytes(content)
    assert pull("acme/m").samefile(folder / "m-Q8_0.gguf")
    assert hub.downloads() == []


@pytest.mark.parametrize(("args", "kind"), [([], "q8_0"), (["--type", "q4_0"], "q4_0")])
def test_a_checkpoint_is_converted(args, kind, hub, tmp_path):
    checkpoint = Checkpoint(tmp_path / "m", "qwen4exp-tiny" if args else "qwen35moe-tiny")
    checkpoint.save_shards(6)
    hub.upload("acme/m", checkpoint_files(checkpoint))
    hearth("convert", checkpoint.folder, tmp_path / "expected.gguf", "--type", kind)
    assert pull("acme/m", *args).read_bytes() == (tmp_path / "expected.gguf").read_bytes()
    assert stored() == [f"m-{kind}.gguf"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"model_type": "bert"}, "model_type is bert"),
        ({"head_dim": 96}, "would not run once converted: key qwen4exp.attention.key_length is 96"),
        ({"hc_count": 8}, "hyper_connection.count is 8"),
    ],
)
def test_a_checkpoint_that_cannot_run_costs_no_weights(setting, cause, hub, tmp_path):
    checkpoint = Checkpoint(tmp_path / "m", "qwen4exp-tiny")
    checkpoint.update("config.json", **setting)
    hub.upload("acme/m", checkpoint_files(checkpoint))
    assert cause in refusal("pull", "acme/m")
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


def test_the_rate_limit_says_how_long_to_wait(hub):
    hub.api_faults = [status(429, ratelimit='"api";r=0;t=1')]
    start = time.monotonic()
    assert b"HTTP 429, and asks for a pause of 2 s" in hearth("pull", "acme/m").stderr
    assert time.monotonic() - start > 2


def test_the_saved_token_serves_unless_one_is_given(hub, tmp_path, monkeypatch):
    def token_sent():
        hub.requests.clear()
        hearth("info", "acme/m", "--device", "cpu")
        (token,) = {request.token for request in hub.requests}
        return token

    assert token_sent() is None
    places = [
        ("HOME", tmp_path / "a", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", tmp_path / "b", "huggingface/token"),
        ("HF_HOME", tmp_path / "c", "token"),
        ("HF_TOKEN_PATH", tmp_path / "d", ""),
    ]
    for variable, value, below in places:
        monkeypatch.setenv(variable, str(value))
        (value / below).parent.mkdir(parents=True, exist_ok=True)
        (value / below).write_bytes(f"\ufeffhf_{variable}\r\n".encode())
        assert token_sent() == f"Bearer hf_{variable}"
    hub.api_faults = [status(401)]
    line = refusal("pull", "acme/m")
    assert f"the token in {value}" in line and "hf_HF_TOKEN_PATH" not in line
    value.write_text("two words")
    assert f"the token in {value} must be one word" in refusal("pull", "acme/m")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert token_sent() == f"Bearer {TOKEN}"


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
    next(first.parent.glob("*-00002-of-*.gguf")).unlink()
    (first.parent / f"{first.name}.0123456789abcdef.part").write_text("stale")
    new = shards(tmp_path, "m-Q8_0", "new")
    hub.upload("acme/m", new)
    pull("acme/m")
    assert {name: (first.parent / name).read_bytes() for name in stored()} == new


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


@pytest.mark.linux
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


@pytest.mark.linux("Wine hides links")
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
        (status(429, RateLimit='"api"; r=0; t=9999'), "HTTP 429"),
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


def test_a_vision_tower_comes_with_its_model(hub, tmp_path):
    tower = quick_tower(tmp_path / "tower.gguf").read_bytes()
    model, newer = {"Q8/m-Q8_0.gguf": MODEL}, tower[:-8] + bytes(8)
    hub.upload("acme/m", model | {"mmproj-F16.gguf": (VISION / "mmproj.gguf").read_bytes()})
    assert b"tower is skipped" in hearth("pull", "acme/m").stderr
    assert stored() == ["m-Q8_0.gguf"]
    others = {"mmproj-Q8_0.gguf": tower, "other/mmproj-F16.gguf": tower}
    for content in (tower, newer):
        hub.upload("acme/m", model | others | {"mmproj-m-BF16.gguf": content})
        assert pull("acme/m").with_name("mmproj-m-BF16.gguf").read_bytes() == content
        assert stored() == ["m-Q8_0.gguf", "mmproj-m-BF16.gguf"]
    hub.requests.clear()
    pull("acme/m")
    assert not [request for request in hub.requests if "/resolve/" in request.path]
    assert b"by mmproj-m-BF16.gguf" in hearth("info", "acme/m").stdout
    hearth("rm", "acme/m")
    assert stored() == []


def test_a_checkpoints_tower_is_converted_and_updated(hub, tmp_path):
    checkpoint = add_tower(Checkpoint(tmp_path / "hf", "qwen4exp-tiny"))
    for mean in (0.25, 0.75):
        checkpoint.update("preprocessor_config.json", image_mean=[mean] * 3)
        hub.upload("acme/c", checkpoint_files(checkpoint))
        tower = Gguf(pull("acme/c").with_name("mmproj-c-q8_0.gguf"))
        assert tower.keys["clip.vision.image_mean"] == [mean] * 3
    hearth("rm", "acme/c")
    assert stored() == []
