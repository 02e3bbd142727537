"""Options from the command line, STRATA_* variables and config files, and their reference."""

import json
import os
import re
import subprocess

import pytest
from golden_models import QWEN4EXP
from serving import CHAT, Server, body_for, script, thought
from support import ROOT, hearth, refusal

MODEL = QWEN4EXP / "model.gguf"
ON_CPU = ("--device", "cpu", "--pool-workers", 1)
# Every flag that Strata documents, in two lines since some exclude others.
STRATA_LINES = [
    "--max-context 300 --kv int8 --kv-resident 128 --expert-cache auto --adapt-swaps 4"
    " --pcie-frac 0.3 --resident-experts --resident-budget-gib 40 --pool-workers 2"
    " --pool-affinity p-cores --vram-reserve-mib 700 --prefill auto --prefill-borrow --spec 4"
    " --spec-min-p 0.5 --prompt-cache 2 --no-spec-split --draft-vocab en --ple-gguf t.gguf",
    "--max-context 300 --stream-experts --no-prefill-borrow --mtp none --dump-logits l.npy"
    " --dump-routing routes --expert-profile none --expert-profile-save heat",
]


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("STRATA_", "HEARTH_API"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def config(tmp_path):
    def write(content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / "strata-m.json").write_bytes(data)
        return "--config", tmp_path / "strata-m.json"

    return write


def info(*args, **variables):
    """The plan, and the notes."""
    done = hearth("info", *ON_CPU, *args, env=os.environ | variables)
    return done.stdout.decode(), done.stderr.decode().splitlines()


def reference(form):
    return hearth("reference", form).stdout.decode()


# ---- Flags and variables


@pytest.mark.parametrize("line", STRATA_LINES, ids=["resident", "streamed"])
def test_a_command_line_of_stratas_runs(line, tmp_path):
    once = ("--device", "cpu", "--raw", "-p", "a", "-n", 2, "--json")
    done = hearth("run", "--native", MODEL, *line.split(), *once, cwd=tmp_path)
    assert len(json.loads(done.stdout)["output_ids"]) == 2
    assert b"context  300 tokens" in done.stderr


def test_a_command_line_of_llama_servers_runs(quick, tmp_path):
    line = "-a mine -c 2k -np 2 -t 1 -ngl 99 -ncmoe 30 -fa -ub 64 -b 2048 -ctk q8_0 -ctv q8_0"
    line += " --jinja --no-mmap -n -1 -s -1 --temp 0.5 --reasoning-budget -1 --fit on"
    with Server(f"-m={quick}", tmp_path, *line.split()) as server:
        model = server.ask("/v1/models")["data"][0]
    assert (model["id"], model["max_input_tokens"]) == ("mine", 2048)
    assert "KV in int8" in server.log() and "batches of 64" in server.log()
    assert server.log().count(" is needless: ") == 7


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-ctk q8_0", "--kv fp16"),
        ("-ctv q4_0 -ctk q8_0", "--kv k8v4"),
        ("-ctk q4_0 -ctv iq4_nl", "--kv q4_0"),
        ("-ctk q4_0 -ctv q4_0 --kv int8", "--kv int8"),
        ("-c 99 --ctx-size=0 -fa on", ""),
        ("--device emu -ngl 0", ""),
    ],
)
def test_llama_cpps_values_mean_the_same(theirs, ours):
    assert info(MODEL, *theirs.split())[0] == info(MODEL, *ours.split())[0]


def test_what_does_nothing_gets_one_line():
    _, notes = info(MODEL, "--no-spec-split", "--prompt-cache", 2, STRATA_Q8_PACKED="1")
    assert [note.split()[1:4] for note in notes] == [
        ["STRATA_Q8_PACKED", "is", "needless:"],
        ["--no-spec-split", "is", "needless:"],
        ["--prompt-cache", "does", "nothing"],
    ]


