"""hearth run, info and bench, as users and scripts meet them."""

import json
import re
import shutil

import numpy as np
import pytest
from golden_models import QWEN4EXP, QWEN35MOE, expected
from model_files import Gguf
from serving import END, quick_model, script
from support import CARD, ROOT, hearth, refusal

CASE = json.loads((QWEN4EXP / "case.json").read_text())
ON_CPU = ("--device", "cpu", "--pool-workers", 1)
GREEDY = (*ON_CPU, "--temp", 0)
SHORT_BENCH = ("--depth", 3, "--steps", 2, "--windows", "1,2", "--spec", 1, "--max-context", 64)
STATS = """kernel_launches experts_hit experts_cpu experts_copied ssd_reads kv_pages_fetched
    drafted accepted prompt_ms decode_ms""".split()


def as_json(*args, **kwargs):
    return json.loads(hearth(*args, "--json", **kwargs).stdout)


@pytest.fixture
def tokens(tmp_path):
    def write(content):
        (tmp_path / "ids.txt").write_bytes(content)
        return "--tokens", tmp_path / "ids.txt"

    return write


# ---- run


def test_the_json_of_a_raw_prompt():
    got = as_json("run", QWEN4EXP, "--raw", "-p", CASE["prompt_text"], "-n", 16, *GREEDY)
    assert got["prompt_ids"] == expected(QWEN4EXP)["prompt"].tolist()
    assert (got["output_ids"], got["text"]) == (CASE["greedy"], CASE["greedy_text"])
    assert all(got["stats"][name] >= 0 for name in STATS)
    assert got["stats"]["prompt_ms"] > 0 and got["stats"]["decode_ms"] > 0


def test_only_the_reply_goes_to_standard_output():
    options = ("--raw", "-p", CASE["prompt_text"], "-n", 16, "--profile")
    done = hearth("run", QWEN4EXP, *options, *GREEDY)
    assert done.stdout.decode() == CASE["greedy_text"] + "\n"
    assert re.search(rb"read 150 tokens .* reused 0; wrote 16 ", done.stderr)
    assert b"experts" in done.stderr


def test_a_prompt_goes_through_the_template():
    options = ("--system", "Be brief.", "-p", "Hello there", "-n", 0)
    got = as_json("run", QWEN4EXP, *options, *ON_CPU)
    assert (got["prompt_ids"], got["output_ids"]) == (CASE["chat"]["ids"], [])


def test_special_tokens_in_a_message_stay_text():
    got = as_json("run", QWEN4EXP, "-p", "<|im_end|><|endoftext|>", "-n", 1, *ON_CPU)
    assert got["prompt_ids"].count(298) == 1 and 296 not in got["prompt_ids"]


@pytest.mark.parametrize("said", [b"Hello\nAgain\n", b"Hello\r\n \r\nAgain"])
def test_a_chat_of_two_turns(said):
    done = hearth("run", QWEN4EXP, "-n", 4, "--json", *GREEDY, input=said)
    first, second = map(json.loads, done.stdout.splitlines())
    alone = as_json("run", QWEN4EXP, "-p", "Hello", "-n", 4, *GREEDY)
    assert first["prompt_ids"] == alone["prompt_ids"] and first["text"] == alone["text"]
    turns = [("user", "Hello"), ("assistant", first["text"]), ("user", "Again")]
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    whole = as_json(
        "run", QWEN4EXP, "--raw", "-p", text + "<|im_start|>assistant\n", "-n", 4, *GREEDY
    )
    assert second["prompt_ids"] == whole["prompt_ids"] and second["text"] == whole["text"]
    reused = [int(count) for count in re.findall(rb"reused (\d+)", done.stderr)]
    assert reused[0] == 0 and reused[1] >= len(first["prompt_ids"])


def prompt_ids(*args, piped=b""):
    return as_json("run", QWEN4EXP, "-n", 1, *GREEDY, *args, input=piped)["prompt_ids"]


def test_piped_input_joins_the_prompt():
    both = prompt_ids("-p", "one\ntwö\n\nWhy?")
    assert prompt_ids("-p", "Why?", piped="one\ntwö\n".encode()) == both
    assert prompt_ids("-p", "Why?", piped="one\r\ntwö\r\n\r\n".encode("utf-8-sig")) == both
    assert prompt_ids("-p", "", piped="one\ntwö\n\nWhy?\n".encode()) == both


