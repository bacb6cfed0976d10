"""Ten times the input takes about ten times the work. WEIR_FULL_SIZE goes to a 10 MB prompt, 1,000 tools and
10,000 messages; without it the sizes are a tenth of those."""

import os

import pytest
from support import forms, scripted

from text import library

SCALE = 1 if os.environ.get("WEIR_FULL_SIZE") else 10
ASK = {"role": "user", "content": "Hi"}


def tools(count):
    def schema(i):
        properties = {f"p{i}": {"type": "string"}, "n": {"type": "integer", "maximum": i}}
        return {"type": "object", "properties": properties, "required": ["n"]}

    return [{"name": f"tool_{i}", "description": "Does it", "parameters": schema(i)} for i in range(count)]


def history(count):
    def round_(i):
        call = {"id": f"c{i}", "function": {"name": "tool_0", "arguments": {"n": i}}}
        return [
            ASK,
            {"role": "assistant", "content": "", "reasoning_content": "So", "tool_calls": [call]},
            {"role": "tool", "content": "ok", "tool_call_id": f"c{i}"},
            {"role": "assistant", "content": "Done"},
        ]

    return [message for i in range(count // 4) for message in round_(i)] + [ASK]


def assert_linear(run, size):
    def seconds(n):
        before = os.times()
        run(n)
        return sum(os.times()[2:4]) - sum(before[2:4])

    assert seconds(size // SCALE) < 30 * max(seconds(size // SCALE // 10), 0.02)


REQUESTS = {
    "prompt": (10**7, lambda n: {"messages": [{"role": "user", "content": "a <|end|> é\n" * (n // 13)}]}),
    "tools": (1000, lambda n: {"messages": [ASK], "tools": [{"function": tool} for tool in tools(n)]}),
    "messages": (10_000, lambda n: {"messages": history(n), "tools": [{"function": tools(1)[0]}]}),
}


@pytest.mark.parametrize("what", REQUESTS)
def test_rendering(build, text_model, what):
    size, request = REQUESTS[what]

    def run(n):
        (reply,) = library.run(
            build, text_model, [request(n)], template=scripted.XML_TEMPLATE, tokenizer_only=True
        )
        assert len(reply.prompt_ids) > n // 2

    assert_linear(run, size)


@pytest.mark.parametrize("form", ["response", "recipients", "quoted", "python"])
def test_the_last_of_many_tools_keeps_to_its_schema(build, text_model, tmp_path, form):
    (path := tmp_path / "template.jinja").write_text(forms.TEMPLATES[form])
    writer = forms.Writer(forms.TEMPLATES[form], [])

    def run(n):
        texts = [writer.turn("", "", [(f"tool_{n - 1}", {"n": value})]) for value in (n - 1, n)]
        good, bad = library.parse(
            build, [{"text": text, "tools": tools(n), "choice": 2} for text in texts], text_model, path
        )
        assert good.calls and good.allowed and not bad.allowed

    assert_linear(run, 1000)