def test_every_variable_of_stratas_is_known():
    names = """SH_STREAM MTP_SIDE_STREAM MTP_PREFILL_SYNC ROUTE_WIN ROUTE_TAIL_SKIP HC_Q8
        HIP_PROMPT_F16 Q8_PACKED IO_PREFETCH VERIFY_PROFILE VERIFY_NO_HOST SYCL_ROUTER_OLD NEW"""
    for value in "01":
        _, notes = info(MODEL, **{f"STRATA_{name}": value for name in names.split()})
        assert [note for note in notes if "ignored" in note] == ["note     ignored: STRATA_NEW"]


@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("True\r", True), ("0", False)])
def test_a_variable_is_its_flag(value, is_on):
    assert ("requantised" in info(MODEL, STRATA_HC_Q8=value)[0]) == is_on


@pytest.mark.parametrize(
    ("args", "variables", "cause"),
    [
        (["--max-contxt", 9], {}, "unknown option --max-contxt; did you mean --max-context?"),
        (["--stream-experts", "--resident-experts"], {}, "give one"),
        (["--rope-scaling", "linear"], {}, '--rope-scaling takes yarn, not "linear"'),
        (["-c", "9999999k"], {}, "--max-context takes a whole number"),
        (["--hc-q8=1"], {}, "--hc-q8 takes no value"),
        ([], {"STRATA_HC_Q8": "maybe"}, 'STRATA_HC_Q8 takes 0 or 1, not "maybe"'),
        ([], {"STRATA_ROUTE_TAIL_SKIP": "99"}, "STRATA_ROUTE_TAIL_SKIP: --route-tail-skip takes"),
    ],
)
def test_wrong_usage_names_the_cause(args, variables, cause):
    assert cause in refusal("info", MODEL, *args, status=2, env=os.environ | variables)


# ---- Config files


def test_the_command_line_beats_the_config_which_beats_the_shell(config):
    args = ["--native", str(MODEL), "--max-context", 300, "--kv=int8"]
    file = config({"args": args, "env": {"STRATA_HC_Q8": 0, "STRATA_X": "1"}, "exe": "strata"})
    plan, notes = info("--max-context", 200, *file, STRATA_HC_Q8="1")
    assert "context  200 tokens, KV in int8" in plan and "requantised" not in plan
    assert notes == ["note     ignored: exe, STRATA_X"]


def test_a_config_may_have_plain_keys(config, tmp_path):
    (tmp_path / "m.gguf").symlink_to(MODEL)
    keys = {"model": "m.gguf", "max-context": "1k", "hc_q8": True, "stream-experts": False}
    file = config(keys | {"kv": "q4_0", "mtp": "none", "prefill": None, "args": ["--kv", "int8"]})
    typed = ["--max-context", 1024, "--hc-q8", "--kv", "int8", "--mtp", "none"]
    assert info(*file) == info(MODEL, *typed)


def test_stratas_keys_set_up_a_server(config, quick, tmp_path):
    keys = {"model_name": "mine", "idle_unload_s": 77, "reasoning_budget_tokens": 0, "exe": "x"}
    keys |= {"sampling": {"temperature": 0.25, "top_k": 3, "typical_p": 1}, "cors_origins": []}
    file = config(keys | {"allowed_hosts": ["a.example", "b.example"]})
    with Server(quick, tmp_path, *file, "--max-context", 999) as server:
        body = body_for(CHAT, script(thought("Hm.", "Yes.")))
        reply = server.ask(CHAT, body, headers={"Host": "b.example"})
        assert server.last_prompt()["sampling"][::2] == [0.25, 3]
    assert reply["model"] == "mine"
    assert reply["choices"][0]["message"]["reasoning_content"] == "Hm."
    assert "ignored: exe, typical_p\n" in server.log() and "after 77 idle" in server.log()


def test_a_config_as_notepad_saves_it(config, tmp_path):
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/é.gguf").symlink_to(MODEL)
    args = ["--native", "my models\\é.gguf", "--max-context ", "300"]
    text = json.dumps({"args": args}, indent="\t", ensure_ascii=False) + "\n\n"
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert info(*config(saved)) == info(MODEL, "--max-context", 300, "--mtp", "none")


