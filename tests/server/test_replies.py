"""What a reply holds, on every protocol, whole and streamed."""

import json
import re

import jsonschema
import pytest
import torch
import transformers
from protocol.wire import CHAT, COMPLETIONS, GENERATE, MESSAGES, OLLAMA, RESPONSES
from server.harness import CALL_TEXT, CALLS, PREAMBLE, QUICK, THOUGHT, TOOLS
from support import scripted

from protocol import wire

conversing = pytest.mark.parametrize("path", wire.CONVERSING)
LENGTH = {RESPONSES: "incomplete", MESSAGES: "max_tokens"}
SMALL = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}},
    "required": ["on"],
    "additionalProperties": False,
}


def ask_both(server, path, *args, **more):
    whole = server.ask(path, *args, **more)
    assert server.ask(path, *args, **more, stream=True) == whole
    return whole


@conversing
def test_calls_are_typed_by_their_schema(agent, path):
    said = ask_both(agent, path, tools=TOOLS, think=True)
    assert (said.reasoning, said.text, said.calls) == (THOUGHT, PREAMBLE, CALLS)


@conversing
def test_without_tools_a_call_is_content(agent, path):
    said = ask_both(agent, path, think=True)
    assert (said.text, said.calls) == (f"{PREAMBLE}\n\n{CALL_TEXT}", [])


@pytest.mark.parametrize("path", [*wire.CONVERSING, GENERATE])
def test_thinking_off(agent, path):
    said = ask_both(agent, path, think=False)
    assert (said.reasoning, said.text) == ("", QUICK)


def test_a_budget_closes_the_thinking(agent):
    said = ask_both(agent, MESSAGES, thinking={"type": "enabled", "budget_tokens": 2})
    assert THOUGHT.startswith(said.reasoning.strip()) and 0 < len(said.reasoning) < len(THOUGHT)
    assert said.text and "think>" not in said.text and said.finish == "end_turn"


@pytest.mark.parametrize("path", [MESSAGES, OLLAMA])
def test_a_last_assistant_message_is_continued(agent, path):
    def ask(start):
        messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": start}]
        return ask_both(agent, path, messages=messages, think=False)

    assert ask("So:\r").text == QUICK and ask("").generated > 0


def test_long_arguments_stream_as_they_are_made(agent):
    text = agent.call(CHAT, wire.body_for(CHAT, tools=TOOLS, stream=True)).text
    assert text.count('"function":{"arguments"') > 10


def test_calls_in_unclosed_thinking(serve, tmp_path):
    talk = "I could write <tool_call> here, but will not."
    model = scripted.say(tmp_path, f"Hm.\n{CALL_TEXT}", after={"\t": f"{talk}</think>No."})
    with serve(model, "--think", "--temperature", 0) as server:
        assert ask_both(server, CHAT, tools=TOOLS).calls == CALLS
        history = [{"role": "user", "content": "Hi"}, {"role": "tool", "content": "x"}]
        said = ask_both(server, CHAT, tools=TOOLS, messages=history)
        assert (said.reasoning, said.text, said.calls) == (talk, "No.", [])


@pytest.mark.parametrize(
    ("path", "required", "named", "none", "single"),
    [
        (
            CHAT,
            "required",
            {"type": "function", "function": {"name": "b"}},
            "none",
            {"parallel_tool_calls": False},
        ),
        (RESPONSES, "required", {"type": "function", "name": "b"}, "none", {"parallel_tool_calls": False}),
        (
            MESSAGES,
            {"type": "any"},
            {"type": "tool", "name": "b"},
            {"type": "none"},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
    ],
)
def test_tool_choice_is_enforced(agent, path, required, named, none, single):
    tools = [{"name": name, "parameters": SMALL} for name in "ab"]
    assert ask_both(agent, path, tools=tools, think=False).calls == []
    assert ask_both(agent, path, tools=tools, think=False, tool_choice=required, max_tokens=500).calls
    name, arguments = ask_both(
        agent, path, tools=tools, think=False, tool_choice=named, max_tokens=500
    ).calls[0]
    assert name == "b" and jsonschema.Draft202012Validator(SMALL).is_valid(arguments)
    assert ask_both(agent, path, tools=TOOLS, think=True, tool_choice=none, max_tokens=300).calls == []
    assert ask_both(agent, path, tools=TOOLS, think=True, **single).calls == CALLS[:1]


def test_an_odd_schema_never_fails_a_tool_request(agent):
    odd = {"a": {"type": "string", "maxLength": 10**9, "pattern": r"(?<=x)\1"}, "b": {}, "c": {"not": {}}}
    tools = [
        {"name": "odd", "parameters": {"type": "object", "properties": odd}},
        {"name": "b", "parameters": {}, "strict": True},
    ]
    tools.append(tools[0] | {"name": "c", "strict": True})
    assert agent.ask(CHAT, tools=tools, think=False, tool_choice="required", max_tokens=100).calls


def test_constraints(agent):
    def with_schema(schema):
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}

    said = ask_both(agent, CHAT, **with_schema(SMALL))
    assert said.reasoning == THOUGHT and jsonschema.Draft202012Validator(SMALL).is_valid(
        json.loads(said.text)
    )
    said = ask_both(agent, COMPLETIONS, response_format={"type": "regex", "regex": r"[0-9]{3}-[ab]"})
    assert re.fullmatch(r"[0-9]{3}-[ab]", said.text)
    message = agent.refusal(CHAT, wire.body_for(CHAT, stream=True, **with_schema({"not": {"minLength": 2}})))
    assert message.startswith("response_format") and "not" in message.removeprefix("response_format")


