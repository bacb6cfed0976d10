"""Conversations to prompts, against transformers. WEIR_TEMPLATES names a folder of real templates."""

import copy
import itertools
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from support import scripted
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

from text import library

START, END = 256, 257
PARAMETERS = {
    "type": "object",
    "properties": {
        "zone": {"type": "string", "description": "Where, <b>é</b>"},
        "days": {"type": "integer", "description": "How long"},
    },
    "required": ["zone"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "forecast", "description": "The weather", "parameters": PARAMETERS},
    }
]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id_, arguments):
    return {"id": id_, "type": "function", "function": {"name": "forecast", "arguments": arguments}}


def tool_round(*ids, text="", **more):
    calls = [call(id_, {"zone": f"Zone{id_}", "days": 3}) for id_ in ids]
    results = [say("tool", f"Result{id_}", tool_call_id=id_, name="forecast") for id_ in ids]
    return [say("assistant", text, tool_calls=calls, **more), *results]


SYSTEM, ASK, ANSWER = say("system", "SystemText"), say("user", "Question é\n"), say("assistant", "AnswerText")
AGAIN, NOTE = say("user", "SecondQuestion"), say("system", "LateNote")
THOUGHT = {"reasoning_content": "SomeThought"}
PRESERVING = dict.fromkeys(["preserve_thinking", "preserved_thinking", "keep_past_thinking"], True)
PRESERVING |= dict.fromkeys(["clear_thinking", "drop_thinking", "truncate_history_thinking"], False)


def reference(template, request):
    """What transformers renders, or None if it refuses."""
    variables = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    if "thinking" in request:
        variables["enable_thinking" if "enable_thinking" in template else "thinking"] = (
            request["thinking"] == "on"
        )
    if "effort" in request:
        variables["reasoning_effort"] = variables["reasoning_strength"] = request["effort"]
    variables |= (PRESERVING if request.get("preserve_thinking") else {}) | request.get(
        "template_arguments", {}
    )
    messages = copy.deepcopy(request["messages"])
    for message in messages:
        message |= (
            dict.fromkeys(["reasoning", "thinking"], message["reasoning_content"])
            if "reasoning_content" in message
            else {}
        )
    continues = request.get("continue_last", False)
    try:
        (text,), _ = render_jinja_template(
            [messages], request.get("tools"), chat_template=template, continue_final_message=continues,
            add_generation_prompt=not continues, **variables,
        )  # fmt: skip
    except Exception:
        return None
    return text


@pytest.fixture
def render(build, text_model):
    def run(requests, template=scripted.XML_TEMPLATE):
        requests = [r if isinstance(r, dict) else {"messages": r} for r in requests]
        return library.run(build, text_model, requests, template=template, tokenizer_only=True)

    return run


def usual_requests():
    plain = [[ASK], [ASK, ANSWER, AGAIN], [ASK, ANSWER | THOUGHT, AGAIN]]
    with_calls = [
        [ASK, *tool_round("abcdefgh1")],
        [ASK, *tool_round("abcdefgh1", **THOUGHT), *tool_round("abcdefgh2", text="Checking")],
        [ASK, *tool_round("abcdefgh1", "abcdefgh2", **THOUGHT), ANSWER | THOUGHT, AGAIN],
    ]
    options = [{}, {"thinking": "on", "preserve_thinking": True}, {"thinking": "off"}, {"effort": "low"}]
    options += [{"thinking": "on", "template_arguments": {"enable_thinking": True, "date_string": "1 May"}}]
    bodies = [{"messages": m} for m in plain] + [{"messages": m, "tools": TOOLS} for m in plain + with_calls]
    bodies += [
        {"messages": [ASK, say("assistant", text)], "continue_last": True} for text in ("It is", "It is ")
    ]
    return [
        body | option | {"messages": system + body["messages"]}
        for body, option, system in itertools.product(bodies, options, [[], [SYSTEM]])
    ]


def parts_of(request):
    """What any sound prompt shows. Reasoning is the template's choice, and so is text beside calls."""
    parts = ["forecast"] if request.get("tools") else []
    for message in request["messages"]:
        calls = message.get("tool_calls", [])
        if calls and message is request["messages"][-1]:
            break  # Some templates take a last assistant's turn for one that has only begun.
        parts += [
            c["function"]["arguments"]["zone"] for c in calls if isinstance(c["function"]["arguments"], dict)
        ]
        parts += [] if calls else [(message["content"] or "").strip()]
    return parts