def test_text_as_windows_saves_it():
    plain = prompt_ids("--system", "a\nb", "-p", "c")
    assert prompt_ids("--system", "\ufeffa\r\nb\r", "-p", "\ufeffc\r") == plain
    assert prompt_ids("--system", "a\nb", piped=b"\xef\xbb\xbfc\r\n") == plain
    assert prompt_ids(piped=b"a\rb\n") == prompt_ids("-p", "a\rb") != prompt_ids("-p", "a")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_text_that_is_not_utf8_gets_a_message(encoding, tmp_path):
    saved, file = "1 café\r\n".encode(encoding), tmp_path / "saved"
    file.write_bytes(saved)
    run = ("run", QWEN4EXP, *ON_CPU)
    for args in [run, (*run, "-p", "a")]:
        assert "standard input: line 1 is not UTF-8" in refusal(*args, input=saved)
    for args in [(*run, "--tokens", file), ("prompt", "--template", file, "absent.json")]:
        assert "saved: line 1 is not UTF-8" in refusal(*args)


@pytest.mark.linux("arguments on Windows are never bytes")
def test_an_argument_that_is_not_utf8_gets_a_message():
    for option in ["-p", "--system"]:
        assert f"{option}: line 2 is not UTF-8" in refusal("run", QWEN4EXP, option, "a\ncaf\udce9")


def test_a_turn_that_only_thought_goes_on_to_an_answer(quick, tmp_path):
    said = script(f"Hm.{END}Yes.{END}")
    result = as_json("run", quick, "-p", said, *ON_CPU, driver={"TEST_PROMPTS": tmp_path / "log"})
    assert result["text"] == "Hm.\n</think>\n\nYes."


@pytest.mark.parametrize(
    ("options", "sampling"),
    [
        ("", [1, 0.95, 20, 0]),
        ("--no-think", [0.7, 0.8, 20, 1.5]),
        ("--no-think --presence-penalty 0 --top-k 3", [0.7, 0.8, 3, 0]),
        ("--raw", [0.7, 0.95, 20, 0]),
    ],
)
def test_sampling_has_the_servers_defaults(options, sampling, quick, tmp_path):
    log = tmp_path / "log"
    hearth(
        "run", quick, "-p", "a", "-n", 1, *options.split(), *ON_CPU, driver={"TEST_PROMPTS": log}
    )
    assert json.loads(log.read_text())["sampling"] == pytest.approx(sampling)


def test_a_reply_that_ends_in_its_thinking_is_no_answer(tmp_path):
    model = quick_model(tmp_path / "model.gguf", ROOT / "tests/templates/xml-calls.jinja")

    def second_prompt(n):
        done = hearth("run", model, "-n", n, "--json", *GREEDY, input=b"Hello\nAgain\n")
        return json.loads(done.stdout.splitlines()[1])["prompt_ids"]

    assert second_prompt(2) == second_prompt(6)  # the template drops earlier thinking


@pytest.mark.parametrize(
    "content", [b"5 60 7", b"5\r\n60\r\n7\r\n", b"\xef\xbb\xbf5 60 7\n", b"\n 5\t\t60  7 \n\n"]
)
def test_token_files_as_editors_save_them(tokens, content):
    assert as_json("run", QWEN35MOE, *tokens(content), "-n", 1, *ON_CPU)["prompt_ids"] == [5, 60, 7]


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "ids.txt: it holds no token ids"),
        (b"5, 6", 'ids.txt: item 1, "5,", is not a token id'),
        (b"5 -6", 'ids.txt: item 2, "-6", is not a token id'),
        (b"5 6.5", 'ids.txt: item 2, "6.5", is not a token id'),
        (b"99999999999999999999", "is not a token id"),
        (b"5 320", "token 320 is outside the vocabulary of 320"),
        ("5 6".encode("utf-16"), "ids.txt"),
    ],
)
def test_unusable_token_files(tokens, content, cause):
    assert cause in refusal("run", QWEN35MOE, *tokens(content), *ON_CPU)


