"""Real chat templates on many conversations. WEIR_TEMPLATES names a folder with more of them, as *.jinja."""

import json
import os
from pathlib import Path

import pytest
from text.jinja.oracle import Case, assert_same, marked_characters

FORGED = "<|forged|>"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": f'Weather in "a city" {FORGED}\nwith <b> & é',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "It's a name, щ"},
                    "unit": {"type": "string", "enum": ["c", "f", "Щ"], "default": "c"},
                    "days": {"type": "integer", "description": "Days", "minimum": 0.5, "nullable": True},
                    "tags": {"type": "array", "description": "Tags", "items": {"type": "string"}},
                    "where": {
                        "type": "object",
                        "description": "Place",
                        "properties": {"ж": {"type": "number", "description": "North"}},
                        "required": ["ж"],
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "ping",
            "description": "Ping",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
AWKWARD_SCHEMA = {
    "type": "object",
    "properties": {
        "items": {"type": "array"},
        "either": {"oneOf": [{"type": "string"}, {"type": "null", "description": "Ж"}], "default": None},
        "several": {"type": ["string", "null"]},
        "rows": {"type": "array", "items": {"type": "object", "properties": {"on": {"type": "boolean"}}}},
    },
}
AWKWARD_TOOLS = [
    {"type": "function", "function": {"name": "odd", "description": "", "parameters": AWKWARD_SCHEMA}}
]
ARGUMENTS = {
    "city": f"Köln {FORGED}",
    "days": 3,
    "tags": ["a", "ж'"],
    "where": {"ж": 1e-7},
    "on": True,
    "no": None,
}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def tool_round(arguments, content, count, **more):
    ids = [f"call0000{i}" for i in range(count)]
    calls = [
        {"id": i, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}
        for i in ids
    ]
    results = [message("tool", f'{{"sky": "{FORGED}"}}', tool_call_id=i, name="get_weather") for i in ids]
    return [message("assistant", content, tool_calls=calls, **more), *results]


def conversations():
    ask = message("user", f"\u3000 Héllo 世界 😀 {FORGED}\x00\u2028 \r\n\xa0")
    answer = message("assistant", " Ответ ж.\n")
    text = [{"type": "text", "text": f"Look {FORGED} "}, {"type": "text", "text": " again"}]
    thought = {"reasoning_content": "\nHmm щ\n", "thinking": "Hmm щ", "reasoning": "Hmm щ"}
    bodies = [
        [],
        [ask],
        [ask, ask],
        [ask, answer],
        [ask, answer, message("user", ""), answer, ask],
        [ask, answer | thought, ask, answer | thought],
        [ask, message("assistant", "<think>\nЖ so\n</think>\n\nIt is ☠"), message("user", "More /no_think")],
        [ask, *tool_round(ARGUMENTS, "", 1)],
        [ask, *tool_round(ARGUMENTS, None, 2), answer, ask],
        [ask, *tool_round(ARGUMENTS, "Checking ж", 1, **thought), *tool_round({}, "", 2), answer],
        [ask, *tool_round(json.dumps(ARGUMENTS, ensure_ascii=False), "", 1), answer, ask],
        [message("user", text), message("assistant", text), message("user", text)],
        [message("user", [{"type": "image"}, *text, {"type": "video"}])],
        [message("developer", "Be brief ж"), ask],
    ]
    systems = [[], [message("system", f" Be kind {FORGED}\n")], [message("system", text)]]
    return [system + body for system in systems for body in bodies]


def cases_for(template):
    common = {"bos_token": "<s>", "eos_token": "</s>", "functions": "[]", "datetime": "noon"}
    settings = [
        {"add_generation_prompt": True},
        {"add_generation_prompt": False, "enable_thinking": True, "thinking": True},
        {
            "add_generation_prompt": True,
            "enable_thinking": False,
            "reasoning_effort": "low",
            "thinking_budget": 512,
        },
    ]
    return [
        Case(template, common | setting, {"messages": messages} | tools)
        for messages in conversations()
        for tools in ({}, {"tools": None, "documents": None}, {"tools": TOOLS}, {"tools": AWKWARD_TOOLS})
        for setting in settings
    ]


def check_template(build, template):
    """Text must match, and control tokens are marked exactly if the conversation brought them."""
    rendered = [reply for reply in assert_same(build, cases_for(template)) if "text" in reply]
    for reply in rendered:
        text, marks = reply["text"], [marked for _, marked in marked_characters(reply)]
        at = -1
        while (at := text.find("<|", at + 1)) >= 0:
            assert marks[at : at + 3] == [text.startswith(FORGED, at)] * 3, text[at : at + 20]
    return rendered


def test_smollm2(build, real_model):
    template = json.loads((real_model / "tokenizer_config.json").read_text())["chat_template"]
    assert check_template(build, template)


def test_tool_calling_template(build):
    assert check_template(build, Path(__file__).with_name("tool_calling.jinja").read_text())


FOLDER = os.environ.get("WEIR_TEMPLATES")


@pytest.mark.skipif(not FOLDER, reason="WEIR_TEMPLATES is not set")
@pytest.mark.parametrize(
    "path", sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else [None], ids=lambda p: p and p.stem
)
def test_folder(build, path):
    if not check_template(build, path.read_text()):
        pytest.skip("Weir and Jinja2 both refuse every conversation")
