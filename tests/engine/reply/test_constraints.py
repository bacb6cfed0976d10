"""Tool choices, strict tools, schemas and patterns, on models that would rather say something else."""

import itertools
import json
import re
from collections import Counter

import jsonschema
import pytest
import tokenizers
import torch
import transformers
from support import forms, scripted

from text import library

ASK = [{"role": "user", "content": "Hi"}]
SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"enum": ["007", "true", "</x>"]},
        "note": {"type": "string", "maxLength": 6},
        "days": {"$ref": "#/$defs/days"},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "size": {"anyOf": [{"const": "auto"}, {"$ref": "#/$defs/days"}, {"type": "null"}]},
    },
    "required": ["unit", "days"],
    "additionalProperties": False,
    "$defs": {"days": {"type": "integer", "minimum": 1, "maximum": 30}},
}
TOOLS = [{"function": {"name": "plan", "parameters": SCHEMA}}, {"function": {"name": "ping"}}]
STRICT = [{"function": tool["function"] | {"strict": True}} for tool in TOOLS]
SCHEMAS = {"plan": SCHEMA, "ping": {"maxProperties": 0}}
BAD_CALL = "<tool_call>\n<function=plan>\n<parameter=days>\n99\n</parameter>\n</function>\n</tool_call>"
THOUGHT = "Free words, {even <tool_call> these."


def written_as(call):
    """A template with tools whose calls are written like this."""
    return (
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{% set name, all = c.function.name, c.function.arguments %}" + call + "{% endfor %}\n{% endfor %}"
    )


def each(pair):
    return "{% for k, v in all | items %}" + pair + "{% endfor %}"


TEMPLATES = {
    "xml": scripted.XML_TEMPLATE,
    "json": scripted.JSON_TEMPLATE,
    "plain": scripted.TEMPLATE,
    "pairs": written_as(
        "<tool_call>{{ name }}" + each("<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>")
    ),
    "shared": written_as(
        '<minimax:tool_call><invoke name="{{ name }}">'
        + each('<parameter name="{{ k }}">{{ v }}</parameter>')
    ),
    "untagged": written_as('{"name": "{{ name }}", "parameters": {{ all | tojson }}}'),
    "unclosed": written_as("[TOOL_CALLS]{{ name }}[ARGS]{{ all | tojson }}"),
    "list": written_as('[TOOL_CALLS][{"name": "{{ name }}", "arguments": {{ all | tojson }}}]'),
} | forms.TEMPLATES


@pytest.fixture
def ask(build):
    return lambda model, requests, **how: library.run(
        build, model, [{"messages": ASK} | r for r in requests], **how
    )


def draws(request, count=12):
    """Seeded replies, through the candidates and through the mask."""
    return [
        request | {"seed": seed, "temperature": 1, "top_k": [0, 2, 40][seed % 3], "max_tokens": 500}
        for seed in range(count)
    ]


@pytest.fixture(scope="module")
def roomy_model(random_model, tmp_path_factory):
    """Random weights, a long context, and markup that is control tokens."""
    folder = tmp_path_factory.mktemp("roomy")
    config = json.loads((random_model / "config.json").read_text()) | {"max_position_embeddings": 4096}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").symlink_to(random_model / "model.safetensors")
    tokenizer = scripted.byte_tokenizer(tags=[])
    tags = {*scripted.TAGS, *forms.TAG.findall("".join(TEMPLATES.values()))} - {"<|start|>", "<|end|>"}
    tokenizer.add_special_tokens(sorted(tags))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.XML_TEMPLATE)
    return folder


@pytest.mark.parametrize("form", TEMPLATES)
def test_required_and_named_calls_keep_to_their_schemas(ask, roomy_model, form):
    request = {"tools": TOOLS, "tool_choice": "required", "thinking_budget": 5}
    requests = (
        draws(request | {"single_call": True}) + draws(request | {"tool_name": "plan"}) + draws(request)
    )
    replies = ask(roomy_model, requests, template=TEMPLATES[form])
    for request, reply in zip(requests, replies, strict=True):
        limited = "single_call" in request or "tool_name" in request
        assert reply.text == "" and (not limited or (reply.finish, len(reply.calls)) == ("calls", 1))
        assert reply.calls and reply.calls[0][0] == request.get("tool_name", reply.calls[0][0])
        for name, arguments in reply.calls if reply.finish == "calls" else reply.calls[:-1]:
            jsonschema.validate(arguments, SCHEMAS[name])
    assert {name for reply in replies for name, _ in reply.calls} == {"plan", "ping"}


