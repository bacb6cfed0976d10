"""Drives headless Chromium by its DevTools protocol, over a pipe."""

import base64
import json
import os
import select
import subprocess
import time

KEYS = {"Enter": 13, "Escape": 27, "Tab": 9}
# With WEIR_BROWSER_GPU set, WebGPU runs on the machine's Vulkan driver.
REAL_GPU = ["--enable-gpu", "--ignore-gpu-blocklist", "--use-angle=vulkan", "--enable-features=Vulkan"]
REAL_GPU += ["--disable-vulkan-surface", "--enable-dawn-features=vulkan_enable_f16_on_nvidia"]


class Browser:
    patience = 60  # Seconds to wait for an answer.

    def __init__(self, program, folder):
        self.folder, self.unread, self.last_id, self.events = folder, b"", 0, []
        # No name resolves, so nothing can leave the machine. The sandbox does not run as root.
        flags = ["--no-sandbox", "--no-proxy-server", "--remote-debugging-pipe"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--user-data-dir={folder}"]
        flags += ["--enable-unsafe-webgpu", "--disable-gpu-watchdog"]
        flags += REAL_GPU if os.environ.get("WEIR_BROWSER_GPU") else ["--use-webgpu-adapter=swiftshader"]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], self.patience)[0], (
                "the browser does not answer"
            )
            data = os.read(self.process.stdout.fileno(), 1 << 20)
            assert data, "the browser has exited"
            self.unread += data
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, session=None, **params):
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": params}
        self.process.stdin.write(
            json.dumps(message | ({"sessionId": session} if session else {})).encode() + b"\0"
        )
        while (answer := self.receive()).get("id") != self.last_id:
            self.events.append(answer)
        assert "error" not in answer, (method, answer)
        return answer["result"]

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()
            self.process.stdout.close()


class Page:
    """A tab, with storage of its own if private. It acts as a user does, on what has become visible."""

    def __init__(self, browser, width=1280, height=800, phone=False, private=True):
        self.browser = browser
        self.context = browser.call("Target.createBrowserContext") if private else {}
        self.target = browser.call("Target.createTarget", url="about:blank", **self.context)
        self.session = browser.call("Target.attachToTarget", flatten=True, **self.target)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(width, height, phone)

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def close(self):
        if self.context:
            self.browser.call("Target.disposeBrowserContext", **self.context)
        else:
            self.browser.call("Target.closeTarget", **self.target)

    def resize(self, width, height, phone=False, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.call("Emulation.setDeviceMetricsOverride", mobile=phone, **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)

    def events(self, method):
        mine = (event for event in self.browser.events if event.get("sessionId") == self.session)
        return [event["params"] for event in mine if event.get("method") == method]

    def requests(self, path=""):
        sent = (event["request"] for event in self.events("Network.requestWillBeSent"))
        return [request for request in sent if request["url"].endswith(path)]

    def faults(self):
        """Uncaught exceptions, and whatever the page's security policy had to block."""
        logged = [event["entry"] for event in self.events("Log.entryAdded")]
        blocked = [entry for entry in logged if entry["level"] == "error" and entry["source"] != "network"]
        return self.events("Runtime.exceptionThrown") + blocked

    def load(self, method, **params):
        before = len(self.events("Page.loadEventFired"))
        self.call(method, **params)
        while len(self.events("Page.loadEventFired")) == before:
            self.browser.events.append(self.browser.receive())
        return self

    def open(self, url):
        return self.load("Page.navigate", url=url)

    def reload(self):
        return self.load("Page.reload")

    def run(self, function, *args):
        expression = f"({function})(...{json.dumps(args)})"
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")

    def until(self, function, *args):
        deadline = time.monotonic() + 30
        while not (value := self.run(function, *args)):
            assert time.monotonic() < deadline, (function, args, self.texts("body"), self.faults())
            time.sleep(0.01)
        return value

    def texts(self, selector):
        return self.run(f"(selector) => {VISIBLE}.map((e) => e.innerText)", selector)

    def find(self, selector, text=""):
        """Waits for an element that holds `text`, and gives all of its text."""
        return self.until(f"(selector, text) => {FOUND} && [{FOUND}.innerText]", selector, text)[0]

    def gone(self, selector):
        self.until(f"(selector) => !{VISIBLE}.length", selector)

    def click(self, selector, text=""):
        x, y = self.until(MIDDLE, selector, text)
        for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, key, modifiers=0):
        code = KEYS.get(key) or ord(key.upper())
        for kind in ("keyDown", "keyUp"):
            keys = {"key": key, "windowsVirtualKeyCode": code, "text": "\r" * (key == "Enter")}
            self.call("Input.dispatchKeyEvent", type=kind, modifiers=modifiers, **keys)

    def type(self, selector, text):
        """Replaces what a field holds."""
        self.until(MIDDLE, selector, "")
        self.run(f"(selector) => [{VISIBLE}.at(-1)].forEach((e) => (e.focus(), e.select()))", selector)
        self.call("Input.insertText", text=text)

    def choose(self, selector, value):
        self.find(selector)
        script = """(selector, value) => {
            const select = Object.assign(document.querySelector(selector), { value });
            for (const kind of ["input", "change"]) select.dispatchEvent(new Event(kind));
        }"""
        self.run(script, selector, value)

    def upload(self, selector, path):
        found = self.call("Runtime.evaluate", expression=f"document.querySelector({json.dumps(selector)})")
        self.call("DOM.setFileInputFiles", files=[str(path)], objectId=found["result"]["objectId"])

    def save_downloads(self, folder):
        how = {"behavior": "allow", "downloadPath": str(folder), **self.context}
        self.browser.call("Browser.setDownloadBehavior", **how)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


VISIBLE = (
    "[...document.querySelectorAll(selector)].filter((e) => e.checkVisibility({ visibilityProperty: true }))"
)
FOUND = f"{VISIBLE}.findLast((e) => e.innerText.includes(text))"
# Where a click would reach the element, once it is enabled and nothing covers it.
MIDDLE = f"""(selector, text) => {{
    const element = {FOUND};
    if (!element || element.disabled) return;
    element.scrollIntoView({{ block: "nearest" }});
    const box = element.getBoundingClientRect(), middle = [box.x + box.width / 2, box.y + box.height / 2];
    return element.contains(document.elementFromPoint(...middle)) && middle;
}}"""


def say(page, text):
    page.type(".composer textarea", text)
    page.until("() => !document.querySelector('[title=Send]').disabled")
    page.press("Enter")


def last_body(page):
    return json.loads(page.requests("/v1/chat/completions")[-1]["postData"])
