"""From each protocol's request to a prompt and options. transformers renders the expected prompts."""

import copy
import json
import random

import pytest
import transformers
from protocol.wire import CHAT, COMPLETIONS, GENERATE, MESSAGES, OLLAMA, RESPONSES

from protocol import wire

SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "integer"}}}
FUNCTION = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"z": "Köln", "a": 3}  # not in order of key
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": ARGUMENTS}}
SYSTEM, QUESTION = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}
TURN = {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "Sunny", "tool_call_id": "c1"}
ON = {"chat_template_kwargs": {"enable_thinking": True}}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch=4f2a1;"


def parts(*texts, type="text"):
    return [{"type": type, "text": text} for text in texts]


def chat_with(turn, **more):
    return {"messages": [SYSTEM, QUESTION, TURN | turn, RESULT], "tools": TOOLS} | ON | more


AS_MESSAGES = {
    "system": [
        *parts(BILLING),
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
    ],
    "messages": [
        {"role": "user", "content": parts("Weat", "her?")},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "x"},
                {"type": "redacted_thinking", "data": "x"},
                *parts("Wait."),
                {"type": "tool_use", "id": "c1", "name": "look", "input": ARGUMENTS},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": parts("Sunny")}],
        },
    ],
    "tools": [
        {"type": "custom", "name": "look", "description": "Looks.", "input_schema": SCHEMA},
        {"type": "web_search_20250305", "name": "web_search"},
    ],
    "thinking": {"type": "adaptive"},
    "metadata": {"user_id": "x"},
}
AS_RESPONSES = ON | {
    "instructions": "Be brief.",
    "input": [
        {"type": "message", "role": "user", "content": parts("Weather?", type="input_text")},
        {"type": "reasoning", "summary": [], "content": parts("Hm.", type="reasoning_text")},
        {"type": "web_search_call", "id": "ws_1"},
        {"role": "assistant", "content": parts("Wait.", type="output_text")},
        {"type": "function_call", "call_id": "c1", "name": "look", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": "c1", "output": "Sunny"},
    ],
    "tools": [{"type": "function"} | FUNCTION, {"type": "web_search"}],
    "store": False,
    "include": ["reasoning.encrypted_content"],
}
AS_OLLAMA = {
    "messages": [
        SYSTEM,
        QUESTION | {"images": []},
        {
            "role": "assistant",
            "content": "Wait.",
            "thinking": "Hm.",
            "tool_calls": [{"function": CALL["function"]}],
        },
        {"role": "tool", "content": "Sunny", "tool_name": "look"},
    ],
    "tools": TOOLS,
    "think": True,
    "options": {"num_ctx": 2048, "num_gpu": 99, "mirostat": 0, "typical_p": 1},
}
SUMMARISED = copy.deepcopy(AS_RESPONSES)
SUMMARISED["input"][1] = {"type": "reasoning", "summary": parts("Hm.", type="summary_text"), "content": None}
FORMS = [
    (CHAT, chat_with({})),
    (
        CHAT,
        chat_with(
            {"tool_calls": [CALL | {"function": {"name": "look", "arguments": json.dumps(ARGUMENTS)}}]}
        ),
    ),
    (CHAT, chat_with({"content": parts("Wa", "it."), "name": None, "audio": None})),
    (CHAT, chat_with({"reasoning_content": None, "reasoning": "Hm."})),
    (CHAT, chat_with({"reasoning_content": "", "thinking": "Hm."})),
    (
        CHAT,
        chat_with({"reasoning": "Hm."}, stop=None, n=None, tool_choice=None, functions=[], novel={"a": 1}),
    ),
    (CHAT, chat_with({}, messages=[SYSTEM | {"role": "developer"}, QUESTION, TURN, RESULT])),
    (CHAT, chat_with({}, messages=[SYSTEM | {"content": f"{BILLING}\nBe brief."}, QUESTION, TURN, RESULT])),
    (CHAT, chat_with({}, messages=[SYSTEM | {"content": BILLING}, SYSTEM, QUESTION, TURN, RESULT])),
    (MESSAGES, AS_MESSAGES),
    (MESSAGES, AS_MESSAGES | {"system": "Be brief."}),
    (RESPONSES, AS_RESPONSES),
    (RESPONSES, SUMMARISED),
    (OLLAMA, AS_OLLAMA),
]


@pytest.fixture(scope="module")
def render(templated):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(templated)

    def run(messages, **how):
        how.setdefault("add_generation_prompt", not how.get("continue_final_message"))
        return tokenizer.apply_chat_template(messages, tokenize=False, **how)

    return run


def test_equivalent_forms_render_alike(run_all, render):
    want = render([SYSTEM, QUESTION, TURN, RESULT], tools=TOOLS, enable_thinking=True)
    assert "Hm." in want and want.index("Köln") < want.index("\n3\n")
    for form, result in zip(FORMS, run_all(FORMS), strict=True):
        assert not result.refusal and result.prompt == want, form


@pytest.mark.parametrize("content", [{"content": None}, {}, {"content": ""}, {"content": []}])
def test_no_content_and_no_tools(read, render, content):
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": ""}}]}
    want = turn | {"content": "", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
    got = read(CHAT, {"messages": [QUESTION, turn | content, RESULT], "tools": []})
    assert got.prompt == render([QUESTION, want, RESULT])


def test_history_that_was_cut_short_is_still_read(read):
    call = CALL | {"function": {"name": "look", "arguments": '{"z": "Kö'}}
    assert "Sunny" in read(CHAT, chat_with({"tool_calls": [call]})).prompt


@pytest.mark.parametrize("path", wire.CONVERSING)
def test_system_messages_anywhere(read, path):
    texts = [("system", "One."), ("developer", "Two."), ("user", "Three."), ("assistant", "Four.")]
    texts += [("system", "Five."), ("user", "Six."), ("system", "Seven.")]
    messages = [{"role": role, "content": text} for role, text in texts]
    prompt = read(path, {"input" if path == RESPONSES else "messages": messages}).prompt
    assert sorted(texts, key=lambda pair: prompt.index(pair[1])) == texts
    assert prompt.count("<|start|>system") == 1 and prompt.count("<|start|>user") == 2


def test_a_late_system_message_is_not_a_new_question(read):
    body = chat_with({}, messages=[QUESTION, TURN, RESULT, SYSTEM])
    prompt = read(CHAT, body).prompt
    assert "Hm." in prompt and prompt.index("Sunny") < prompt.index("Be brief.")


def test_a_reminder_beside_results_is_not_a_new_question(read):
    def prompt(text):
        body = copy.deepcopy(AS_MESSAGES)
        body["messages"][-1]["content"] += parts(text)
        return read(MESSAGES, body).prompt

    noted, asked = prompt("<system-reminder>Hurry.</system-reminder>"), prompt("Stop.")
    assert "Hurry." in noted and "Hm." in noted and "Hm." not in asked
    assert (
        "<|start|>user\n<system"
        in read(MESSAGES, wire.body_for(MESSAGES, parts("<system-reminder>"), system="A")).prompt
    )


def test_the_billing_header_is_dropped_only_where_it_leads(read):
    assert read(MESSAGES, wire.body_for(MESSAGES, BILLING, system=BILLING)).prompt.count(BILLING) == 1


def test_earlier_reasoning_is_kept_on_request(read, render):
    messages = [QUESTION, TURN, RESULT, QUESTION]
    got = read(CHAT, {"messages": messages, "chat_template_kwargs": {"preserve_thinking": True}})
    assert "Hm." in got.prompt and got.prompt == render(messages, preserve_thinking=True)


@pytest.mark.parametrize(
    ("path", "more"), [(MESSAGES, {}), (OLLAMA, {}), (CHAT, {"continue_final_message": True})]
)
def test_a_last_assistant_message_is_continued(read, render, path, more):
    messages = [QUESTION, {"role": "assistant", "content": "It is"}]
    assert read(path, {"messages": messages} | more).prompt == render(messages, continue_final_message=True)


def test_custom_and_namespaced_tools(read, render):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    custom = {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar}
    items = [
        QUESTION,
        {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": "*** Begin\n  x"},
        {"type": "function_call", "call_id": "c2", "namespace": "git", "name": "look", "arguments": "{}"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": parts("Done", type="input_text")},
        {"type": "function_call_output", "call_id": "c2", "output": "Sunny"},
    ]
    tools = [custom, {"type": "namespace", "name": "git", "tools": [{"type": "function"} | FUNCTION]}]
    prompt = read(RESPONSES, {"input": items, "tools": tools}).prompt
    calls = [("patch", {"input": "*** Begin\n  x"}), ("git__look", {})]
    turn = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": n, "arguments": a}} for n, a in calls],
    }
    assert prompt.endswith(render([QUESTION, turn, RESULT | {"content": "Done"}, RESULT]))
    assert "start: /.+/" in prompt and '"name": "git__look"' in prompt


THINKING = [
    (CHAT, {}, {}),
    (CHAT, {"reasoning_effort": "none"}, {"enable_thinking": False}),
    (CHAT, {"reasoning_effort": "minimal"}, {"enable_thinking": True, "reasoning_effort": "low"}),
    (CHAT, {"reasoning_effort": "xhigh"}, {"enable_thinking": True, "reasoning_effort": "high"}),
    (CHAT, {"reasoning_effort": "novel"}, {"enable_thinking": True, "reasoning_effort": "medium"}),
    (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
    (RESPONSES, {"reasoning": {"effort": "none"}}, {"enable_thinking": False}),
    (RESPONSES, {"reasoning": {"effort": "low"}}, {"enable_thinking": True, "reasoning_effort": "low"}),
    (MESSAGES, {}, {"enable_thinking": False}),
    (MESSAGES, {"output_config": {"effort": "max"}}, {"enable_thinking": False}),
    (MESSAGES, {"thinking": {"type": "disabled"}}, {"enable_thinking": False}),
    (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 9}}, {"enable_thinking": True}),
    (
        MESSAGES,
        {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}},
        {"enable_thinking": True, "reasoning_effort": "high"},
    ),
    (MESSAGES, ON, {"enable_thinking": True}),
    (OLLAMA, {}, {}),
    (OLLAMA, {"think": False}, {"enable_thinking": False}),
    (GENERATE, {"think": "high"}, {"enable_thinking": True, "reasoning_effort": "high"}),
]


@pytest.mark.parametrize(("path", "more", "variables"), THINKING)
def test_thinking_switches(read, render, path, more, variables):
    assert read(path, wire.body_for(path, "Weather?", **more)).prompt == render([QUESTION], **variables)


NAMED = {"tool_choice": 2, "tool_name": "look"}
CONSTRAINED = {"output": 2, "constraint": json.dumps(SCHEMA, separators=(",", ":"))}
OPTIONS = [
    (CHAT, {"tool_choice": "none"}, {"tool_choice": 1}),
    (
        CHAT,
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"tool_choice": 2, "single_call": True},
    ),
    (CHAT, {"tool_choice": {"type": "function", "function": {"name": "look"}}}, NAMED),
    (RESPONSES, {"tool_choice": {"type": "function", "name": "look"}}, NAMED),
    (MESSAGES, {"tool_choice": {"type": "tool", "name": "look"}}, NAMED),
    (
        MESSAGES,
        {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        {"tool_choice": 2, "single_call": True},
    ),
    (
        CHAT,
        {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}},
        CONSTRAINED,
    ),
    (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}}}, CONSTRAINED),
    (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, CONSTRAINED),
    (OLLAMA, {"format": SCHEMA}, CONSTRAINED),
    (OLLAMA, {"format": "json"}, {"output": 1}),
    (OLLAMA, {"format": ""}, {"output": 0}),
    (CHAT, {"max_tokens": 5, "max_completion_tokens": 2**60}, {"max_tokens": 2**31 - 1}),
    (CHAT, {"top_k": -1, "seed": -1, "stop": ["", "a"]}, {"top_k": 0, "has_seed": False, "stops": 1}),
    (CHAT, {"temperature": 0, "seed": 0}, {"temperature": 0, "has_seed": True}),
    (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 9}}, {"budget": 9}),
    (OLLAMA, {"stream": None}, {"stream": True, "temperature": None, "keep_seconds": None}),
    (OLLAMA, {"num_predict": 5}, {"max_tokens": 5}),
    (OLLAMA, {"num_predict": 5, "options": {"num_predict": -2}}, {"max_tokens": 0}),
    (OLLAMA, {"options": {"repeat_penalty": 1.5, "repeat_last_n": 0}}, {"repeat_penalty": 1}),
    (OLLAMA, {"keep_alive": "1h30m0.5s"}, {"keep_seconds": 5400.5}),
    (OLLAMA, {"keep_alive": "-1m"}, {"keep_seconds": None}),
    (OLLAMA, {"keep_alive": "0"}, {"keep_seconds": 0}),
]


