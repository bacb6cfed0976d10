"""Whole replies through weir.h, from models whose words are known."""

import json

import pytest
import torch
import transformers
from support import scripted

from text import library

ASK = [{"role": "user", "content": "Hi"}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOLS = [{"function": {"name": "weather", "parameters": PARAMETERS}}, {"function": {"name": "ping"}}]
CALLS = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nKöln\n</parameter>\n<parameter=days>\n3\n</parameter>\n"
    "</function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>"
)
PARSED = [("weather", {"city": "Köln", "days": 3}), ("ping", {})]
THOUGHT = "Let me see what the weather is like there."


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    text = f"<think>\n{THOUGHT}\n</think>\n\nOne moment.\n\n{CALLS}"
    return scripted.say(
        tmp_path_factory.mktemp("caller"), text, after={"</think>": "\n\nCut short.</think> So."}
    )


@pytest.fixture
def ask(build, caller):
    def run(*requests, model=caller, **how):
        replies = library.run(build, model, [{"messages": ASK} | r for r in requests], **how)
        return replies if len(replies) > 1 else replies[0]

    return run


def test_calls(ask):
    reply = ask({"tools": TOOLS})
    assert (reply.reasoning, reply.text, reply.calls) == (THOUGHT, "One moment.", PARSED)
    assert (reply.finish, reply.call_count) == ("calls", 2)
    assert sum(kind == "arguments" for kind, _ in reply.events) > 4
    assert reply.info == dict(
        has_reasoning=True,
        has_tools=True,
        reasoning_open_token=reply.info["reasoning_close_token"] - 1,
        reasoning_close_token=reply.info["reasoning_close_token"],
    )


def test_without_tools_a_call_is_text(ask):
    reply = ask({})
    assert (reply.text, reply.calls, reply.finish) == (f"One moment.\n\n{CALLS}", [], "end")


def test_single_call(ask):
    one, both = ask({"tools": TOOLS, "single_call": True}, {"tools": TOOLS})
    assert (one.calls, one.finish) == (PARSED[:1], "calls") and len(one.tokens) < len(both.tokens) - 5


def test_a_limit_inside_a_call_is_not_a_finished_call(ask):
    whole = ask({"tools": TOOLS})
    for reply in ask(*({"tools": TOOLS, "max_tokens": n} for n in range(1, len(whole.tokens)))):
        assert reply.finish == "max_tokens"
        for (name, arguments), want in zip(reply.calls, PARSED, strict=False):
            assert name == want[0] and (isinstance(arguments, str) or arguments == want[1])


def test_stop_index(ask):
    reply = ask({"tools": TOOLS, "stop": ["weather", "Köln", "ment"]})
    assert (reply.text, reply.calls, reply.finish, reply.stop_index) == ("One mo", [], "stop", 2)
    assert ask({"tools": TOOLS, "stop": ["weather", "Köln"]}).calls == PARSED


def test_reasoning_tokens(ask, caller):
    reply = ask({})
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(caller / "tokenizer.json"))
    closed = next(n for n in range(99) if "</think>" in tokenizer.decode(reply.tokens[:n]))
    assert reply.reasoning_tokens == closed
    assert reply.info["reasoning_close_token"] == tokenizer.convert_tokens_to_ids("</think>")


def test_budget_closes_the_reasoning_and_the_answer_follows(ask):
    none, some, plenty = ask({"thinking_budget": -1}, {"thinking_budget": 6}, {"thinking_budget": 99})
    assert some.reasoning and some.reasoning != THOUGHT and THOUGHT.startswith(some.reasoning)
    assert some.reasoning_tokens == 6 + len(["\n", "</think>"]) and some.finish == "end"
    assert some.text.startswith("Cut short.") and (none.reasoning, none.text) == ("", some.text)
    assert plenty.reasoning == THOUGHT


def test_thinking_off_needs_no_switch_in_the_template(ask):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>\n"
    off, on = ask({"thinking": "off"}, {"thinking": "on"}, template=template)
    assert (off.reasoning, off.text[:10], on.reasoning) == ("", "Cut short.", THOUGHT)