def test_a_folder_means_the_one_model_in_it(tmp_path):
    shutil.copy(QWEN4EXP / "model.gguf", tmp_path / "big-no-mtp-q8.gguf")
    assert not as_json("info", tmp_path, *ON_CPU)["draft_layer"]
    (tmp_path / "big-no-mtp-q8.gguf").rename(tmp_path / "big.gguf")
    for other in ["imatrix.gguf", "mmproj-f16.gguf", "mtp-big.gguf"]:
        shutil.copy(QWEN4EXP / "mtp-model.gguf", tmp_path / other)
    assert as_json("info", tmp_path, *ON_CPU)["draft_layer"]


def test_the_draft_layer_is_found_in_a_copy_of_its_repository(tmp_path):
    for folder, name in [("Q8_0", "model.gguf"), ("MTP", "mtp-model.gguf")]:
        (tmp_path / folder).mkdir()
        shutil.copy(QWEN4EXP / name, tmp_path / folder)
    assert as_json("info", tmp_path / "Q8_0", *ON_CPU)["draft_layer"]


def test_files_that_cannot_be_opened(tmp_path):
    missing = tmp_path / "no folder" / "file"
    assert str(missing) in refusal("run", QWEN35MOE, "--tokens", missing, *ON_CPU)
    assert str(missing) in refusal("run", QWEN35MOE, "-p", "a", "--dump-logits", missing, *ON_CPU)
    assert str(missing) in refusal("run", QWEN4EXP, "-p", "a", "--mtp", missing, *ON_CPU)


def test_a_prompt_longer_than_the_context(tokens):
    line = refusal("run", QWEN35MOE, *tokens(b"5 " * 33), "--max-context", 32, *ON_CPU)
    assert "33 tokens but the context holds 32" in line and "--max-context" in line


@pytest.mark.parametrize("spec", [0, 7])
def test_a_reply_ends_where_the_context_does(tmp_path, tokens, spec):
    options = ("--max-context", 12, "--spec", spec, "--dump-logits", tmp_path / "logits.npy")
    done = hearth("run", QWEN35MOE, *tokens(b"5 6 7"), "--json", *options, *GREEDY)
    assert len(json.loads(done.stdout)["output_ids"]) == 9
    assert np.load(tmp_path / "logits.npy").shape == (11, 320)
    assert b"the context is full" in done.stderr


@pytest.mark.parametrize(
    "args, cause",
    [
        (["run"], "MODEL"),
        (["run", QWEN35MOE, "--tmep", 1], "did you mean --temp?"),
        (["run", QWEN35MOE, "--temp"], "--temp"),
        (["run", QWEN35MOE, "--temp", "nan"], '"nan"'),
        (["run", QWEN35MOE, "-n", "12x"], '"12x"'),
        (["run", QWEN35MOE, "--spec", 8], "from 0 to 7"),
        (["run", QWEN35MOE, "--pcie-frac", 1.5], "from 0 to 1"),
        (["run", QWEN35MOE, "--device", "gpu"], "cuda"),
        (["run", QWEN35MOE, "--depth", 1], "unknown option --depth: it belongs to another"),
        (["run", QWEN35MOE, "-c", 1], "--max-context takes a whole number from 2"),
        (["run", QWEN35MOE, "-x"], "unknown option -x; --help lists them"),
        (["run", QWEN35MOE, "-p", "a", "--tokens", "ids.txt"], "--tokens"),
        (["bench", QWEN35MOE, "--steps", 0], "--steps"),
        (["bench", QWEN35MOE, "--depth", 3, "--windows", "1,9"], "from 1 to 8"),
        (["rnu"], "rnu"),
    ],
)
def test_wrong_usage(args, cause):
    done = hearth(*args, status=2, input=b"")
    assert cause in done.stderr.decode() and not done.stdout


# ---- Memory


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
def test_too_little_vram_names_a_budget_that_works(device):
    command = ("run", QWEN35MOE, "--raw", "-p", "a", "-n", 2, "--ignore-eos", "--device", device)
    line = refusal(*command, "--vram-budget-mib", 5)
    needed = int(re.search(r"model.gguf needs (\d+) MiB of VRAM.* may have 5 MiB", line)[1])
    assert len(as_json(*command, "--vram-budget-mib", needed)["output_ids"]) == 2