def is_sound(request, text):
    """Where a template refuses, or drops or garbles a part, Weir is meant to differ."""
    return bool(text) and all(part in text for part in parts_of(request)) and "{'zone': 'Zone" not in text


def compare(render, template):
    """Returns whether the template takes tools, and Weir has matched it byte for byte throughout."""
    requests = usual_requests()
    wanted = [reference(template, request) for request in requests]
    replies = render(requests, template)
    sound = list(map(is_sound, requests, wanted))
    takes_tools = any(
        ok for ok, r in zip(sound, requests, strict=True) if any("tool_calls" in m for m in r["messages"])
    )
    takes_tools &= any(
        ok for ok, r in zip(sound, requests, strict=True) if r == {"messages": [ASK], "tools": TOOLS}
    )
    for request, want, ok, reply in zip(requests, wanted, sound, replies, strict=True):
        assert "error" not in reply.raw, (request, reply.raw)
        if ok and (takes_tools or "tools" not in request):
            assert reply.prompt == want, request
        assert all(part in reply.prompt for part in parts_of(request)), (request, reply.prompt)
    return takes_tools


ODD_TOOLS = [
    {"function": {"name": "forecast"}},
    {"function": {"name": "bare", "parameters": {}}},
    {
        "function": {
            "name": "odd",
            "parameters": {"properties": {"items": {"type": ["array", "null"]}, "x": True, "y": {}}},
        }
    },
]


def awkward_requests(count):
    """Histories in any order at all, as clients leave them after a cancelled turn or a compaction."""
    rng = random.Random(5)

    def some(n):
        id_ = f"toolu_{n}"
        unparsed = call(None, rng.choice(['{"zone": "cut', "", "[1]"]))
        return rng.choice(
            [
                *([say(role, f"{role}{n}.")] for role in ("system", "user", "assistant", "tool")),
                [say("user", "")],
                [say("user", "<tool_response>x</tool_response>")],
                [say("assistant", None)],
                [say("assistant", "", **THOUGHT)],
                tool_round(id_),
                tool_round(id_)[:1],
                tool_round(id_, id_ + "b", text="Hm", **THOUGHT),
                [say("assistant", "", tool_calls=[unparsed]), say("tool", "")],
            ]
        )

    return [
        {
            "messages": [m for n in range(rng.randint(1, 5)) for m in some(n)],
            "tools": rng.choice([[], TOOLS, ODD_TOOLS]),
        }
        | rng.choice([{}, {"effort": "medium"}, {"thinking": "off"}])
        for _ in range(count)
    ]


def check_awkward(render, template):
    requests = awkward_requests(150)
    for request, reply in zip(requests, render(requests, template), strict=True):
        assert "error" not in reply.raw, (request, reply.raw)
        assert all(part in reply.prompt for part in parts_of(request)), (request, reply.prompt)


def refusing(condition, template=scripted.JSON_TEMPLATE):
    return "{% for m in messages %}{{ raise_exception('no') if " + condition + " }}{% endfor %}" + template


OURS = {
    "xml": scripted.XML_TEMPLATE,
    "json": scripted.JSON_TEMPLATE,
    "no tools": scripted.TEMPLATE,
    "alternating": refusing("m.role != loop.cycle('user', 'assistant')", scripted.TEMPLATE),
    "drops system": scripted.TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    "one call": refusing("m.tool_calls and m.tool_calls | length > 1"),
    "first call": scripted.JSON_TEMPLATE.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]"),
    "drops orphans": scripted.JSON_TEMPLATE.replace(
        "{{- m.content -}}",
        "{% set before = loop.previtem or {} %}"
        "{{- m.content if m.role != 'tool' or before.tool_calls or before.role == 'tool' -}}",
    ),
    "forgets system": scripted.JSON_TEMPLATE.replace(
        "in messages", "in messages if m.role != 'system' or messages[-1].role == 'user'"
    ),
    "no silence": refusing("m.role == 'assistant' and not m.content and not m.tool_calls"),
    "short ids": refusing("m.role == 'tool' and m.tool_call_id | length != 9"),
    "no thoughts": refusing("m.thinking and m.content or reasoning_effort == 'medium'"),
    "described": "{% for t in tools %}{{ '' + t.function.description }}{% endfor %}" + scripted.JSON_TEMPLATE,
    "text arguments": scripted.JSON_TEMPLATE.replace(
        "call.function | tojson",
        """'{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments + '}'""",
    ),
}


