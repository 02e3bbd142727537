"""tools/check_includes.py, which keeps src in layers, portable and free of circles."""

import pytest
from check_includes import faults


def faults_in(src, files):
    for name, text in files.items():
        (src / name).parent.mkdir(parents=True, exist_ok=True)
        (src / name).write_text(text)
    return list(faults(src))


def function(name, body="", qualifiers=""):
    return f"{qualifiers}int {name}(int first,\n        int second)\n{{\n    {body};\n}}\n"


@pytest.mark.parametrize(
    ("folder", "include", "count"),
    [
        ("cli", '"text/a.h"', 0),
        ("text/jinja", '"text/a.h"', 0),
        ("base", "<stdio.h>", 0),
        ("base", '"text/a.h"', 1),
        ("base", "<text/a.h>", 1),
        ("base", '"../text/a.h"', 1),
        ("unlisted", "<stdio.h>", 1),
        ("cli", '"server/a.h"', 0),
        ("library", '"server/a.h"', 1),
        ("server", '"library/a.h"', 1),
        ("cli", '"library/a.h"', 1),
    ],
)
def test_layers(tmp_path, folder, include, count):
    headers = {f"{layer}/a.h": "" for layer in ("text", "server", "library")}
    files = {**headers, f"{folder}/b.c": f"#include {include}\n"}
    assert len(faults_in(tmp_path, files)) == count


@pytest.mark.parametrize(
    ("folder", "line", "count"),
    [
        ("base/os/linux", "#include <unistd.h>", 0),
        ("gpu/runtime", "#include <sys/mman.h>", 0),
        ("base", "#include <unistd.h>", 1),
        ("text", "#include <windows.h>", 1),
        ("hub", "#include <curl/curl.h>", 0),
        ("text", "at = memmem(a, 1, b, 1);", 1),
        ("text", 'puts("memmem()"); /* memmem() */', 0),
    ],
)
def test_system_calls(tmp_path, folder, line, count):
    assert len(faults_in(tmp_path, {f"{folder}/a.c": line})) == count


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"b.c": function("b")}, 0),
        ({"b.c": function("b", "a(1, 2)"), "internal.h": "int a(int, int);\n"}, 1),
        ({"b.c": function("b", "c(1, 2)"), "c.c": function("c", "a(1, 2)")}, 1),
        ({"b.h": function("b", "a(1, 2)", "static inline ")}, 1),
        ({"a.h": function("b", "a(1, 2)", "static inline ")}, 0),
        ({"b.c": function("b", "hooks->a(1, 2) /* a() */")}, 0),
        ({"b.c": function("a", "", "static ") + function("b", "a(1, 2)")}, 0),
        ({"a.h": '#include "b.h"\n', "b.h": '#include "text/a.h"\n'}, 1),
    ],
)
def test_circles(tmp_path, files, count):
    files = {"a.c": function("a", "b(1, 2)"), **files}
    assert len(faults_in(tmp_path, {f"text/{name}": text for name, text in files.items()})) == count


def test_a_circle_names_its_calls(tmp_path):
    files = {"text/a.c": function("one", "two(1, 2)"), "text/b.c": function("two", "one(1, 2)")}
    [fault] = faults_in(tmp_path, files)
    assert "text/a needs text/b for two" in fault and "text/b needs text/a for one" in fault
