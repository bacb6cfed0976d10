"""The conversation and reply calls of weir.h, through a small program that speaks JSON."""

import json
import subprocess
from dataclasses import dataclass


@dataclass
class Reply:
    raw: dict

    def __getattr__(self, name):
        return self.raw[name] if name in self.raw else self.raw["error"][name]

    def joined(self, kind):
        assert "error" not in self.raw, self.raw
        return "".join(text for k, text in self.raw["events"] if k == kind)

    @property
    def text(self):
        return self.joined("text")

    @property
    def reasoning(self):
        return self.joined("reasoning")

    @property
    def calls(self):
        assert "error" not in self.raw, self.raw
        return calls_of(self.raw["events"])


def calls_of(events):
    """Each call's name and arguments. Arguments that are not JSON stay text."""
    calls = []
    for kind, text in events:
        if kind == "call":
            calls.append([text, ""])
        elif kind == "arguments":
            calls[-1][1] += text
    return [(name, parsed_or_text(arguments)) for name, arguments in calls]


def parsed_or_text(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def run(build, model, requests, *, template=None, tokenizer_only=False, draft_tokens=0):
    """tests/text/chat_tool.c lists what a request may hold."""
    opening = {"model": str(model), "template": template, "tokenizer_only": tokenizer_only} | {
        "draft_tokens": draft_tokens
    }
    lines = "".join(json.dumps(line) + "\n" for line in [opening, *requests])
    done = subprocess.run([build / "tests/chat_tool"], input=lines.encode(), capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    info, *replies = (json.loads(line) for line in done.stdout.splitlines())
    assert len(replies) == len(requests)
    return [Reply(reply | {"info": info}) for reply in replies]


def parse(build, requests, *arguments):
    """The reply parser alone. tests/text/reply_tool.c lists what a request may hold."""
    spelled = [r | {"text": r["text"].encode(errors="surrogateescape").decode("latin-1")} for r in requests]
    lines = "".join(json.dumps(request) + "\n" for request in spelled)
    done = subprocess.run([build / "tests/reply_tool", *arguments], input=lines.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:4000]
    return [Reply(json.loads(line)) for line in done.stdout.splitlines()]