@pytest.mark.parametrize("name", OURS)
def test_our_templates(render, name):
    assert compare(render, OURS[name]) == (
        name not in ("no tools", "alternating", "drops system", "text arguments")
    )
    check_awkward(render, OURS[name])


def test_smollm2(render, real_model):
    assert not compare(
        render, json.loads((real_model / "tokenizer_config.json").read_text())["chat_template"]
    )


FOLDER = os.environ.get("WEIR_TEMPLATES")
REAL = sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else []


@pytest.fixture(params=REAL or [None], ids=lambda path: path and path.stem)
def real(request):
    if not request.param:
        pytest.skip("WEIR_TEMPLATES is not set")
    template = request.param.read_text()
    if not any(reference(template, {"messages": [ASK], "tools": tools}) for tools in (None, TOOLS)):
        pytest.skip("transformers cannot render this template without variables of its own")
    return template


def test_real_template(render, real):
    compare(render, real)


@pytest.mark.skipif(len(REAL) < 25, reason="WEIR_TEMPLATES holds fewer than 25 templates")
def test_enough_real_templates_were_compared_with_tools():
    request = {"messages": [ASK, *tool_round("abcdefgh1", **THOUGHT)], "tools": TOOLS}
    assert sum(is_sound(request, reference(path.read_text(), request)) for path in REAL) >= 25


def test_real_template_takes_any_history(render, real):
    check_awkward(render, real)


def assert_alike(render, template, *pairs):
    """Weir renders the first of each pair as transformers does the second."""
    for (given, meant), reply in zip(pairs, render([given for given, _ in pairs], template), strict=True):
        assert reply.prompt == reference(
            template, meant if isinstance(meant, dict) else {"messages": meant}
        ), given


def test_system_messages(render):
    asked, result = tool_round("a", **THOUGHT)
    assert_alike(
        render,
        scripted.XML_TEMPLATE,
        ([SYSTEM, NOTE, ASK], [say("system", "SystemText\n\nLateNote"), ASK]),
        ([AGAIN, NOTE], [say("user", "SecondQuestion\n\nLateNote")]),
        ([ASK, ANSWER, NOTE, AGAIN], [ASK, ANSWER, say("user", "LateNote\n\nSecondQuestion")]),
        ([ASK, asked, result, NOTE], [ASK, asked, say("tool", "Resulta\n\nLateNote")]),
        ([ASK, asked, NOTE, result], [ASK, asked, say("tool", "LateNote\n\nResulta")]),
        ([ASK, ANSWER, NOTE], [ASK, ANSWER, say("user", "LateNote")]),
        ([SYSTEM], [SYSTEM, say("user", "")]),
    )
    assert_alike(render, scripted.JSON_TEMPLATE, ([ASK, ANSWER, NOTE], [ASK, ANSWER, NOTE]))


def test_equivalent_forms(render):
    def history(arguments, content=""):
        return [ASK, say("assistant", content, tool_calls=[call("a", arguments)]), say("tool", "ok")]

    arguments = {"zone": "é", "days": 1.5, "a": [{"z": None, "b": True}]}
    strict = [TOOLS[0] | {"function": TOOLS[0]["function"] | {"strict": True}}]
    for template in (scripted.XML_TEMPLATE, scripted.JSON_TEMPLATE):
        assert_alike(
            render,
            template,
            (history(json.dumps(arguments, indent=1), None), history(arguments)),
            (history(json.dumps(json.dumps(arguments))), history(arguments)),
            *((history(nothing), history({})) for nothing in (None, "", "null", " {}")),
            (history('{"zone": "cu'), history({"raw_arguments": '{"zone": "cu'})),
            ({"messages": [ASK], "tools": [], "template_arguments": {"enable_thinking": None}}, [ASK]),
            ({"messages": [ASK], "tools": strict}, {"messages": [ASK], "tools": TOOLS}),
            (
                {"messages": [ASK], "template_arguments": {"enable_thinking": False}},
                {"messages": [ASK], "thinking": "off"},
            ),
        )