@pytest.mark.parametrize(("path", "more", "want"), OPTIONS)
def test_options(read, path, more, want):
    how = read(path, wire.body_for(path, tools=[FUNCTION]) | more).how
    assert {key: how[key] for key in want} == want


def test_allowed_tools_hides_the_others(read):
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "look"}]}
    got = read(
        RESPONSES,
        wire.body_for(RESPONSES, tools=[FUNCTION | {"name": "hidden"}, FUNCTION], tool_choice=choice),
    )
    assert got.how["tool_choice"] == 2 and "look" in got.prompt and "hidden" not in got.prompt


def asking(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


REFUSED = [
    (CHAT, {"messages": []}, "messages", "one or more"),
    (CHAT, {"messages": [QUESTION, {"role": "robot"}]}, "messages[1].role", "must be"),
    (CHAT, {"messages": [QUESTION | {"content": 5}]}, "messages[0].content", "must be"),
    (
        CHAT,
        {"messages": [QUESTION | {"tool_calls": [CALL]}]},
        "messages[0].tool_calls[0].function",
        "outside",
    ),
    (CHAT, asking({"type": "image_url", "image_url": {"url": "a:x"}}), "messages[0].content[0]", "images"),
    (CHAT, asking({"type": "input_audio"}), "messages[0].content[0]", "base64"),
    (CHAT, asking({"type": "hologram"}), "messages[0].content[0]", "hologram"),
    (CHAT, {"modalities": ["text", "audio"]}, "modalities", "audio"),
    (CHAT, {"temperature": -1}, "temperature", "from 0 to 100"),
    (CHAT, {"top_p": 1.5}, "top_p", "from 0 to 1"),
    (CHAT, {"max_tokens": 0}, "max_tokens", "integer"),
    (CHAT, {"n": 129}, "n", "128"),
    (CHAT, {"top_logprobs": 21}, "top_logprobs", "20"),
    (CHAT, {"stop": ["a"] * 65}, "stop", "64"),
    (CHAT, {"logit_bias": {"-1": 1}}, "logit_bias", "token ids"),
    (CHAT, {"tool_choice": "required"}, "tool_choice", "none"),
    (
        CHAT,
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}},
        "tool_choice",
        "not in",
    ),
    (CHAT, {"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name", "required"),
    (CHAT, {"tools": [{"name": f"t{i}"} for i in range(4097)]}, "tools[4096]", "4096"),
    (
        CHAT,
        {"response_format": {"type": "json_schema", "json_schema": {}}},
        "response_format.json_schema.schema",
        "Schema",
    ),
    (CHAT, {"response_format": {"type": "xml"}}, "response_format.type", "must be"),
    (CHAT, {"functions": [FUNCTION]}, "functions", "tools"),
    (CHAT, {"grammar": "root ::= x"}, "grammar", "response_format"),
    (CHAT, {"model": "a\0b"}, "model", "NUL"),
    (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]", "token id"),
    (COMPLETIONS, {"suffix": "x"}, "suffix", "not supported"),
    (COMPLETIONS, {"best_of": 2}, "best_of", "not supported"),
    (COMPLETIONS, {"echo": True, "logprobs": 1}, "echo", "not supported"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id", "stores no"),
    (RESPONSES, {"background": True}, "background", "stores no"),
    (RESPONSES, {"truncation": "auto"}, "truncation", "never cuts"),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "x"}]}, "input[0]", "item_reference"),
    (
        RESPONSES,
        {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
        "input[0].content[0]",
        "images",
    ),
    (RESPONSES, {"tool_choice": {"type": "web_search"}}, "tool_choice", "own tools"),
    (MESSAGES, {"thinking": {"type": "deep"}}, "thinking.type", "adaptive"),
    (MESSAGES, asking({"type": "document", "source": {"type": "base64"}}), "messages[0].content[0]", "files"),
    (
        MESSAGES,
        asking({"type": "tool_result", "content": [{"type": "image"}]}),
        "messages[0].content[0].content[0]",
        "images",
    ),
    (OLLAMA, {"messages": [QUESTION | {"images": ["AA=="]}]}, "messages[0].images[0]", "PNG"),
    (OLLAMA, {"options": {"mirostat": 2}}, "options.mirostat", "not supported"),
    (OLLAMA, {"options": {"repeat_penalty": 1.1, "repeat_last_n": 64}}, "options.repeat_last_n", "whole"),
    (OLLAMA, {"keep_alive": "soon"}, "keep_alive", "duration"),
    (OLLAMA, {"format": "yaml"}, "format", "json"),
    (GENERATE, {"context": [1, 2]}, "context", "/api/chat"),
]


