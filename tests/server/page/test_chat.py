"""Talking to scripted models through the page."""

import json

import pytest
from server.harness import ANSWER, CALLS, PREAMBLE, QUICK, TOOLS, eventually
from server.page.browser import last_body, say
from support import scripted

HOSTILE = [
    "<script>window.hacked = 1</script>",
    '<img src="/planted" onerror="window.hacked = 2">',
    "[click](javascript:window.hacked=3)",
    "[mixed](JaVaScRiPt:alert(4))",
    "[data](data:text/html,hi)",
    "[file](file:///planted)",
    "[here](/api/delete)",
    "<javascript:alert(5)>",
    '<a href="https://example.invalid">raw</a>',
    "<style>body { display: none }</style>",
]
PICTURE = "![leak](https://example.invalid/?secret)"
REPLY = "It is **bold**.\n\n```c\nint x = 1; // <b>\n```\n\n| a | b |\n|---|--:|\n| 1 | 2 |"
DONE = "[title=Regenerate]"


@pytest.fixture(scope="module")
def server(browser, serve, tmp_path_factory, agent_model, endless_model):
    root = tmp_path_factory.mktemp("models")
    plain = scripted.say(root / "plain", REPLY, scripted.TEMPLATE)
    hostile = scripted.say(root / "hostile", "\n\n".join([*HOSTILE, PICTURE]), scripted.TEMPLATE)
    with serve(plain, hostile, agent_model, endless_model, "--temperature", 0) as running:
        yield running


def start(page, server, model, **settings):
    page.open(f"{server.url}/#/settings")
    for name, value in settings.items():
        (page.choose if name == "think" else page.type)(f"#--{name.replace('_', '-')}", value)
    page.click("a", "New chat")
    page.choose(".picker select", model)


def test_chat_edit_regenerate_and_reload(page, server):
    say(page.open(server.url), "First <i>question</i>")
    page.find(DONE)
    assert page.texts(".bubble") == ["First <i>question</i>"] and page.texts(".prose strong") == ["bold"]
    assert page.texts("pre") == ["int x = 1; // <b>"] and page.texts("td") == ["1", "2"]
    assert not page.texts("[title='Attach a file']")
    say(page, "Second")
    page.until("() => document.querySelectorAll('[title=Regenerate]').length === 2")
    assert [m["content"] for m in last_body(page)["messages"]] == ["First <i>question</i>", REPLY, "Second"]

    page.click(DONE)
    page.find(".assistant .version", "2 / 2")
    assert len(last_body(page)["messages"]) == 3
    page.click("[title=Edit]")
    page.type(".editor textarea", "Changed")
    page.press("Enter")
    page.find(".user .version", "2 / 2")
    page.until("() => document.querySelectorAll('[title=Regenerate]').length === 2")
    assert last_body(page)["messages"][-1]["content"] == "Changed"

    page.reload().find(".bubble", "Changed")
    page.click(".user [title='Previous version']")
    page.find(".assistant .version", "2 / 2")
    assert page.texts(".bubble") == ["First <i>question</i>", "Second"]
    assert page.texts(".history a") == ["First <i>question</i>"]
    assert all(request["url"].startswith(server.url) for request in page.requests())


@pytest.mark.parametrize("how", ["button", "escape", "reload"])
def test_stopping_keeps_the_text_and_frees_the_server(page, server, how):
    start(page, server, "endless")
    say(page, "Go on")
    page.find(".assistant[aria-busy=true]", "onwards. On and")
    if how == "reload":
        saved = """async () => (await (await import("./page/chat/storage.js"))
            .loadConversation(location.hash.split("/")[2]))?.messages[1].text"""
        page.until(saved)
    {
        "button": lambda: page.click("[title=Stop]"),
        "escape": lambda: page.press("Escape"),
        "reload": page.reload,
    }[how]()
    page.find("footer", "Stopped")
    server.await_load(0)
    assert page.texts(".prose")[0].startswith("On and onwards.")


def test_hostile_markdown_stays_text(page, server):
    start(page, server, "hostile")
    say(page, "Hello")
    page.find(DONE)
    assert page.texts(".prose p") == [*HOSTILE, "leak"]
    elements = "() => [...document.querySelectorAll('.prose p *')].map((e) => [e.tagName, e.protocol, e.rel])"
    assert page.run(elements) == [["A", "https:", "noopener noreferrer"]] * 2
    assert page.run("() => window.hacked") is None
    assert all(r["url"].startswith(server.url) and "planted" not in r["url"] for r in page.requests())


def test_the_browser_refuses_markup_too(page, server):
    page.open(server.url)
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    assert page.run(attempt) == "TypeError"
    page.browser.events.clear()


def test_thinking_is_folded_and_calls_take_results(page, server):
    start(page, server, "agent")
    page.click("a", "Settings")
    page.choose("#--think", "on")
    page.type("#--tools", json.dumps(TOOLS))
    page.click("a", "New chat")
    say(page, "Weather?")
    page.find(".results")
    assert page.texts(".prose") == [PREAMBLE]
    page.click("summary", "Thought for")
    page.find(".thinking .prose", "about Köln.")
    assert (
        list(zip(page.texts(".call header span"), map(json.loads, page.texts(".call pre")), strict=True))
        == CALLS
    )

    page.type(".results label:first-child textarea", "Sunny")
    page.click("button", "Send results")
    page.find(".prose", ANSWER)
    _, called, first, second = last_body(page)["messages"]
    assert [first["tool_call_id"], second["tool_call_id"]] == [call["id"] for call in called["tool_calls"]]
    assert first["content"] == "Sunny" and "Köln" in called["reasoning_content"]