@pytest.mark.parametrize("words", [3, 150])
def test_loop_guard(ask, tmp_path, words):
    passage = " ".join(f"w{i}" for i in range(words)) + " ..."
    model = scripted.say(tmp_path, passage, after={"</think>": "Done."})
    off, stop, conclude = ask(
        *({"thinking": "on", "loop_guard": mode, "max_tokens": 900} for mode in (0, "stop", "conclude")),
        model=model,
    )
    assert (off.finish, stop.finish, conclude.finish) == ("max_tokens", "loop", "end")
    assert (stop.text, conclude.text) == ("", "Done.") and stop.reasoning.count("w1 ") >= 3
    assert (
        ask({"thinking": "off", "loop_guard": "stop", "max_tokens": 900}, model=model).finish == "max_tokens"
    )


def test_continue_last(ask, tmp_path):
    model = scripted.say(tmp_path, "unused", after={"A": " <think>b</think> c"})
    begun = [{"role": "assistant", "content": content} for content in ("It is A", "<think>A")]
    answer, thought = ask(*({"messages": [*ASK, m], "continue_last": True} for m in begun), model=model)
    assert answer.prompt.endswith("assistant\nIt is A") and answer.text == " <think>b</think> c"
    assert (thought.reasoning, thought.text) == (" <think>b", "c")


def reference_logits(folder, reply):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        logits = model(torch.tensor([reply.prompt_ids + reply.tokens])).logits[0]
    return logits[len(reply.prompt_ids) - 1 : -1, :260]


def test_logprobs_are_the_models_own(ask, random_model):
    request = {"temperature": 3, "top_k": 50, "bias": [[65, 6]], "max_tokens": 40, "ignore_eos": True}
    reply, plain = ask(request | {"top_logprobs": 5}, request, model=random_model)
    assert reply.tokens == plain.tokens
    want = reference_logits(random_model, reply).log_softmax(-1)
    got = torch.tensor(reply.logprobs).reshape(40, 6, 2)
    assert got[:, 0, 0].tolist() == reply.tokens
    assert torch.allclose(got[..., 1], want.gather(1, got[..., 0].long()), atol=0.02)
    assert torch.allclose(got[:, 1:, 1], want.topk(5).values, atol=0.02)


def test_bias(ask, random_model):
    request = {"max_tokens": 30, "ignore_eos": True}
    first = ask(request, model=random_model).tokens[0]
    for bias in ([[first, -100]], [[token, -1.5] for token in range(0, 260, 2)], [[7, 1], [7, 1], [99, 2.5]]):
        reply = ask(request | {"bias": bias}, model=random_model)
        logits = reference_logits(random_model, reply)
        for token, value in bias:
            logits[:, token] += value
        chosen = logits.gather(1, torch.tensor(reply.tokens)[:, None])[:, 0]
        assert torch.allclose(chosen, logits.max(-1).values, atol=0.02)


@pytest.mark.parametrize(
    "request_, word",
    [
        ({"bias": [[10**6, 1]]}, "bias"),
        ({"bias": [[-1, 1]]}, "bias"),
        ({"bias": [[1, None]]}, "bias"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"loop_guard": 3}, "loop_guard"),
        ({"stop": [""]}, "stop"),
        ({"continue_last": True}, "continued"),
        ({"template_arguments": "[1]"}, "arguments"),
        ({"template_arguments": {"messages": []}}, "messages"),
        ({"tools": [{"function": {"name": 'a"b'}}]}, "name"),
        ({"tools": [{"function": {"name": "a", "parameters": "{"}}]}, "parameters of a"),
        ({"messages": [ASK[0] | {"tool_calls": [{"function": {"name": "a"}}]}]}, "assistant"),
    ],
    ids=json.dumps,
)
def test_mistakes_are_named_and_harm_nothing(ask, request_, word):
    refused, after = ask(request_, {"tools": TOOLS})
    assert refused.code == "INVALID_ARGUMENT" and word in refused.message and after.calls == PARSED
