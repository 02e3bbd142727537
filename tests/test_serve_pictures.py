"""Pictures in requests, and in the prompt cache."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import data_url, drawing, encoded, quick_tower, raw_png, saved, with_pads_counted
from serving import CHAT, ENDLESS, MESSAGES, RESPONSES, Server, body_for, user

PAD = "<|image_pad|>"
WIDE, TALL = saved(drawing(160, 96)), saved(drawing(64, 192).convert("RGB"), "JPEG")
OTHER_WIDE = saved(drawing(160, 96, seed=1))
SHAPES = {
    CHAT: lambda data: {"type": "image_url", "image_url": {"url": data_url(data)}},
    RESPONSES: lambda data: {"type": "input_image", "image_url": data_url(data)},
    MESSAGES: lambda data: {"type": "image", "source": {"type": "base64", "data": encoded(data)}},
}


@pytest.fixture(scope="module")
def server(quick, seeing, tmp_path_factory):
    options = ["--max-context", 2048, "--parallel", 2, "--prefill", 32, "--cache-disk-mib", 0]
    with Server(quick, tmp_path_factory.mktemp("server"), *seeing, *options) as running:
        yield running


def parts(route, *items):
    text = "input_text" if route == RESPONSES else "text"
    return [SHAPES[route](x) if isinstance(x, bytes) else {"type": text, "text": x} for x in items]


def question(route, *items, limit=1):
    content = parts(route, *items)
    return body_for(route, user(content) if route == RESPONSES else content, limit)


def shown(server, route, body):
    server.ask(route, body)
    return with_pads_counted(server.last_prompt()["text"])


@pytest.mark.parametrize("route", SHAPES)
def test_pictures_stand_where_they_were_sent(server, route):
    body = question(route, "This", WIDE, "or", "else", TALL, f"{PAD}?")
    assert "user\nThis([15])or\nelse([12])[1]?<|im_end|>" in shown(server, route, body)


def test_ollamas_images_come_before_the_text(server):
    images, more = [encoded(WIDE), encoded(TALL)], {"stream": False, "options": {"num_predict": 1}}
    chat = {"messages": [{"role": "user", "content": "Hm?", "images": images}]}
    assert "([15])([12])Hm?" in shown(server, "/api/chat", chat | more)
    generate = {"prompt": "Hm?", "images": images} | more
    assert "([15])([12])Hm?" in shown(server, "/api/generate", generate)
    assert "left out" in shown(server, "/api/generate", generate | {"raw": True})
    assert "vision" in server.ask("/api/show", {"model": "quick"})["capabilities"]
    assert server.ask("/props")["modalities"]["vision"]


def results(route, *outputs):
    """Two calls, whose results come in the other order."""
    given = list(zip("ba", [parts(route, data) for data in outputs], strict=True))
    function = {"name": "look", "arguments": "{}"}
    if route == RESPONSES:
        calls = [{"type": "function_call", "call_id": id} | function for id in "ab"]
        back = [{"type": "function_call_output", "call_id": id, "output": x} for id, x in given]
        return body_for(route, user("Look.") + calls + back, 1)
    if route == CHAT:
        calls = {"tool_calls": [{"id": id, "function": function} for id in "ab"]}
        back = [{"role": "tool", "tool_call_id": id, "content": x} for id, x in given]
    else:
        calls = {"content": [{"type": "tool_use", "id": id, "name": "look"} for id in "ab"]}
        back = user([{"type": "tool_result", "tool_use_id": id, "content": x} for id, x in given])
    return body_for(route, "", 1, messages=[*user("Look."), {"role": "assistant"} | calls, *back])


@pytest.mark.parametrize("route", SHAPES)
def test_pictures_in_tool_results_go_with_their_calls(server, route):
    text = shown(server, route, results(route, WIDE, TALL))
    assert re.findall("<tool_response>(.*?)</", text) == ["([12])", "([15])"]


def test_token_counts_include_pictures(server):
    body = question(MESSAGES, WIDE, "What?")
    counted = server.ask(MESSAGES + "/count_tokens", body)["input_tokens"]
    usage = server.ask(MESSAGES, body)["usage"]
    assert counted == usage["input_tokens"] + usage["cache_read_input_tokens"]
    blind = server.ask(MESSAGES + "/count_tokens", question(MESSAGES, "()What?"))
    assert counted == blind["input_tokens"] + 15


def test_a_stored_response_keeps_its_pictures(server):
    large = saved(drawing(1200, 800), compress_level=0)  # more bytes than any text that fits
    first = server.ask(RESPONSES, question(RESPONSES, large))
    again = body_for(RESPONSES, "And?", 1, previous_response_id=first["id"])
    assert "([24])" in shown(server, RESPONSES, again)


def test_what_cannot_be_shown_becomes_a_note(server, tmp_path):
    (tmp_path / "a.png").write_bytes(WIDE)
    for url, cause in [
        (data_url(WIDE[:300]), "a damaged PNG: it ends too soon"),
        (data_url(b"<svg/>"), "it is not a PNG, JPEG, WebP or GIF"),
        ("data:image/png;base64,*", "it is not in base64"),
        (f"{server.url}/icon.svg", "fetches no link or file"),
        (f"file://{tmp_path}/a.png", "fetches no link or file"),
    ]:
        content = [{"type": "image_url", "image_url": url}, *parts(CHAT, TALL)]
        assert f"{cause}.]([12])" in shown(server, CHAT, body_for(CHAT, content, 1))
        assert re.search(f"picture 1 of a request is left out: .*{cause}", server.log())
    system = {"role": "system", "content": parts(CHAT, WIDE)}
    body = body_for(CHAT, "", 1, messages=[system, *user(parts(CHAT, TALL))])
    assert re.search(r"only users and tools.*user\n\(\[12\]\)", shown(server, CHAT, body), re.S)


def test_limits(server):
    def why(*items):
        return server.ask(CHAT, question(CHAT, *items), status=400)["error"]

    assert "9000 x 9000 pixels" in why(raw_png(9000, 9000, []))["message"]
    dot = saved(drawing(1, 1))
    assert "up to 256 pictures" in why(*[dot] * 257)["message"]
    assert why(*[dot] * 256)["code"] == "context_length_exceeded"


def answer(server, *items):
    """The logprobs of a reply, the tokens that came from the cache, and the tower's runs."""
    logged = len(server.log())
    how = {"temperature": 0, "top_logprobs": 5, "reasoning_effort": "none"}
    reply = server.ask(CHAT, question(CHAT, *items, limit=4) | ENDLESS | how)
    assert reply["choices"][0]["logprobs"]["content"]
    seen = re.search(r"saw (\d+) picture", server.log()[logged:])
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["logprobs"], cached, int(seen[1]) if seen else 0


