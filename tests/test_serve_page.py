"""The web page, in headless Chromium. SCREENSHOTS may name a folder for pictures of it."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import END, Server, script, thought, wait_for
from support import GOLDEN, sanitized

if sanitized():  # a prompt then takes seconds
    expect.set_options(timeout=30_000)

ANSWER = """## Why 480 experts are enough

A token visits **10 of 512** experts in each layer, so *most* of the model rests.

| Place | Holds |
|---|---|
| VRAM | dense layers and the hottest experts |
| RAM | the other experts |

1. Route the token with `top_k`.
2. Run the hits on the card:
   - misses go to the CPU

```c
sum += weight[e] * expert(e, x); /* a < b */
```
> See [the models](https://huggingface.co/Qwen)."""

MARKUP = [
    "<img src=x onerror=\"document.title='changed'\">",
    "<script>document.title='changed'</script>",
    "[a](javascript:document.title='changed')",
    "`<b>`",
    "**<i>x</i>**",
    "![picture](http://127.0.0.1:1/x.png)",
    '[b](http://127.0.0.1:1/"onclick="x)',
    "```\n</code></pre><iframe>\n```",
    "> " * 300 + "deep",
]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test if a script fails, or if the page asks for anything from another origin."""
    page, troubles = browser.new_page(viewport={"width": 1000, "height": 720}), []
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.url.startswith(r.frame.url) or troubles.append(r.url))
    yield page
    assert [trouble for trouble in troubles if trouble != page.url] == []
    page.close()


def send(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def take_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_chat_with_markdown_and_folded_thinking(page, server):
    page.goto(server.url)
    expect(page.locator("#model")).to_have_text("quick")
    send(page, script(thought("Let me count.", ANSWER), thought("", "You are welcome.")))
    expect(page.locator(".note")).to_contain_text("prompt tokens cached")
    answer = page.locator(".answer")
    for selector, text in [
        ("h2", "Why 480 experts are enough"),
        ("strong", "10 of 512"),
        ("em", "most"),
        ("tr:last-child td:first-child", "RAM"),
        ("ol > li > ul > li", "misses go to the CPU"),
        ("pre", "sum += weight[e] * expert(e, x); /* a < b */"),
        ("blockquote a[href='https://huggingface.co/Qwen']", "the models"),
    ]:
        expect(answer.locator(selector)).to_have_text(text)
    expect(page.get_by_text("Let me count.")).to_be_hidden()
    expect(page.locator("#speed dd").first).to_contain_text("tokens/s")
    page.locator(".user").evaluate("e => e.textContent = 'How does so large a model fit?'")
    take_picture(page, "light")
    page.click("summary")
    expect(page.get_by_text("Let me count.")).to_be_visible()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 760})
    take_picture(page, "phone")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.reload()
    send(page, "Thanks")
    expect(answer.last).to_have_text("You are welcome.")
    assert "<think>\nLet me count.\n</think>" in server.last_prompt()["text"]
    page.click("#new")
    expect(answer).to_have_count(0)


def test_model_text_cannot_inject_markup(page, server):
    page.goto(server.url)
    text = "\n\n".join(MARKUP)
    send(page, MARKUP[0] + script(thought(text, text)))
    expect(page.locator(".note")).to_contain_text("prompt tokens cached")
    tags = page.locator("#log *").evaluate_all("all => all.map(e => e.localName)")
    assert set(tags) == {
        "div",
        "details",
        "summary",
        "p",
        "code",
        "strong",
        "a",
        "pre",
        "blockquote",
    }
    links = page.locator("#log a").evaluate_all("all => all.map(e => [e.protocol, e.onclick])")
    assert links == [["http:", None]] * 2
    expect(page.locator(".answer")).to_contain_text(MARKUP[1])
    assert page.title() == "hearth"


def test_text_streams_and_stop_cancels(page, server):
    page.goto(server.url)
    send(page, "@slow@ " + script("</think>" + "".join(f"{n * 7919} " for n in range(200))))
    expect(page.locator(".answer")).to_contain_text("7919")
    page.click("#send")
    expect(page.locator(".note")).to_have_text("Stopped")
    wait_for(lambda: server.figure("requests_running") == 0, 1)


def test_key_is_asked_for_and_a_refused_message_is_kept(page, quick, tmp_path):
    with Server(quick, tmp_path, "--api-key", "sesame", "--cache-disk-mib", 0) as server:
        page.goto(server.url)
        question = script("</think>Hello" + END)
        send(page, question)
        expect(page.locator(".failed")).to_contain_text("API key")
        page.fill("#key", "sesame")
        page.press("#key", "Enter")
        expect(page.locator("#text")).to_have_value(question)
        page.press("#text", "Enter")
        expect(page.locator(".answer").last).to_have_text("Hello")


def test_an_open_page_shows_sleep_and_does_not_prevent_it(page, quick, tmp_path):
    with Server(quick, tmp_path, "--idle-sleep", 1.5) as server:
        page.goto(server.url)
        expect(page.locator("#state")).to_contain_text("asleep")
        server.ask("/wake", b"")
        expect(page.locator("#state")).to_contain_text("idle")


def test_expert_map(page, tmp_path):
    options = ["--device", "emu", "--expert-cache", 20, "--mtp", "none", "--cache-disk-mib", 0]
    with Server(GOLDEN / "qwen4exp-tiny/model.gguf", tmp_path, *options) as server:
        wait_for(lambda: "the expert cache is full" in server.log())
        in_vram = 20
        wait_for(lambda: "".join(server.figure("experts")).count("v") == in_vram)
        page.goto(server.url)
        expect(page.locator("#places dd").first).to_have_text(str(in_vram))
        assert sum(map(int, page.locator("#places dd").all_inner_texts())) == 4 * 16
        reds = page.evaluate("[...map.getContext('2d').getImageData(0, 0, 16, 4).data]")[::4]
        assert reds.count(0xE2) == in_vram
        take_picture(page, "experts")