def test_settings_are_sent_or_say_why_not(page, server):
    start(
        page,
        server,
        "plain",
        temperature="0.5",
        top_k="1",
        system="Be brief",
        stop="**\nzz",
        regex="It is .*",
    )
    say(page, "Hello")
    page.find(DONE)
    body = last_body(page)
    assert (body["temperature"], body["top_k"], body["messages"][0]["content"]) == (0.5, 1, "Be brief")
    assert body["response_format"] == {"type": "regex", "regex": "It is .*"} and page.texts(".prose") == [
        "It is"
    ]

    page.click("a", "Settings")
    page.type("#--temperature", "0")
    page.click("summary", "server's own")
    reasons = {
        "top-k": "temperature 0",
        "tools": "no tools",
        "json-schema": "--regex",
        "threads": "server starts",
    }
    for name, reason in reasons.items():
        assert reason in page.find(f"#--{name}-note") and page.texts(f"#--{name}:disabled")
    assert page.run("() => document.querySelector('#--threads').placeholder") == "1"
    page.type("#--max-tokens", "1.5")
    page.find("#--max-tokens-note", "whole number")
    page.click(".history a")
    page.click(DONE)
    page.find(".failure", "--max-tokens")

    page.click("a", "Settings")
    page.type("#--max-tokens", "1")
    page.click(".history a")
    page.click(DONE)
    page.find("footer", "length limit")
    assert "top_k" not in last_body(page)


def test_a_refusal_is_shown(page, server):
    start(page, server, "agent")
    say(page, "x" * 5000)
    page.find(".failure", "too long")


def test_export_import_and_delete(page, server, tmp_path):
    page.save_downloads(tmp_path)
    say(page.open(server.url), "Grüße aus Köln")
    page.find(DONE)
    for kind in ("Markdown", "JSON"):
        page.click("[title=Export]")
        page.click("dialog button", kind)
    markdown, stored = tmp_path / "Grüße-aus-Köln.md", tmp_path / "Grüße-aus-Köln.json"
    eventually(lambda: markdown.exists() and stored.exists())
    assert markdown.read_text() == f"# Grüße aus Köln\n\n## You\n\nGrüße aus Köln\n\n## plain\n\n{REPLY}\n"

    page.click(".history a")
    page.click("[title=Delete]")
    page.click("dialog button", "Delete")
    page.find(".welcome")
    assert not page.reload().texts(".history a")

    sound = json.loads(stored.read_text())
    looped = [sound["messages"][0] | {"parent": sound["leaf"]}, sound["messages"][1]]
    for change, words in [
        ({"version": 2}, "newer"),
        ({"messages": looped}, "damaged"),
        ({"format": 1}, "not a"),
    ]:
        (other := tmp_path / f"{words}.json").write_text(json.dumps(sound | change))
        page.upload(".history [type=file]", other)
        page.find(".notice", words)
    page.upload(".history [type=file]", stored)
    page.find(".prose strong", "bold")


def test_version_1_stays_readable(page, server, tmp_path):
    call = {"id": "c", "name": "ping", "arguments": "{}"}
    messages = [
        {"id": "1", "parent": None, "role": "user", "text": "Hi"},
        {"id": "2", "parent": "1", "role": "assistant", "text": "", "calls": [call], "ending": "tool_calls"},
        {"id": "3", "parent": "2", "role": "tool", "text": "pong", "callId": "c"},
    ]
    head = {"format": "weir-chat", "version": 1, "id": "a", "title": "Old", "updated": 0, "leaf": "3"}
    (path := tmp_path / "old.json").write_text(json.dumps(head | {"messages": messages}))
    page.open(server.url).upload(".history [type=file]", path)
    page.find(".tool", "pong")
    assert page.texts(".bubble, .call header span") == ["Hi", "ping"]


def test_on_a_phone(page, server):
    page.resize(360, 700, phone=True)
    page.open(server.url).type(".composer textarea", "w" * 200)
    page.press("Enter")
    assert not page.texts(".bubble, aside")
    page.click("[title=Send]")
    page.find(DONE)
    fits = "() => [...document.querySelectorAll('html, .scroller')].every((e) => e.scrollWidth <= 360)"
    for name, shown in [("Models", ".model"), ("Live", ".tile"), ("Settings", ".field"), ("www", ".table")]:
        page.click("[title=Menu]")
        page.until("() => document.querySelector('aside').getBoundingClientRect().x === 0")
        page.click("aside a", name)
        page.find(shown)
        assert page.run(fits) and not page.texts("aside"), name


def test_themes(page, server):
    def is_dark():
        return (
            page.run("() => getComputedStyle(document.documentElement).backgroundColor")
            != "rgb(255, 255, 255)"
        )

    page.open(f"{server.url}/#/settings")
    assert not is_dark()
    page.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
    assert is_dark()
    page.choose("#theme", "light")
    page.reload().find("#theme")
    assert not is_dark()


def test_the_page_asks_for_the_key(page, serve, agent_model):
    with serve(agent_model, "--api-key", "s3cret", "--no-think", "--temperature", 0) as guarded:
        page.open(guarded.url)
        for key, reason in [("wrong", "started with"), ("s3cret", "refused")]:
            page.find("dialog", reason)
            page.type("dialog [type=password]", key)
            page.press("Enter")
        page.find(".picker")
        say(page.reload(), "Hello")
        page.find(".prose", QUICK)