@pytest.mark.parametrize("path", wire.GENERATING)
def test_limits_on_length(agent, path):
    said = ask_both(agent, path, "Go\r", max_tokens=3)
    assert (said.generated, said.finish) == (3, LENGTH.get(path, "length"))


@pytest.mark.parametrize("path", [CHAT, MESSAGES, OLLAMA])
def test_stop_strings_across_tokens(agent, path):
    stops = ["never", "er, no"]
    more = {CHAT: {"stop": stops}, MESSAGES: {"stop_sequences": stops}, OLLAMA: {"options": {"stop": stops}}}[
        path
    ]
    assert ask_both(agent, path, think=False, **more).text == "Quick answ"
    if path == MESSAGES:
        assert agent.json(path, wire.body_for(path, **more))["stop_sequence"] == "er, no"


def test_an_output_limit_past_the_window_is_clamped(agent):
    said = agent.ask(COMPLETIONS, "x" * 4090, max_tokens=10**6)
    assert (said.prompt, said.generated, said.finish) == (4090, 6, "length")
    assert "4096 tokens > 4095 maximum" in agent.refusal(COMPLETIONS, wire.body_for(COMPLETIONS, "x" * 4096))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", wire.GENERATING)
def test_a_prompt_past_the_window(agent, path, stream):
    body = wire.body_for(path, "x" * 5000, stream=stream)
    if path == RESPONSES and stream:
        events = wire.events(agent.call(path, body).text)
        assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
        assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"
        return
    data = agent.json(path, body, 400)
    assert re.fullmatch(r"prompt is too long: 50\d\d tokens > 4096 maximum", wire.refusal(path, data))
    assert path not in (CHAT, COMPLETIONS, RESPONSES) or data["error"]["code"] == "context_length_exceeded"


@conversing
def test_usage_counts_cached_tokens(agent, agent_model, path):
    text = f"{path} " + "long " * 100
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(agent_model)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        add_generation_prompt=True,
        enable_thinking=False,
        return_dict=False,
    )
    cold, warm = (agent.ask(path, text, think=False, stream=stream) for stream in (False, True))
    assert cold.prompt == warm.prompt == len(prompt)
    assert cold.cached < 64 and len(prompt) - 64 <= warm.cached < len(prompt)


def test_a_changing_billing_header_keeps_the_cache(agent):
    def ask(hash):
        blocks = [f"x-anthropic-billing-header: cch={hash};", "Be careful. " * 50]
        return agent.ask(MESSAGES, system=[{"type": "text", "text": text} for text in blocks])

    first, second = ask("1"), ask("22222")
    assert second.prompt == first.prompt and second.cached >= first.prompt - 64


def test_ollama_streams_by_default_and_counts_nanoseconds(agent):
    response = agent.call(GENERATE, {"model": "m", "prompt": "Go\r", "raw": True})
    *_, last = lines = [json.loads(line) for line in response.text.splitlines()]
    assert response.headers["Content-Type"] == "application/x-ndjson" and len(lines) > 1
    assert wire.ollama_lines(lines).text == QUICK and last["prompt_eval_count"] == 3
    assert 1000 < last["eval_duration"] < last["total_duration"] and isinstance(last["eval_duration"], int)


def test_several_prompts_and_echo(agent):
    got = agent.json(COMPLETIONS, {"prompt": ["a\r", "bb\r"], "n": 2, "echo": True})
    assert [(c["index"], c["text"]) for c in got["choices"]] == list(
        enumerate(p + QUICK for p in ["a\r"] * 2 + ["bb\r"] * 2)
    )
    assert got["usage"]["prompt_tokens"] == 5 and got["model"] == "agent"
    assert agent.ask(COMPLETIONS, [13]).text == QUICK
    assert "vocabulary" in agent.refusal(COMPLETIONS, {"prompt": [10**6]})
    assert agent.refusal(CHAT, wire.body_for(CHAT, logit_bias={"999999": 1})).startswith("logit_bias")