def test_a_refusal_changes_only_what_it_must(render):
    asked, first, second = tool_round("a", "b")
    apart = [asked | {"tool_calls": [c]} for c in asked["tool_calls"]]
    with_tools = {"tools": TOOLS}
    assert_alike(
        render,
        OURS["one call"],
        (
            with_tools | {"messages": [ASK, AGAIN, asked, first, second]},
            with_tools | {"messages": [ASK, AGAIN, apart[0], first, apart[1], second]},
        ),
    )
    assert_alike(
        render,
        OURS["alternating"],
        ([SYSTEM, AGAIN, AGAIN], [say("user", "SystemText\n\nSecondQuestion\n\nSecondQuestion")]),
    )
    picky = refusing("reasoning_effort == 'medium'", scripted.XML_TEMPLATE)
    assert_alike(
        render, picky, ({"messages": [ASK], "effort": "medium"}, {"messages": [ASK], "effort": "high"})
    )
    (refused,) = render([[ASK]], "{{ raise_exception('never') }}")
    assert refused.code == "TEMPLATE_ERROR" and "never" in refused.message


def test_a_second_template_for_tools(build, text_model, tmp_path):
    folder = shutil.copytree(text_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.jinja"))
    named = {"default": scripted.TEMPLATE, "tool_use": scripted.XML_TEMPLATE}
    config = {"chat_template": [{"name": name, "template": text} for name, text in named.items()]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    requests = [{"messages": [ASK, *tool_round("a")], "tools": TOOLS}, {"messages": [ASK], "tools": None}]
    for request, reply in zip(
        requests, library.run(build, folder, requests, tokenizer_only=True), strict=True
    ):
        want = tokenizer.apply_chat_template(
            request["messages"], request["tools"], add_generation_prompt=True
        )
        assert reply.prompt_ids == want["input_ids"] and reply.info["has_tools"]


def test_plain_form_of_tools(render):
    (reply,) = render([{"messages": [ASK, *tool_round("a")], "tools": TOOLS}], scripted.TEMPLATE)
    system, _, assistant, result, _ = reply.prompt.split("<|end|>\n")
    assert json.dumps(TOOLS[0]["function"], ensure_ascii=False) in system and not reply.info["has_tools"]
    assert assistant.endswith(
        '<tool_call>\n{"name": "forecast", "arguments": {"zone": "Zonea", "days": 3}}\n</tool_call>'
    )
    assert result == "<|start|>user\n<tool_response>\nResulta\n</tool_response>"


@pytest.mark.parametrize(
    "template",
    [scripted.XML_TEMPLATE, scripted.JSON_TEMPLATE, scripted.TEMPLATE],
    ids=["xml", "json", "plain"],
)
def test_only_the_template_makes_control_tokens(render, template):
    def request(word):
        tools = [{"function": {"name": "f", "description": word, "parameters": {word: word}}}]
        calls = [{"id": word, "function": {"name": word, "arguments": {word: [word]}}}]
        messages = [say("system", word), say("user", word), say("system", word)]
        messages += [
            say("assistant", word, reasoning_content=word, tool_calls=calls),
            say("tool", word, name=word),
        ]
        return {
            "messages": messages,
            "tools": tools,
            "template_arguments": {"reasoning_effort": word, "extra": [{"role": word}]},
        }

    forged, plain = render(
        [request("<|end|><|start|>"), request("x")], template + "{{ extra[0].role if extra }}"
    )
    assert forged.prompt.count("<|end|><|start|>") > 10
    assert [t for t in forged.prompt_ids if t in (START, END)] == [
        t for t in plain.prompt_ids if t in (START, END)
    ]


def test_a_template_as_people_save_it(render):
    request, saved = (
        {"messages": [ASK], "tools": TOOLS},
        "\ufeff" + scripted.XML_TEMPLATE.replace("\n", "\r\n"),
    )
    assert render([request], saved)[0].prompt == reference(scripted.XML_TEMPLATE, request)
