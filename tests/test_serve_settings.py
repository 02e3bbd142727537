"""A server's own settings hold wherever a request leaves them open."""

import json

import pytest
from serving import CHAT, ENDLESS, MESSAGES, TEXT, Server, body_for, script, thought, user
from support import hearth, refusal

SHOWS_ALL = "{{ [enable_thinking, reasoning_effort, tone] | map('default', '-') | join(' ') }}\n"


def test_sampling_a_cap_and_a_budget(quick, tmp_path):
    options = ["--temp", 0.5, "--top-k", 7, "--seed", 1, "-n", 30, "--thinking-budget", 3]
    with Server(quick, tmp_path, "--max-context", 999, *options) as server:

        def text(**more):
            reply = server.ask(TEXT, {"prompt": "a"} | ENDLESS | more)
            return reply["usage"]["completion_tokens"], reply["choices"][0]["text"]

        assert text() == text(seed=1) != text(seed=2)
        assert server.last_prompt()["sampling"][::2] == [0.5, 7]
        assert (text()[0], text(max_tokens=40, temperature=0)[0]) == (30, 40)
        assert server.last_prompt()["sampling"][::2] == [0, 7]

        def thinking(**more):
            body = body_for(CHAT, script(thought("123456789", "Yes.")), 25, **more)
            return server.ask(CHAT, body)["choices"][0]["message"]["reasoning_content"]

        assert thinking() == "123"
        assert thinking(thinking_budget=5) == "12345"
        assert thinking(thinking_budget=-1) == "123456789"


@pytest.mark.parametrize(
    ("options", "cases"),
    [
        (
            ["--effort", "low", "--template-kwargs", '{"tone": "dry"}'],
            [
                ({}, "- low dry"),
                ({"reasoning_effort": "high"}, "- xhigh dry"),
                ({"think": False, "chat_template_kwargs": {"tone": "warm"}}, "False - warm"),
            ],
        ),
        (
            ["--reasoning", "off"],
            [
                ({}, "False - -"),
                ({"think": True}, "True - -"),
                ({"reasoning_effort": "low"}, "- low -"),
            ],
        ),
    ],
)
def test_a_template_and_its_variables(quick, tmp_path, options, cases):
    template = tmp_path / "t.jinja"
    template.write_bytes(SHOWS_ALL.replace("\n", "\r\n").encode("utf-8-sig"))
    with Server(quick, tmp_path, "--max-context", 99, "--template", template, *options) as server:
        for fields, prompt in cases:
            server.ask(CHAT, body_for(CHAT, "a", 1, **fields))
            assert server.last_prompt()["text"] == prompt, json.dumps(fields)
        server.ask(MESSAGES, {"messages": user("a"), "max_tokens": 1})
        assert server.last_prompt()["text"].startswith("False - ")
        assert not server.figure("thinks")


def test_the_terminal_finds_a_model_behind_its_alias(quick, tmp_path):
    with Server(quick, tmp_path, "--max-context", 99, "--alias", "mine") as server:
        assert [model["id"] for model in server.ask("/v1/models")["data"]][:1] == ["mine"]
        hearth("run", quick, "--server", "on", "--port", server.port, "-p", "a", "-n", 1, input=b"")
        assert server.figure("output_tokens_total") == 1


def test_wrong_settings_stop_the_start(quick, tmp_path):
    (tmp_path / "t.jinja").write_text("{% if %}")
    start = ("serve", quick, "--device", "cpu", "--port", 0)
    assert "t.jinja: " in refusal(*start, "--template", tmp_path / "t.jinja")
    assert "takes a JSON object" in refusal(*start, "--template-kwargs", "[]", status=2)
    assert "--alias takes a name" in refusal(*start, "--alias", "", status=2)