@pytest.mark.parametrize("thinking", [0, "on", "off"])
def test_schema_and_pattern(ask, roomy_model, thinking):
    request = {"thinking": thinking, "thinking_budget": 9}
    for reply in ask(roomy_model, draws(request | {"output": "schema", "constraint": SCHEMA})):
        assert reply.finish == "end"
        jsonschema.validate(json.loads(reply.text), SCHEMA)
    pattern = r"[ \n]{2}[é\n]{3}\d+ "
    for reply in ask(roomy_model, draws(request | {"output": "regex", "constraint": pattern})):
        assert reply.finish == "end" and re.fullmatch(pattern, reply.text), reply.raw


def test_constrained_draws_keep_their_distribution(ask, random_model):
    request = {"output": "regex", "constraint": "[ -~]", "temperature": 0.7, "thinking": "off", "top_k": 4}
    replies = ask(random_model, [request | {"seed": seed} for seed in range(500)])
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(random_model)
        best = model(torch.tensor([replies[0].prompt_ids])).logits[0, -1, 32:127].topk(4)
    want = dict(zip(best.indices.tolist(), (500 * (best.values / 0.7).softmax(0)).tolist(), strict=True))
    got = Counter(ord(reply.text) - 32 for reply in replies)
    assert set(got) == set(want) and all(abs(got[i] - n) < 4 * n**0.5 for i, n in want.items())


def test_drafted_draws_keep_their_distribution(ask, random_model):
    """Whole replies, under a grammar and a penalty. The prompt has every run of four letters to copy."""
    count, letters, penalty, start = 800, list(b"ab"), 0.7, b"abba"
    request = {"messages": [{"role": "user", "content": "aaaabaabbababbbbaaaab"}], "thinking": "off"}
    request |= {
        "output": "regex",
        "constraint": "abba[ab]{4}",
        "temperature": 2,
        "frequency_penalty": penalty,
    }
    replies = ask(random_model, [request | {"seed": seed} for seed in range(count)], draft_tokens=3)
    accepted, drafted = (sum(r.raw[key] for r in replies) for key in ("accepted_tokens", "drafted_tokens"))
    assert count / 4 < accepted < drafted - count / 4
    model = transformers.AutoModelForCausalLM.from_pretrained(random_model)
    got, chi_square = Counter(reply.text.encode() for reply in replies), 0
    for end in itertools.product(letters, repeat=4):
        reply = start + bytes(end)
        with torch.no_grad():
            rows = model(torch.tensor([[*replies[0].prompt_ids, *reply]])).logits[0, -5:-1, letters]
        rows -= penalty * torch.tensor([[reply[:i].count(letter) for letter in letters] for i in range(4, 8)])
        want = count * (rows / 2).softmax(-1)[range(4), list(map(letters.index, end))].prod()
        chi_square += (got[reply] - want) ** 2 / want
    assert chi_square < 37.7  # One in a thousand, at 15 degrees of freedom.


@pytest.fixture(scope="module")
def wilful(tmp_path_factory):
    text = f"<think>\n{THOUGHT}\n</think>\n\n{scripted.BREAK}So: {BAD_CALL}"
    return scripted.say(tmp_path_factory.mktemp("wilful"), text)


def test_reasoning_stays_free(ask, wilful):
    requests = [
        {"output": "regex", "constraint": "yes|no"},
        {"tools": TOOLS, "tool_choice": "required", "tool_name": "ping"},
    ]
    answer, call = ask(wilful, requests)
    assert (answer.reasoning, answer.finish) == (THOUGHT, "end") and answer.text in ("yes", "no")
    assert (call.reasoning, call.text, call.calls) == (THOUGHT, "", [("ping", {})])


def test_none_and_strict(ask, wilful):
    limit = {"max_tokens": 300}
    free, none, strict = ask(
        wilful,
        [
            {"tools": TOOLS},
            limit | {"tools": TOOLS, "tool_choice": "none"},
            limit | {"tools": STRICT, "single_call": True},
        ],
    )
    assert free.calls == [("plan", {"days": 99})]
    assert none.prompt == free.prompt and none.calls == [] and "<tool_call>" not in none.text
    assert (strict.reasoning, strict.text, strict.finish) == (THOUGHT, "So:", "calls")
    jsonschema.validate(strict.calls[0][1], SCHEMA)


