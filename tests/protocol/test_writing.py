"""From the library's events to each protocol's answer, for random replies cut at random places."""

import json
import random

import pytest
from protocol.wire import CHAT, COMPLETIONS, GENERATE, MESSAGES, OLLAMA, RESPONSES

from protocol import wire

PROGRESS, REASONING, TEXT, DONE, CALL, ARGUMENTS = range(6)
END, STOP, MAX_TOKENS, CONTEXT, CALLS = 1, 2, 3, 4, 6
ALPHABET = [
    "a",
    "d8",
    " ",
    "\n",
    "\n\n",
    "\r",
    '"',
    "'",
    "\\",
    "\\u",
    "%s",
    "\0",
    "\x85",
    "\u2028",
    "\u2029",
    "é",
    "😀",
]
OPENAI = {END: "stop", STOP: "stop", MAX_TOKENS: "length", CONTEXT: "length", CALLS: "tool_calls"}
FINISHES = {
    CHAT: OPENAI,
    COMPLETIONS: OPENAI,
    OLLAMA: OPENAI | {CALLS: "stop"},
    GENERATE: OPENAI,
    RESPONSES: {finish: "incomplete" if word == "length" else "completed" for finish, word in OPENAI.items()},
    MESSAGES: {
        END: "end_turn",
        STOP: "stop_sequence",
        MAX_TOKENS: "max_tokens",
        CONTEXT: "model_context_window_exceeded",
        CALLS: "tool_use",
    },
}
STOPS = {"stop": ["x"], "stop_sequences": ["x"], "options": {"stop": ["x"]}}


def words(rng):
    return "".join(rng.choices(ALPHABET, k=rng.randint(1, 12)))


def pieces(rng, kind, text):
    """The text as events, with heartbeats and progress among them."""
    while text:
        size = rng.randint(1, 5)
        yield [kind, text[:size]]
        yield from rng.choice([[], [], [], ["beat"], [[PROGRESS]]])
        text = text[size:]


def random_reply(rng, path):
    said, events = wire.Said(prompt=100, generated=7), rng.choice([[], ["beat"]])
    if path != COMPLETIONS and rng.random() < 0.5:
        said.reasoning = words(rng)
        events += pieces(rng, REASONING, said.reasoning)
    for _ in range(rng.randint(0, 4)):
        if path in wire.CONVERSING and rng.random() < 0.5:
            said.calls.append((rng.choice("fg"), {words(rng): words(rng), "n": [1, 2.5, None]}))
            events.append([CALL, said.calls[-1][0]])
            events += pieces(rng, ARGUMENTS, json.dumps(said.calls[-1][1], ensure_ascii=False, indent=1))
        else:
            said.text += (text := words(rng))
            events += pieces(rng, TEXT, text)
    finish = CALLS if said.calls else rng.choice([END, STOP, MAX_TOKENS, CONTEXT])
    said.finish = FINISHES[path][finish]
    return said, [*events, [DONE, "", finish]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", wire.GENERATING)
def test_any_reply_in_any_pieces(run_all, path, stream):
    rng = random.Random(1)
    replies = [random_reply(rng, path) for _ in range(60)]
    body = wire.body_for(path, stream=stream, **STOPS)
    for (said, _), result in zip(replies, run_all([(path, body, e) for _, e in replies]), strict=True):
        got = wire.read(path, result.answer, stream)
        assert (got, got.cached) == (said, 64)


@pytest.mark.parametrize("stream", [False, True])
def test_custom_and_namespaced_calls(run_all, stream):
    """A custom tool's input is a string's content, and escapes and surrogate pairs are cut anywhere."""
    rng = random.Random(2)
    inner = [{"type": "function", "name": "find"}, {"type": "custom", "name": "patch"}]
    tools = [
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "git", "description": "", "tools": inner},
    ]
    body = wire.body_for(RESPONSES, stream=stream) | {"tools": tools}
    inputs, orders = [words(rng) for _ in range(100)], []
    for text in inputs:
        arguments = json.dumps({"input": text}, ensure_ascii=rng.random() < 0.7)
        events = [[CALL, "patch"], *pieces(rng, ARGUMENTS, arguments), [CALL, "git__find"], [ARGUMENTS, "{}"]]
        orders.append(
            (RESPONSES, body, [*events, [CALL, "git__patch"], [ARGUMENTS, arguments], [DONE, "", CALLS]])
        )
    for text, result in zip(inputs, run_all(orders), strict=True):
        calls = wire.read(RESPONSES, result.answer, stream).calls
        assert calls == [("patch", text), (("git", "find"), {}), (("git", "patch"), text)]
    assert not stream or result.answer.count("event: response.custom_tool_call_input.delta") > 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "calls"),
    [(CHAT, [("f", '{"a": ')]), (RESPONSES, [("f", '{"a": ')]), (MESSAGES, [("f", {})]), (OLLAMA, [])],
)
def test_a_call_that_is_cut_short_never_passes_for_whole(run_all, path, calls, stream):
    events = [[CALL, "f"], [ARGUMENTS, '{"a": '], [DONE, "", MAX_TOKENS]]
    (result,) = run_all([(path, wire.body_for(path, stream=stream), events)])
    said = wire.read(path, result.answer, stream)
    assert (said.calls, said.finish) == (calls, FINISHES[path][MAX_TOKENS])


def test_reasoning_comes_as_a_summary_when_one_is_asked_for(run_all):
    body = wire.body_for(RESPONSES, stream=True, reasoning={"summary": "auto"})
    (result,) = run_all([(RESPONSES, body, [[REASONING, "Hm"], [DONE, "", END]])])
    assert wire.read(RESPONSES, result.answer, True).reasoning == "Hm"
    events = wire.events(result.answer)
    assert "response.reasoning_summary_text.delta" in {event["type"] for event in events}
    assert events[-1]["response"]["output"][0]["summary"] == [{"type": "summary_text", "text": "Hm"}]


def test_a_heartbeat_inside_a_block_is_an_empty_delta(run_all):
    events = [[TEXT, "a"], "beat", [DONE, "", END]]
    (result,) = run_all([(MESSAGES, wire.body_for(MESSAGES, stream=True), events)])
    ping, delta = wire.events(result.answer)[3:5]
    assert (ping, delta["delta"]) == ({"type": "ping"}, {"type": "text_delta", "text": ""})