def test_flags_are_defaults_that_a_request_overrides(serve, agent_model):
    flags = [
        "--no-think",
        "--temperature",
        100,
        "--seed",
        5,
        "--default-max-tokens",
        4,
        "--default-thinking-budget",
        0,
    ]
    with serve(agent_model, *flags) as server:
        hot = server.ask(CHAT)
        assert hot.generated == 4 and not QUICK.startswith(hot.text) and server.ask(CHAT) == hot
        assert server.ask(CHAT, seed=6) != hot
        assert server.ask(CHAT, temperature=0, max_tokens=99).text == QUICK
        assert server.ask(CHAT, temperature=0, max_tokens=999, think=True).reasoning == ""
        assert server.ask(OLLAMA, options={"temperature": 0, "num_predict": -1}).text == QUICK
        assert server.ask(COMPLETIONS, temperature=0, logit_bias={"65": 100}).text == "AAAA"


def test_the_models_own_sampling_is_the_default(serve, tmp_path):
    with serve(scripted.say(tmp_path, QUICK, do_sample=True, temperature=100.0, top_k=0)) as server:
        assert not QUICK.startswith(server.ask(CHAT, max_tokens=9, seed=1).text)
        assert server.ask(CHAT, top_k=1).text == QUICK


@pytest.fixture(scope="module")
def random_model(tiny_model, tmp_path_factory):
    """A random hybrid model with a tokenizer, as a folder and in transformers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model("qwen35")[0])
    model.save_pretrained(folder := tmp_path_factory.mktemp("random"))
    scripted.byte_tokenizer([f"p{i}" for i in range(71)]).save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.TEMPLATE)
    return folder, model, transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def test_logprobs_are_transformers(serve, random_model):
    folder, model, tokenizer = random_model
    messages = [{"role": "user", "content": "Hi"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    tokens = list(prompt)
    rows = []
    for _ in range(6):
        with torch.no_grad():
            rows.append(model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).topk(3))
        tokens.append(int(rows[-1].indices[0]))
    want = [pytest.approx(row.values.tolist(), abs=1e-4) for row in rows]

    def check(entries):
        assert [[rival["logprob"] for rival in entry["top_logprobs"]] for entry in entries] == want
        assert all(entry["top_logprobs"][0] | entry == entry for entry in entries)
        assert all(e["bytes"] == [t] for e, t in zip(entries, tokens[len(prompt) :], strict=True) if t < 256)

    how = dict(max_tokens=6, top_logprobs=3, logprobs=True)
    with serve(folder, "--lossless", "--temperature", 0) as server:
        check(server.json(CHAT, wire.body_for(CHAT, **how))["choices"][0]["logprobs"]["content"])
        chunks = wire.events(server.call(CHAT, wire.body_for(CHAT, stream=True, **how)).text)[:-2]
        check([e for c in chunks for e in (c["choices"][0]["logprobs"] or {"content": []})["content"]])
        check(server.json(RESPONSES, wire.body_for(RESPONSES, **how))["output"][0]["content"][0]["logprobs"])
        lines = server.call(OLLAMA, wire.body_for(OLLAMA, stream=True, **how)).text.splitlines()
        check([entry for line in lines for entry in json.loads(line).get("logprobs", [])])
        old = server.json(COMPLETIONS, {"prompt": prompt, "max_tokens": 6, "logprobs": 3})["choices"][0][
            "logprobs"
        ]
        assert [list(rivals.values()) for rivals in old["top_logprobs"]] == want

        # Each of n replies is the one that its own seed gives.
        hot = dict(max_tokens=8, temperature=1, ignore_eos=True)
        singles = [server.ask(CHAT, seed=seed, **hot).text for seed in (7, 8, 9)]
        got = server.json(CHAT, wire.body_for(CHAT, n=3, seed=7, **hot))
        assert [c["message"]["content"] for c in got["choices"]] == singles and len(set(singles)) == 3
        assert (got["usage"]["prompt_tokens"], got["usage"]["completion_tokens"]) == (len(prompt), 24)
        texts = ["", "", ""]
        for chunk in wire.events(
            server.call(CHAT, wire.body_for(CHAT, n=3, seed=7, stream=True, **hot)).text
        )[:-2]:
            texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["delta"].get("content", "")
        assert texts == singles


def test_logprobs_spell_the_answer(agent):
    got = agent.json(CHAT, wire.body_for(CHAT, think=False, logprobs=True))
    assert "".join(entry["token"] for entry in got["choices"][0]["logprobs"]["content"]) == QUICK
    old = agent.json(COMPLETIONS, {"prompt": "é\r", "logprobs": 0})["choices"][0]["logprobs"]
    assert all(
        f"é\r{QUICK}".startswith(t, at) for t, at in zip(old["tokens"], old["text_offset"], strict=True)
    )