def test_refusals_name_the_field(run_all):
    results = run_all([(path, wire.body_for(path) | more) for path, more, _, _ in REFUSED])
    for (_, _, field, word), result in zip(REFUSED, results, strict=True):
        assert result.refusal and (result.status, result.field) == (400, field), field
        assert result.refusal.startswith(field) and word in result.refusal


def places(value):
    """Every container in the tree, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_damaged_requests_are_read_or_refused_by_name(run_all):
    rng = random.Random(3)
    sound = 4 * FORMS + [(path, wire.body_for(path, tools=[FUNCTION]) | more) for path, more, *_ in OPTIONS]
    sound += [(path, wire.body_for(path) | more) for path, more, *_ in REFUSED if len(str(more)) < 1000]
    odd = [None, True, -1, 0, 2**63, 1e308, 0.5, "", "\0", "x" * 600, [], [None], [[]], {}, {"type": None}]
    orders = []
    for _ in range(4000):
        path, body = json.loads(json.dumps(rng.choice(sound)))
        for _ in range(rng.randint(1, 3)):
            spots = list(places(body))
            (container, key), (other, other_key) = rng.choice(spots), rng.choice(spots)
            container[key] = copy.deepcopy(rng.choice(odd) if rng.random() < 0.7 else other[other_key])
        orders.append((path, body))
    refused = [result for result in run_all(orders) if result.refusal]
    assert 1000 < len(refused) < 3500
    for result in refused:
        assert result.status == 400 and result.field and result.refusal.startswith(result.field)