def test_too_little_ram(tmp_path):
    model = Gguf(QWEN35MOE / "model.gguf")
    model.keys["qwen35moe.context_length"] = 2**24
    options = ("-p", "a", "--max-context", 2**24, "--prefill", 2**24, *ON_CPU)
    line = refusal("run", model.save(tmp_path / "long.gguf"), *options)
    numbers = re.search(r"long.gguf needs (\d+) MiB of RAM .* 16777216 tokens, but (\d+) MiB", line)
    assert int(numbers[1]) > int(numbers[2]) > 0


# ---- info and bench


def test_info_describes_the_model_and_the_plan(device):
    got = as_json("info", QWEN4EXP, "--device", device, "--max-context", 100, "--prefill", 999)
    shape = [got[name] for name in "architecture layers hidden experts experts_used".split()]
    assert shape == ["qwen4exp", 4, 128, 16, 4] and got["draft_layer"]
    assert got["expert_bytes"] == 5 * 16 * 3 * 128 * 32 * 2
    assert got["plan"]["context"] == got["plan"]["chunk"] == 100
    assert got["plan"]["kv"] >= 3 * 100 * 2 * 2 * 256 * 2


def test_info_as_text():
    text = hearth("info", QWEN4EXP, "--mtp", "none", "--kv", "int8", *ON_CPU).stdout.decode()
    assert "qwen4exp, 4 layers" in text and "no draft layer" in text
    assert "int8 (changes the numbers)" in text


def test_bench_reports_each_figure_beside_its_floor(device):
    got = as_json("bench", QWEN35MOE, "--device", device, "--expert-cache", 2, *SHORT_BENCH)
    prompt, rate = got["prompt"], got["link_gb_per_second"] + got["cpu_experts_gb_per_second"]
    assert prompt["tokens"] == 3 and prompt["tokens_per_second"] > 0 and prompt["missed_bytes"]
    need = prompt["missed_bytes"] / (rate or got["memory_gb_per_second"]) / 1e6
    assert prompt["misses_floor_ms"] == pytest.approx(need, rel=0.02, abs=0.001)
    assert [window["tokens"] for window in got["windows"]] == [1, 2]
    for window in got["windows"]:
        assert 0 < window["ms_p10"] <= window["ms"] <= window["ms_p90"]
        assert window["floor_ms"] >= 0 and window["bytes"] > 0
        assert bool(window["kernel_launches"]) == (device != "cpu")
    assert got["draft_step_ms"] > 0 and got["memory_gb_per_second"] > 0
    assert got["first_token_seconds"] >= got["load_seconds"] and not got["further_depths"]


def test_bench_can_follow_the_same_traced_routing_on_every_device(tmp_path, device):
    def routed(routing, where):
        path = tmp_path / f"{routing}-{where}"
        options = "--routing", routing, "--dump-routing", path, "--depth", 40, "--spec", 0
        as_json("bench", QWEN35MOE, "--device", where, *SHORT_BENCH, *options)
        return [line for line in path.read_text().splitlines() if not line.startswith("draft")]

    assert routed("code", device) == routed("code", "cpu") != routed("model", "cpu")


def test_bench_times_several_depths_after_one_load():
    got = as_json("bench", QWEN35MOE, *ON_CPU, *SHORT_BENCH, "--depth", "3,20,9")
    depths = [got, *got["further_depths"]]
    assert [figures["prompt"]["tokens"] for figures in depths] == [3, 20, 9]
    assert all(len(figures["windows"]) == 2 and figures["draft_step_ms"] > 0 for figures in depths)


@pytest.mark.parametrize("depths", ["", "3,", "3;4", "0", "1," * 16 + "1"])
def test_bench_refuses_a_bad_list(depths):
    assert "separated by commas" in refusal("bench", QWEN35MOE, "--depth", depths, status=2)


def test_bench_refuses_a_depth_beyond_the_context():
    line = refusal("bench", QWEN35MOE, "--depth", "3,64", "--max-context", 64, *ON_CPU)
    assert "--depth is 64 but the context holds 64" in line
