"""The web page, in headless Chromium. SCREENSHOTS may name a folder for pictures of it."""

import json
import os
import shutil
from urllib.parse import urlsplit

import pytest
from pictures import VISION, with_pads_counted
from playwright.sync_api import expect, sync_playwright
from serving import END, TEXT, Server, script, thought, wait_for
from support import GOLDEN, ROOT

expect.set_options(
    timeout=30_000
)  # on a busy machine, or under a sanitizer, a prompt takes seconds

SAMPLE = ROOT / "tests/released/chats.json"
PHONE = {"width": 390, "height": 760}
NUMBERS = "".join(f"{n * 7919} " for n in range(200))

ANSWER = r"""## Why 480 experts are enough

A token visits **10 of 512** experts in each layer, so *most* of the model rests.

| Place | Holds |
|---|---|
| VRAM | dense layers and the hottest experts |
| RAM | the other experts |

1. Route the token with `top_k`.
2. Run the hits on the card:
   - misses go to the CPU

```c
return weight[e] * expert(e, x); /* a < b */
```
Each costs $5 or $10, and has the weight $p_e^2$, in

$$
y = \sum_{e=1}^{10} \frac{p_e}{Z} f_e(x)
- b
$$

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
    "```html\n<script>document.title='changed'</script>\n```",
    r"$\href{javascript:1}{c}$ \(\includegraphics{http://127.0.0.1:1/y.png}\) $\frac{<b>$",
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
    """Fails the test if a script fails, or the page breaks its policy or leaves its origin."""
    context, troubles = browser.new_context(viewport={"width": 1280, "height": 860}), []
    page, hosts = context.new_page(), set()
    page.on("pageerror", troubles.append)
    page.on("console", lambda m: "Content Security" in m.text and troubles.append(m.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield page
    assert (troubles, len(hosts)) == ([], 1)
    context.close()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def tab_to(page, name, key="Tab"):
    label = "(e => e.ariaLabel ?? e.textContent)(document.activeElement)"
    for _ in range(40):
        page.keyboard.press(key)
        if page.evaluate(label) == name:
            return
    pytest.fail(f"the keyboard does not reach {name}")


def choose_file(page, button, name, content):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def says(*answers):
    return script(*(thought("", answer) for answer in answers))


def wait_for_reply(page):
    expect(page.locator("#log .note").last).to_contain_text("prompt tokens cached")


def send(page, text):
    page.fill("#text", text)
    page.press("#text", "Enter")


def take_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_chat_with_markdown_and_folded_thinking(page, server):
    page.goto(server.url)
    expect(page.locator("#model")).to_have_value("quick")
    send(page, script(thought("Let me count.", ANSWER), thought("", "You are welcome.")))
    wait_for_reply(page)
    answer = page.locator(".answer")
    for selector, text in [
        ("h2", "Why 480 experts are enough"),
        ("strong", "10 of 512"),
        ("em", "most"),
        ("tr:last-child td:first-child", "RAM"),
        ("ol > li > ul > li", "misses go to the CPU"),
        ("pre", "return weight[e] * expert(e, x); /* a < b */"),
        ("pre .hljs-keyword", "return"),
        ("p > span > .katex annotation", "p_e^2"),
        (".katex-display annotation", r"y = \sum_{e=1}^{10} \frac{p_e}{Z} f_e(x) - b"),
        ("blockquote a[href='https://huggingface.co/Qwen']", "the models"),
    ]:
        expect(answer.locator(selector)).to_have_text(text)
    expect(page.get_by_text("Let me count.")).to_be_hidden()
    expect(page.locator("#speed dd").first).to_contain_text("tokens/s")
    expect(answer).to_contain_text("$5 or $10")
    assert page.evaluate("document.fonts.load('1em KaTeX_Main').then(f => f[0].status)") == "loaded"
    page.context.grant_permissions(["clipboard-read"])
    for button, copied in [("Copy the code", ANSWER.split("```")[1][2:-1]), ("Copy", ANSWER)]:
        press(page, button)
        assert page.evaluate("navigator.clipboard.readText()") == copied
    page.locator(".bubble").evaluate("e => e.textContent = 'How does so large a model fit?'")
    take_picture(page, "light")
    page.click("summary")
    expect(page.get_by_text("Let me count.")).to_be_visible()

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    for panel, shown in [("Chats", "#search"), ("Status", "#speed"), ("Status", "#send")]:
        press(page, panel)
        expect(page.locator(shown)).to_be_in_viewport(ratio=1)
        take_picture(page, "phone-" + shown[1:])
        assert page.evaluate("[document.body, log].every(e => e.scrollWidth <= 390)")

    page.reload()
    expect(answer).to_have_count(1)
    send(page, "Thanks")
    expect(answer.last).to_have_text("You are welcome.")
    assert "<think>\nLet me count.\n</think>" in server.last_prompt()["text"]


def test_model_text_cannot_inject_markup(page, server):
    page.goto(server.url)
    text = "\n\n".join(MARKUP)
    send(page, MARKUP[0] + script(thought(text, text)))
    wait_for_reply(page)
    expect(page.locator("#log, #list").locator("img, script, iframe, b, i")).to_have_count(0)
    links = page.locator("#log a").evaluate_all("all => all.map(e => [e.protocol, e.onclick])")
    assert links == [["http:", None]] * 2
    expect(page.locator(".answer")).to_contain_text(MARKUP[1])
    assert page.title() == "hearth"


def test_stop_cancels_and_a_reload_loses_nothing(page, server):
    page.goto(server.url)
    answer, question = page.locator(".answer"), "@slow@ " + script("</think>" + NUMBERS)
    send(page, question)
    expect(answer).to_contain_text("7919")
    page.fill("#text", "half a thought")
    before = answer.inner_text()
    page.reload()
    expect(answer).to_contain_text(before)
    expect(page.locator(".bubble")).to_have_text(question)
    expect(page.locator("#text")).to_have_value("half a thought")

    before = answer.inner_text()
    press(page, "Continue")
    expect(answer).not_to_have_text(before)
    assert server.last_prompt()["text"].rstrip().endswith("</think>\n\n" + before)
    press(page, "Stop")
    expect(page.locator("#log .note")).to_have_text("Stopped")
    wait_for(lambda: server.figure("requests_running") == 0, 1)


def test_editing_and_regenerating_keep_every_version_and_need_no_mouse(page, server):
    page.goto(server.url)
    answer, keys = page.locator(".answer"), page.keyboard
    expect(page.locator("#text")).to_be_focused()
    keys.insert_text(says("One"))
    keys.press("Enter")
    wait_for_reply(page)
    tab_to(page, "Regenerate", "Shift+Tab")
    keys.press("Enter")
    expect(page.locator(".assistant .actions")).to_contain_text("2/2", use_inner_text=True)
    wait_for_reply(page)
    for _ in ["the reply's", "the question's"]:
        tab_to(page, "Edit", "Shift+Tab")
    keys.press("Enter")
    keys.press("Control+a")
    keys.insert_text(says("Two"))
    keys.press("Enter")
    expect(answer).to_have_text("Two")
    wait_for_reply(page)
    assert says("One") not in server.last_prompt()["text"]
    tab_to(page, "Earlier version", "Shift+Tab")
    keys.press("Enter")
    expect(answer).to_have_text("One")
    tab_to(page, "New chat", "Shift+Tab")
    keys.press("Enter")
    expect(answer).to_have_count(0)
    tab_to(page, says("One"), "Shift+Tab")
    keys.press("Enter")
    expect(answer).to_have_text("One")


def test_settings_and_files_reach_the_model(page, server):
    page.goto(server.url)
    page.set_viewport_size(PHONE)
    press(page, "Settings")
    for label, value in {"System prompt": "Be kind.", "Temperature": "0.5", "Top-k": "7"}.items():
        page.get_by_label(label).fill(value)
    take_picture(page, "phone-settings")
    press(page, "Save")
    page.select_option("#effort", "low")
    choose_file(page, "Add a file", "a.txt", "\ufeffé\r\n```\r\n".encode())
    choose_file(page, "Add a file", "b.txt", "two".encode("utf-16"))
    choose_file(page, "Add a file", "c.png", b"\x89PNG\0")
    expect(page.locator("#notice")).to_contain_text("c.png is not text")
    with page.expect_request("**/chat/completions") as sent:
        send(page, says("Seen"))
    wait_for_reply(page)
    assert sent.value.post_data_json["model"] == "quick"
    prompt = server.last_prompt()
    assert "Effort: low\nBe kind." in prompt["text"]
    assert "a.txt:\n````\né\n```\n````\n\nb.txt:\n```\ntwo\n```\n\n@@" in prompt["text"]
    assert prompt["sampling"][:3:2] == [0.5, 7]


def test_pictures_are_pasted_dropped_and_kept(page, quick, seeing, tmp_path):
    deliver = """([how, name, bytes]) => {
        const data = new DataTransfer(), options = { bubbles: true, cancelable: true };
        data.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
        document.getElementById("text").dispatchEvent(how === "paste"
            ? new ClipboardEvent(how, { ...options, clipboardData: data })
            : new DragEvent(how, { ...options, dataTransfer: data }));
    }"""
    with Server(quick, tmp_path, *seeing, "--cache-disk-mib", 0) as server:
        page.goto(server.url)
        for how, name in [("paste", "a.png"), ("drop", "b.png")]:
            page.evaluate(deliver, [how, name, list((VISION / name).read_bytes())])
            expect(page.locator("#attached")).to_contain_text(name)
        send(page, says("Seen"))
        wait_for_reply(page)
        assert "([15])([28])@@" in with_pads_counted(server.last_prompt()["text"])
        page.reload()
        expect(page.get_by_alt_text("b.png")).to_have_js_property("naturalWidth", 203)
        expect(page.locator(".answer")).to_have_text("Seen")
        take_picture(page, "pictures")


def test_chats_are_imported_found_exported_and_shared_by_tabs(page, server):
    page.goto(server.url)
    sample, rows = json.loads(SAMPLE.read_text()), page.locator("#list a")
    circular = sample["chats"][0] | {"messages": [{"parent": 0, "role": "user", "content": ""}]}
    for content, notice in [
        ({}, "not a file of chats"),
        (sample | {"version": 2}, "of version 2"),
        (sample | {"chats": [circular | {"leaf": 0}]}, "chat 1 is damaged"),
        (sample, "Imported 1 chat"),
        (sample, "no new chats"),
    ]:
        choose_file(page, "Import", "chats.json", json.dumps(content).encode("utf-8-sig"))
        expect(page.locator("#notice")).to_contain_text(notice)
    with page.expect_download() as download:
        press(page, "Export all")
    assert json.loads(download.value.path().read_text()) == sample
    for words, count in [("dense steam", 0), ("DENSE water", 1)]:
        page.fill("#search", words)
        expect(rows).to_have_count(count)
    rows.click()
    expect(page.locator(".answer strong")).to_have_text("lattice")

    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator(".answer")).to_have_count(1)
    send(other, says("Yes"))
    expect(page.locator(".answer").last).to_have_text("Yes")
    assert server.last_prompt()["sampling"][0] == 0.25
    page.on("dialog", lambda dialog: dialog.accept("Ice"))
    press(page, "Rename")
    expect(other.locator("#list a")).to_have_text("Ice")
    press(page, "Delete")
    expect(other.locator("#list a, .answer")).to_have_count(0)


def test_the_picker_changes_the_model(page, quick, tmp_path):
    other = tmp_path / "hearth/models/acme/other/q8_0/m.gguf"
    other.parent.mkdir(parents=True)
    shutil.copy(quick, other)
    with Server(quick, tmp_path, "--cache-disk-mib", 0, env={"XDG_DATA_HOME": tmp_path}) as server:
        page.goto(server.url)
        page.select_option("#model", "acme/other:q8_0")
        send(page, says("Hello"))
        wait_for_reply(page)
        assert server.figure("model") == "acme/other:q8_0"
        page.reload()
        expect(page.locator("#model")).to_have_value("acme/other:q8_0")


def test_key_is_asked_for_and_a_refused_message_is_kept(page, quick, tmp_path):
    with Server(quick, tmp_path, "--api-key", "sesame", "--cache-disk-mib", 0) as server:
        page.goto(server.url)
        question = script("</think>Hello" + END)
        send(page, question)
        expect(page.locator(".failed")).to_contain_text("API key")
        page.fill("#key", "sesame")
        page.press("#key", "Enter")
        press(page, "Regenerate")
        expect(page.locator(".answer").last).to_have_text("Hello")


def test_an_open_page_shows_sleep_and_does_not_prevent_it(page, quick, tmp_path):
    with Server(quick, tmp_path, "--idle-sleep", 1.5) as server:
        page.goto(server.url)
        expect(page.locator("#state")).to_contain_text("asleep")
        press(page, "Wake")
        wait_for(lambda: server.figure("sleeps_total") == 2)


def test_expert_map(page, tmp_path):
    options = ["--device", "emu", "--expert-cache", 20, "--mtp", "none", "--cache-disk-mib", 0]
    options += ["--adapt-swaps", 0]  # a slot is empty for a while when its expert moves
    with Server(GOLDEN / "qwen4exp-tiny/model.gguf", tmp_path, *options) as server:
        wait_for(lambda: "the expert cache is full" in server.log())
        in_vram = 20
        wait_for(lambda: "".join(server.figure("experts")).count("v") == in_vram)
        page.goto(server.url)
        expect(page.locator("#places dd").first).to_have_text(str(in_vram))
        assert sum(map(int, page.locator("#places dd").all_inner_texts())) == 4 * 16
        server.ask(TEXT, {"prompt": "Warm some experts", "max_tokens": 2})
        uses = wait_for(lambda: any((now := server.figure("expert_uses"))[0]) and now)
        page.reload()  # what the page saw while the request ran has faded since
        expect(page.locator("#places dd").first).to_have_text(str(in_vram))
        page.locator("#map").hover(position={"x": 25, "y": 5})
        expect(page.locator("#expert")).to_contain_text("Expert 1 of layer 0 is")
        expect(page.locator("#expert")).to_contain_text(f"Uses since loading: {uses[0][1]}.")
        page.press("#map", "ArrowDown")
        expect(page.locator("#expert")).to_contain_text("Expert 1 of layer 1 is")
        pixels = page.evaluate("[...map.getContext('2d').getImageData(0, 0, 16, 4).data]")
        assert sum(red > 200 for red in pixels[::4]) == in_vram
        strengths = [strength for _, strength in sorted(zip(uses[0], pixels[3:64:4], strict=True))]
        assert strengths == sorted(strengths) and strengths[0] < strengths[-1]
        take_picture(page, "experts")
        press(page, "Sleep")
        expect(page.locator("#state")).to_contain_text("asleep")