@pytest.mark.linux
def test_stratas_private_files_are_left_out(config, tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "mtp").mkdir()
    (tmp_path / "mtp/weights.bin").write_text("private")
    args = ["--pack", "pack", "--mtp", "mtp", "--native", "D:\\m\\model.gguf"]
    plan, (model, draft, pack) = info(MODEL, *config({"args": args}))
    assert plan == info(MODEL)[0]
    assert "it is a path on Windows" in model
    assert "Put mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf, from unsloth/" in draft
    assert "hearth reads the GGUF that the pack was made from" in pack


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"args": ["--pack", "pack"]}, "names no model here; give the GGUF"),
        ({"args": ["--spek", 4]}, "unknown option --spek; did you mean --spec?"),
        ({"max-contxt": 9}, "unknown option --max-contxt; did you mean --max-context?"),
        ({"hc-q8": "maybe"}, '"hc-q8" must be true or false'),
        ({"kv": {"a": 1}}, "--kv takes fp16"),
        ({"args": ["--spec"]}, "--spec needs a value"),
        ({"args": "--spec 4"}, '"args" must be a list'),
        ({"args": [["--spec"]]}, 'item 1 of "args"'),
        ({"args": ["--config", "strata-m.json"]}, "a config cannot name another"),
        ({"env": ["A=1"]}, '"env" must be an object'),
        ({"args": [], "api_key": ["a"]}, '"api_key" must be a string'),
        ({"args": ["--cache-dir", "x", "--mtp", "~ann/m"]}, "a config expands ~/ but no other"),
        ({"args": ["--pack", "$HOME/p"]}, "a config expands ~/ but no other"),
        ({"args": ["--pack", "%USERPROFILE%\\p"]}, "a config expands ~/ but no other"),
        ({"flags": []}, 'a config is an object with "args"'),
        (b'{"args": [\n"--native",\n"C:\\models"]}', "invalid JSON at byte 27, in line 3"),
        ('{"args": []}'.encode("utf-16"), "invalid utf-8"),
    ],
)
def test_a_wrong_config_is_named(content, cause, config):
    line = refusal("info", *config(content), status=2)
    assert "strata-m.json" in line and cause in line


def test_a_config_sets_up_a_server(config, quick, tmp_path):
    file = config({"args": ["--max-context", 777], "env": {"HEARTH_API_KEY": "k"}})
    with Server(quick, tmp_path, *file, program="hearth") as server:
        server.ask("/v1/models", status=401)
        model = server.ask("/v1/models/hearth", headers={"Authorization": "Bearer k"})
    assert model["max_input_tokens"] == 777


@pytest.mark.linux
def test_a_tilde_is_the_home_folder(config, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "m.gguf").symlink_to(MODEL)
    config({"args": ["--native", "~\\m.gguf", "--dump-routing", "~/routes", "--mtp", "none"]})
    (tmp_path / "strata-m.json").rename(home / "c.json")
    once = ("--raw", "-p", "a", "-n", 1, "--dump-logits=~/l.npy", *ON_CPU)
    hearth("run", "--config=~/c.json", *once, env={"HOME": str(home)}, cwd=tmp_path)
    assert (home / "routes").exists() and (home / "l.npy").exists()
    file = config({"env": {"STRATA_HC_Q8": "~/mine"}})
    assert 'not "/h/mine"' in refusal("info", MODEL, *file, status=2, env={"HOME": "/h"})
    assert "HOME is not set" in refusal("info", MODEL, "--mtp=~/d.gguf", status=2, env={})


# ---- Keys


