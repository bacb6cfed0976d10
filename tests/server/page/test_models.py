"""The models view and the live view, with a mock hub."""

import threading

from server.page.browser import say


def test_plan_download_load_chat_and_remove(page, serve, store):
    hub, resume = store.hub, threading.Event()
    data = store.files["ada"]

    def halt_half_way(handler):
        handler.reply(200, data, cut=len(data) // 2)
        resume.wait(30)
        handler.wfile.write(data[len(data) // 2 :])

    with serve("--temperature", 0, env=store.env) as server:
        page.open(server.url).click("a", "Get a model")
        page.type("[aria-label=Repository]", "org/nobody")
        page.press("Enter")
        page.find(".failure", "org/nobody")
        page.type("[aria-label=Repository]", "org/ada")
        page.press("Enter")
        assert "tokens/s" in page.find(".plan", "On the CPU, from RAM")
        assert server.json("/api/tags")["models"] == []

        hub.fault("/blobs/", halt_half_way)
        page.click("button", "Download")
        page.until("() => Math.abs(document.querySelector('progress')?.value - 0.5) < 0.1")
        resume.set()
        page.find(".model", "org/ada:F16")
        page.gone(".download")

        page.click("button", "Load")
        page.find(".badge", "Loaded")
        assert server.loaded() == ["org/ada:F16"]
        page.click(".model button", "Chat")
        say(page, "Who are you?")
        page.find(".prose", "I am ada.")
        page.click("[title=Regenerate]")
        page.find(".version", "2 / 2")
        page.click("a", "Live")
        counts = server.metrics()
        prompts = counts["cached_tokens_total"] + counts["prefilled_tokens_total"]
        page.find(".tile", f"{counts['cached_tokens_total']} of {prompts} tokens")
        assert page.texts(".bar .weights")

        page.click("a", "Models")
        page.click("[title=Remove]")
        page.click("dialog button", "Remove")
        page.find(".empty", "None yet")
        assert not list(store.folder.rglob("*.gguf"))
