"""The server's flags for thinking and tool calls reach the replies of every protocol."""

import pytest
from protocol.wire import CHAT
from server.harness import THOUGHT, TOOLS
from support import scripted

from protocol import wire

LIMIT = 2000


@pytest.mark.parametrize("mode", ["off", "stop", "conclude"])
def test_reasoning_loop(serve, tmp_path, mode):
    model = scripted.say(tmp_path, "and so on ...", after={"</think>": "\n\nEnough."})
    with serve(model, "--temperature", 0, "--reasoning-loop", mode) as server:
        for path in wire.CONVERSING:
            before = server.metrics().get("generated_tokens_total", 0)
            said = server.ask(path, think=True, max_tokens=LIMIT, stream=True)
            assert said.reasoning.startswith("and so on and so on")
            assert said.text == ("Enough." if mode == "conclude" else "")
            assert (server.metrics()["generated_tokens_total"] - before == LIMIT) == (mode == "off")


@pytest.mark.parametrize("tolerant", [False, True])
def test_text_after_a_call_in_unclosed_thinking(serve, tmp_path, tolerant):
    model = scripted.say(tmp_path, "Hm.\n<tool_call>\n<function=ping>\n</function>\n</tool_call> So.")
    with serve(model, "--temperature", 0, *["--tolerant-tool-calls"] * tolerant) as server:
        for path in wire.CONVERSING:
            said = server.ask(path, tools=TOOLS, think=True, stream=True)
            assert said.calls == [("ping", {})] * tolerant


def test_preserve_thinking(serve, agent_model):
    messages = [
        {"role": "user", "content": "One"},
        {"role": "assistant", "content": "Yes", "reasoning_content": THOUGHT},
        {"role": "user", "content": "Two"},
    ]

    def prompt_tokens(*flags):
        with serve(agent_model, *flags) as server:
            return server.json(CHAT, {"messages": messages, "max_tokens": 1})["usage"]["prompt_tokens"]

    # A token for each byte, and for each of the two tags.
    assert prompt_tokens("--preserve-thinking") - prompt_tokens() == len(f"_\n{THOUGHT}\n_\n\n".encode())