def test_a_constrained_answer_may_quote_a_call_and_a_call_may_replace_it(ask, tmp_path):
    quoted = json.dumps({"a": '<tool_call>{"name": "ping", "arguments": {}}</tool_call> </think>'})
    call = "<tool_call>\n<function=ping>\n</function>\n</tool_call>"
    model = scripted.say(tmp_path, quoted, after={"\r": call})
    answer, called = ask(model, [{"tools": TOOLS, "output": "json", "thinking": t} for t in (0, "off")])
    assert (answer.text, answer.calls, answer.finish) == (quoted, [], "end")
    assert (called.text, called.calls, called.finish) == ("", [("ping", {})], "calls")


ODD_SCHEMAS = [
    {},
    {"type": "object", "properties": {}},
    {"properties": {"a": {"type": "string", "pattern": "(?<=x)\\1(", "maxLength": 2**62}}},
    {"properties": {"a": {"type": "array", "minItems": 10**9}, "b": False, "c": True}},
    {"properties": {"a": {"$ref": "#/properties/a"}, "b": {"$ref": "https://example.invalid/s"}}},
    {"properties": {"a": {"enum": []}, "b": {"type": "wrong"}, "c": {"not": {}}}, "required": "a"},
    {"type": "string"},
    {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]},
    {"properties": {f"p{i}": {"type": "boolean"} for i in range(70)}},
]


@pytest.mark.parametrize("form", ["xml", "json"])
def test_odd_tool_schemas_never_fail_the_request(ask, roomy_model, form):
    request = {"tool_choice": "required", "thinking": "off", "max_tokens": 60}
    requests = [
        request | {"tools": [{"function": {"name": "odd", "parameters": s, "strict": True}}]}
        for s in ODD_SCHEMAS
    ]
    for reply in ask(roomy_model, requests, template=TEMPLATES[form]):
        assert reply.calls[0][0] == "odd"


def test_refusals_name_their_cause(ask, wilful):
    begun = [*ASK, {"role": "assistant", "content": "{"}]
    cases = [
        ({"output": "schema", "constraint": "{"}, "INVALID_ARGUMENT", "schema"),
        (
            {"output": "schema", "constraint": {"uniqueItems": True}, "tools": TOOLS},
            "UNSUPPORTED",
            "uniqueItems",
        ),
        ({"output": "regex", "constraint": "(a"}, "INVALID_ARGUMENT", ""),
        ({"output": "json", "messages": begun, "continue_last": True}, "UNSUPPORTED", "begun"),
        ({"tool_choice": "required"}, "INVALID_ARGUMENT", "no tools"),
        ({"tool_choice": "required", "tools": TOOLS, "tool_name": "other"}, "INVALID_ARGUMENT", "other"),
    ]
    for (_, code, word), reply in zip(cases, ask(wilful, [case[0] for case in cases]), strict=True):
        assert reply.code == code and word in reply.message, reply.raw
    (unread,) = ask(wilful, [{"tools": TOOLS}], template=written_as("{{ name }}({{ all | tojson }})"))
    assert unread.code == "UNSUPPORTED" and "tools" in unread.message and not unread.info["has_tools"]


def test_real_model(ask, real_model):
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 30}},
        "required": ["city"],
        "additionalProperties": False,
    }
    tools = [{"function": {"name": "weather", "description": "The weather in a city", "parameters": schema}}]
    questions = ["Which city is the capital of France? Answer in JSON.", "What is the weather in Paris?"]
    capital, weather = ([{"role": "user", "content": question}] for question in questions)
    answer, call = ask(
        real_model,
        [
            {"messages": capital, "output": "schema", "constraint": schema},
            {"messages": weather, "tools": tools, "tool_choice": "required", "single_call": True},
        ],
    )
    assert json.loads(answer.text) == {"city": "Paris"}
    assert call.calls == [("weather", {"city": "Paris"})]
    assert (
        tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(call.prompt).ids
        == call.prompt_ids
    )


def test_a_budget_ends_a_message_of_reasoning(ask, tmp_path):
    """The second time, Weir also writes the answer's header."""
    template, thought = (
        forms.TEMPLATES["recipients"],
        " to=self<|message|>" + scripted.BREAK + "abcdefghijklmnopqrstuvwxyz",
    )
    answers, insists = (f"<|start|>assistant to={who}<|message|>Done." for who in ("user", "self"))
    for name, after, want in [("answers", answers, "Done."), ("insists", insists, insists)]:
        model = scripted.say(tmp_path / name, thought, template, after={">": after}, size=2)
        (reply,) = ask(model, [{"thinking_budget": 14}])
        assert reply.text == want and reply.reasoning.startswith("abcd") and "z" not in reply.reasoning
