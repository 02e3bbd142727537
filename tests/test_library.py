"""libhearth as a shared library, and its example. unit/test_library.c tests its calls."""

import ctypes
import re
import subprocess

import pytest
from golden_models import QWEN4EXP
from model_files import Gguf
from pictures import VISION
from support import BUILD, ROOT, hearth, sanitized

# Programs link against these, so none may ever go.
FUNCTIONS = """version model_open model_close model_context sequence_new sequence_free sequence_add
    sequence_add_image sequence_clear sequence_length generate complete""".split()


def symbols(kind):
    listing = subprocess.check_output(["nm", "-D", kind, BUILD / "libhearth.so"], text=True)
    return {line.split()[-1].split("@")[0] for line in listing.splitlines()}


def test_it_exports_the_header_and_no_more():
    declared = set(re.findall(r"\b(hearth_\w+)\(", (ROOT / "include/hearth.h").read_text()))
    exported = {name for name in symbols("--defined-only") if not name.startswith("_")}
    assert exported == declared - {"hearth_sink"} == {f"hearth_{name}" for name in FUNCTIONS}


def test_it_cannot_print_or_exit():
    loud = "stdout stderr printf __printf_chk puts putchar perror exit _exit".split()
    assert not symbols("--undefined-only") & set(loud)


def greedy_model(folder, ending=""):
    model = Gguf(QWEN4EXP / "model.gguf")
    model.keys["general.sampling.temp"] = 0
    model.keys["tokenizer.chat_template"] = (
        "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}" + ending
    )
    return [model.save(folder / "m.gguf"), "--max-context", "8"]


def example(args, lines):
    return subprocess.run([BUILD / "example-chat", *args], input=lines, capture_output=True)


@pytest.mark.parametrize("device", ["cpu", "emu"])
def test_the_example_chats_as_the_program_does(device, tmp_path):
    args = [*greedy_model(tmp_path), "--device", device]
    done = example(args, b"a\nbbb\n")
    assert done.stdout.strip() == hearth("run", *args, "-p", "a").stdout.strip() != b""
    assert done.returncode == 1
    assert re.fullmatch(
        rb"chat: the prompt has \d+ tokens but the context holds 8.*\n", done.stderr
    )


def test_thinking_is_a_kind_of_its_own(tmp_path):
    args = [*greedy_model(tmp_path, "<think>"), "--device", "cpu"]
    done = example(args, b"a\n")
    assert (done.returncode, done.stdout) == (0, b"\n")
    assert done.stderr == hearth("run", *args, "-p", "a").stdout.strip() != b""


def test_a_picture_is_answered_as_the_program_does_it(quick, seeing):
    if sanitized():
        pytest.skip("Python cannot load a library that has sanitizers")

    def words(*given):
        return (ctypes.c_char_p * (len(given) + 1))(*(str(word).encode() for word in given))

    loading, sampling = (*seeing, "--device", "cpu"), ("-n", 8, "--temp", 0, "--no-think")
    library, pieces, file = ctypes.CDLL(BUILD / "libhearth.so"), [], (VISION / "a.png").read_bytes()
    handle = type("Handle", (ctypes.c_void_p,), {})
    library.hearth_model_open.restype = library.hearth_sequence_new.restype = handle
    sink = ctypes.CFUNCTYPE(ctypes.c_bool, handle, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
    model = library.hearth_model_open(bytes(quick), words(*loading), None)
    sequence = library.hearth_sequence_new(model, None)
    library.hearth_sequence_add_image(sequence, file, ctypes.c_size_t(len(file)), None)
    library.hearth_sequence_add(sequence, b"user", b"What?", None)
    collect = sink(lambda _, kind, text, length: not pieces.append(text))
    library.hearth_generate(sequence, words(*sampling), collect, None, None)
    library.hearth_sequence_free(sequence)
    library.hearth_model_close(model)
    run = ("run", quick, *loading, *sampling, "-p", "What?")
    shown, blind = (
        hearth(*run, *more, input=b"").stdout.strip()
        for more in [("--image", VISION / "a.png"), ()]
    )
    assert b"".join(pieces).strip() == shown != blind