@pytest.mark.parametrize(
    ("content", "variables", "right"),
    [
        ({"exe": "strata", "api_key": "k, l"}, {}, ["k", "l"]),
        ({"args": [], "api_key": ""}, {"STRATA_API_KEY": "k\r"}, ["k"]),
        ({"api_key": "x"}, {"STRATA_API_KEY": "x", "HEARTH_API_KEY": "\ufeffk,l \r\n"}, ["k,l"]),
        ({"args": ["--api-key", "\ufeffk"]}, {"HEARTH_API_KEY": "x"}, ["k"]),
    ],
)
def test_a_key_protects_the_server(config, quick, tmp_path, content, variables, right):
    with Server(quick, tmp_path, *config(content), "--max-context", 64, env=variables) as server:
        for key in ["", "x", "k", "l", "k,l"]:
            server.ask("/v1/models", None, 200 if key in right else 401, {"x-api-key": key})
        assert not re.search("ignored.*api_key", server.log(), re.IGNORECASE)


@pytest.mark.parametrize(
    ("args", "variables", "cause"),
    [
        ([], {"HEARTH_API_KEY": "\r"}, "HEARTH_API_KEY is empty"),
        (["--api-key", ""], {}, "--api-key is empty"),
        ([], {"STRATA_API_KEY": "a,"}, "has an empty key"),
        pytest.param(
            [],
            {"HEARTH_API_KEY": "\udcff\udcfek"},
            "is not UTF-8 text; save the key as UTF-8",
            marks=pytest.mark.linux,
        ),
        ([], {"HEARTH_API_KEY": "k\u200b"}, "invisible character U+200B"),
        ([], {"HEARTH_API_KEY": "k\nl"}, "invisible character U+000A"),
        (["--no-api-key"], {"HEARTH_API_KEY": "k"}, "leave one out"),
        (["--host", "0.0.0.0"], {}, "or give --no-api-key"),
        (["--host", "::"], {"HEARTH_API_KEY": ""}, "or give --no-api-key"),
        (["--host", "0"], {}, "or give --no-api-key"),
        (["--host", "::ffff:0.0.0.0"], {}, "or give --no-api-key"),
    ],
)
def test_a_server_that_would_be_open_or_locked_does_not_start(args, variables, cause):
    assert cause in refusal("serve", "absent.gguf", *args, status=2, env=os.environ | variables)


@pytest.mark.parametrize(
    "line", ["localhost", "::1", "127.0.0.2", "0.0.0.0 --no-api-key", "0.0.0.0 --api-key k"]
)
def test_an_allowed_address_gets_as_far_as_the_model(line):
    assert "absent.gguf" in refusal("serve", "absent.gguf", "--host", *line.split())


# ---- The reference


def test_the_options_page_is_current():
    page = (ROOT / "docs/options.md").read_text()
    assert page == reference("markdown"), "run: build/hearth reference markdown > docs/options.md"


def test_help_and_the_manual_have_the_pages_options():
    options = set(re.findall(r"^\| `(-[\w-]+)", reference("markdown"), re.MULTILINE))
    commands = re.findall(r"^  (\w+) ", hearth("--help").stdout.decode(), re.MULTILINE)
    helps = "".join(hearth(command, "--help").stdout.decode() for command in commands)
    assert set(re.findall(r"^  (-[\w-]+)", helps, re.MULTILINE)) == options
    manual = reference("man").replace("\\-", "-")
    assert set(re.findall(r"^\\fB(-[\w-]+)", manual, re.MULTILINE)) == options


def test_help_starts_with_the_common_options_and_leaves_out_what_does_nothing():
    text = hearth("run", "--help").stdout.decode()
    assert re.findall(r"^  (-[\w-]+)", text, re.MULTILINE)[:2] == ["--max-context", "--device"]
    assert not re.search(r"\bemu|--ple-gguf|--no-spec-split|--prefill-borrow", text)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("se", "serve"),
        ("serve --allow-", "--allow-host --allow-origin"),
        ("run --allow-", ""),
        ("run --kv i", "int8"),
        ("connect c", "codex claude"),
    ],
)
def test_completion(typed, offered):
    ask = 'COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _hearth "$1" "${@: -1}" "${@: -2:1}"'
    script = f'{reference("bash")}{ask}; echo "${{COMPREPLY[@]}}"'
    shell = ["bash", "-c", script, "bash", "hearth", *typed.split()]
    assert subprocess.check_output(shell, text=True) == offered + "\n"