def test_a_picture_is_read_once_and_known_by_its_content(quick, seeing, tmp_path):
    with Server(quick, tmp_path, *seeing, "--max-context", 2048) as first:
        wide, _, runs = answer(first, WIDE, "What?")
        assert runs == 1
        other, cached, runs = answer(first, OTHER_WIDE, "What?")
        assert (cached, runs) == (0, 1) and other != wide
        again, cached, runs = answer(first, WIDE, "What?")
        assert (again, runs) == (wide, 0) and cached > 15
    with Server(quick, tmp_path, *seeing, "--max-context", 2048) as restarted:
        assert answer(restarted, WIDE, "What?") == (wide, cached, 0)
        assert answer(restarted, OTHER_WIDE, "What?") == (other, cached, 0)
    another = quick_tower(tmp_path / "another.gguf")
    with Server(quick, tmp_path, "--mmproj", another, "--max-context", 2048) as changed:
        assert answer(changed, WIDE, "What?")[1:] == (0, 1)


def test_company_changes_no_bits(server, quick, seeing, tmp_path):
    asked = [("One", WIDE, TALL), ("Two", TALL, "and", OTHER_WIDE)] * 2
    with ThreadPoolExecutor(len(asked)) as clients:
        together = [reply[0] for reply in clients.map(lambda x: answer(server, *x), asked)]
    with Server(quick, tmp_path, *seeing, "--max-context", 2048, "--prompt-cache", 0) as alone:
        assert together == [answer(alone, *items)[0] for items in asked]
