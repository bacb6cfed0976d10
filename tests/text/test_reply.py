"""The reply parser. The tool parses every case in several splits too, and fails if any two disagree."""

import json
import os
import random
import time
from pathlib import Path

import pytest
from support import scripted
from transformers.utils.chat_template_utils import render_jinja_template

from text import library

JSON_FORM, XML_FORM, ROWS = 0, 1, 1000
PROPERTIES = {
    "s": {"type": "string"},
    "i": {"type": "integer"},
    "n": {"type": "number"},
    "b": {"type": "boolean"},
    "a": {"type": "array"},
    "o": {"$ref": "#/$defs/a~1b"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "count": {"type": ["integer", "null"]},
    "code": {"allOf": [{"$ref": "#/properties/s"}]},
    "size": {"oneOf": [{"enum": ["auto", "1"]}, {"type": "boolean"}]},
    "any": {},
    "loop": {"$ref": "#/properties/loop"},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "$defs": {"a/b": {"type": "object"}}}
TOOLS = [{"name": "f", "parameters": PARAMETERS}, {"name": "g.h-2", "parameters": {}}]


@pytest.fixture
def parse(build):
    def run(cases, **common):
        requests = [
            {"row": XML_FORM, "tools": TOOLS} | common | (c if isinstance(c, dict) else {"text": c})
            for c in cases
        ]
        return library.parse(build, requests)

    return run


@pytest.fixture
def check(parse):
    """Takes (text, reasoning, answer, calls) for each case."""

    def run(*cases, **common):
        for case, got in zip(cases, parse([case[0] for case in cases], **common), strict=True):
            # As text, because True == 1 in Python.
            assert repr((got.reasoning, got.text, got.calls)) == repr(case[1:]), case[0]

    return run


def xml(name="f", /, **values):
    pairs = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{pairs}</function>\n</tool_call>"


def calling(**arguments):
    return "", "", [("f", arguments)]


ONE, CALLED = xml(s="x"), [("f", {"s": "x"})]


def test_reasoning_and_stop_strings(check, parse):
    for tools in ([], TOOLS):
        common = {"stops": ["END", "aab", "é!", "xENDx"], "tools": tools}
        check(
            ("\n<think>\na\n\nb\n</think>\n\nc \n", "a\n\nb", "c \n", []),
            ("  indented <think> is talk", "", "  indented <think> is talk", []),
            ("</think>\nc", "", "c", []),
            ("<thin", "", "<thin", []),
            ("aaab", "", "a", []),
            ("xENDx", "", "x", []),
            ("a\0b", "", "a\0b", []),
            ("EN\udcff\udce2\udc82", "", "EN\ufffd\ufffd", []),
            **common,
        )
        check(
            ("a END</think>b END c", "a END", "b ", []),
            ("<think>\na</think>b", "a", "b", []),
            ("never closed </thi", "never closed </thi", "", []),
            in_reasoning=True,
            **common,
        )
        assert parse(["café!"], **common)[0].stop == 2
    check(("<think>a</think>\n\n\n b", "a", "\n b", []), exact=True)


def test_values_take_their_schemas_types(check):
    values = [
        ("s", "00710", "00710"), ("s", "true", "true"), ("s", '{"a": 1}', '{"a": 1}'), ("s", "", ""),
        ("s", '"q"', '"q"'), ("code", "12", "12"), ("i", " -12 ", -12), ("n", "1e-07", 1e-7),
        ("i", "123456789012345678901234567890", 123456789012345678901234567890),
        ("b", "True", True), ("b", "False", False), ("b", "true", True), ("a", '[1, "é"]', [1, "é"]),
        ("o", '{"k": None}', {"k": None}), ("maybe", "None", None), ("maybe", "null", None),
        ("maybe", "5", "5"), ("maybe", "[1]", "[1]"), ("maybe", "", ""), ("count", "5", 5),
        ("count", "null", None), ("size", "1", "1"), ("size", "true", True), ("any", "5", 5),
        ("any", "00710", "00710"), ("any", "[]", []), ("loop", "x", "x"), ("unlisted", "{}", {}),
        # Mismatches.
        ("i", "ten", "ten"), ("i", "1.5", 1.5), ("i", "007", "007"), ("b", "1", 1), ("a", "[1, 2", "[1, 2"),
        ("o", "{'k': 1}", "{'k': 1}"), ("a", "[1] or so", "[1] or so"), ("n", "NaN", "NaN"),
        ("a", "[" * 200 + "]" * 200, "[" * 200 + "]" * 200),
    ]  # fmt: skip
    check(*((xml(**{key: text}), *calling(**{key: value})) for key, text, value in values))
    check((xml(i="", s="x", a=" "), *calling(s="x")))


def test_values_keep_their_text(check):
    texts = [
        "\n  a\n\tb\n\n",
        "<b>&amp;</b> \\n \0 \u2028",
        "</parameter>",
        "a\n</parameter>\nb",
        "\r\n",
        "</tool_call>",
    ]
    texts += [
        "</function>\n</tool_call>",
        "<parameter=i>\n1",
        "</think>",
        "a\n</parameter>\n</function>\nb",
        "<tool_call>",
    ]
    check(*((xml(s=text, i=1), *calling(s=text, i=1)) for text in texts))
    check(("<tool_call><function=f><parameter=s> x</parameter> </function></tool_call>", *calling(s=" x")))
    check((xml(s="\0").replace("\0\n", ""), *calling(s="")))


def test_shapes_of_a_reply(check):
    check(
        (xml(), *calling()),
        (f"<think>a</think>\n\nLook:\n\n{ONE}\n{xml('g.h-2')}\n", "a", "Look:", [*CALLED, ("g.h-2", {})]),
        (f"a {ONE}\nb", "", "a\nb", CALLED),
        (ONE.replace("</tool_call>", "<function=f></function></tool_call>"), "", "", [*CALLED, ("f", {})]),
        (ONE.removesuffix("call>"), "", "", CALLED),
    )
    check((f"{ONE}\n{ONE} more", "", "", CALLED), single=True)
    check((f"a{ONE}b STOP {ONE}", "", "ab ", CALLED), stops=["x", "ab", "STOP"])


def test_talk_about_calls_is_text(check):
    talk = [
        "Write <tool_call> first.",
        "<tool_call>",
        "<tool_call>\n<function=",
        xml("other"),
        f"`{ONE}`",
        "<function=f>",
    ]
    check(*((text, "", text, []) for text in talk))
    check((ONE, "", ONE, []), tools=[])


def test_calls_stranded_in_reasoning(check):
    thoughts = [
        f"a {ONE} b",
        f"a {xml('other')}",
        f"a {ONE[:-14]}",
        "a <tool_call> b",
        f"a `{ONE}",
        f"{ONE}<tool_call>",
    ]
    check(
        (f"a\n{ONE}\n", "a", "", CALLED),
        (f"{ONE}\n{ONE}", "", "", CALLED * 2),
        (f"{ONE} no, rather {ONE}", f"{ONE} no, rather", "", CALLED),
        (f"a {ONE}\n</think>b", f"a {ONE}", "b", []),
        (f"a {ONE[:42]}</think>{ONE}", f"a {ONE[:42]}", "", CALLED),
        *((text, text, "", []) for text in thoughts),
        in_reasoning=True,
    )
    check((ONE, ONE, "", []), in_reasoning=True, cut=True)
    check((ONE, ONE, "", []), in_reasoning=True, tools=[])
    check((ONE + xml(), "", "", CALLED), in_reasoning=True, single=True)


def test_json_form(check):
    def block(body):
        return f"<tool_call>\n{body}\n</tool_call>"

    check(
        (
            block('{"name": "f", "arguments": {"s": "</tool_call>}", "i": "1"}}'),
            *calling(s="</tool_call>}", i="1"),
        ),
        (block('{ "name":"f" ,\n"arguments":{}}'), *calling()),
        (block('{"arguments": {"i": 1}, "name": "f"}'), *calling(i=1)),
        (block('{"name": "f"}'), *calling()),
        (block('{"name": "f", "arguments": "{\\"i\\": 1}"}'), *calling(i=1)),
        (
            block('{"name": "f", "arguments": {"s": "a\nb\\d\\u12", "b": True,}}}'),
            *calling(s="a\nb\\d\\u12", b=True),
        ),
        (block('{"name": "f", "arguments": {"i": 1}, "id": "x"}'), *calling(i=1)),
        (block('{"name": "f", "arguments": {"i": one}}'), "", "", [("f", '{"i": one}')]),
        (block('{"other": 1}'), "", block('{"other": 1}'), []),
        row=JSON_FORM,
    )


def test_tolerant_mode(check, parse):
    broken = [
        ONE[: ONE.index("meter>\n</f")],
        ONE[: ONE.index("\n</par")],
        ONE[: ONE.index("</f")],
        ONE[: ONE.index("ion>\n</t")],
    ]
    broken += [
        ONE.replace("</parameter>\n", ""),
        ONE.removeprefix("<tool_call>\n"),
        ONE.replace("<param", "well <param"),
    ]
    check(
        *((text, *calling(s="x")) for text in broken), (xml("other"), "", "", [("other", {})]), tolerant=True
    )
    assert all(reply.calls != CALLED for reply in parse(broken))
    check(
        (f"a {ONE} b", "a", "", CALLED), (f"a {ONE[:-14]}", "a", "", CALLED), tolerant=True, in_reasoning=True
    )
    start = '<tool_call>\n{"name": "f", "arguments": {"a": [1, "x'
    ends = ["", '"', '", ', '"], "k', '"\n</tool_call>']
    check(*((start + end, *calling(a=[1, "x"])) for end in ends), tolerant=True, row=JSON_FORM)
    # Half a value that a limit cut off must never look whole.
    check(
        (broken[1], "", "", [("f", '{"s": "x')]),
        (broken[2], "", "", [("f", '{"s": "x"')]),
        tolerant=True,
        cut=True,
    )


def test_long_arguments_stream(parse):
    edits = json.dumps([{"old": "x" * 50}] * 40)
    texts = [xml(s="x" * 3000), xml(maybe="x" * 3000), xml(a=edits), xml(any=edits)]
    for reply in parse([text[:1500] for text in texts], cut=True):
        assert len(reply.calls[0][1]) > 1400 and reply.held_to_the_end < 20
    whole, spoilt = parse([xml(a=edits), xml(a=edits[:-1] + " oops]", i=1)])
    assert whole.calls == [("f", {"a": json.loads(edits)})]
    assert spoilt.calls == [("f", {"a": edits[:-1] + " oops]", "i": 1})]


def test_long_runs_take_linear_time(parse):
    def seconds(count):
        runs = [
            " " * count,
            "<" * count,
            "<tool_call>" * (count // 11),
            ONE * (count // 80) + "x",
            '<tool_call>{"a":"' + "x" * count,
        ]
        cases = [
            {"text": "a" + run, "in_reasoning": inside, "row": row}
            for run in runs
            for inside in (False, True)
            for row in (0, 1)
        ]
        start = time.process_time() + os.times().children_user
        parse([*cases, xml(s="\n" * count), xml(a=" " * count), xml(s="</parameter>" * (count // 12))])
        return time.process_time() + os.times().children_user - start

    assert seconds(16_000) < 20 * max(seconds(2_000), 0.02)


FRAGMENTS = [
    *["<think>", "</think>", "</", "EN", "\udcf0\udc9f", "\\u", "None", *'<`aDé😀\udc80{}[]",\\1f'],
    *["\n", " ", " " * 600, "<tool_call>", "</tool_call>", "<function=f>", "<function=", "</function>"],
    *["<parameter=s>", "<parameter=a>", "<parameter=maybe>", "</parameter>", "[TOOL_CALLS]", "[ARGS]"],
    *['{"name": "f", "arguments": ', '{"name": "f", "parameters": ', '"k": ', "<arg_key>", "</arg_value>"],
    *["</arg_key><arg_value>", ONE, xml(a=[1] * 100), xml(maybe="é" * 20, i=1)],
    '{"arguments": {}, "name": "f"}',
    '<tool_call>\n{"name": "f", "arguments": {"s": "x"}}\n</tool_call>',
    "<tool_call>f<arg_key>s</arg_key><arg_value>x</arg_value></tool_call>",
    '[TOOL_CALLS][{"name": "f", "arguments": {}',
]


def test_every_split_gives_the_same_events(parse):
    rng, cases = random.Random(1), []
    for _ in range(int(os.environ.get("WEIR_ROUNDS", 2000))):
        text = "".join(rng.choices(FRAGMENTS, k=rng.randrange(10)))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(FRAGMENTS) + text[at + rng.choice([0, 0, 3, 9999]) :]
        switches = {key: rng.random() < 0.3 for key in ("in_reasoning", "tolerant", "single", "cut", "exact")}
        row = rng.choice([JSON_FORM, XML_FORM, XML_FORM, rng.randrange(ROWS)])
        cases.append(switches | {"text": text, "row": row, "stops": rng.choice([[], ["END", " a", "a<"]])})
    replies = parse(cases)
    assert sum(len(reply.calls) for reply in replies) > len(cases) // 10
    for case, reply in zip(cases, replies, strict=True):
        assert not any(
            stop in text for stop in case["stops"] for kind, text in reply.events if kind == "text"
        )
        if case["tolerant"] and case["row"] == XML_FORM and not case["cut"]:
            assert all(isinstance(arguments, dict) for _, arguments in reply.calls), case


def random_text(rng):
    pieces = [
        "a",
        "é😀",
        " ",
        "\n",
        "\t",
        '"',
        "\\",
        "<",
        "&",
        "</parameter>.",
        "</tool_call>",
        "true",
        "007",
        "{}",
        "x" * 150,
    ]
    return "".join(rng.choices(pieces, k=rng.randrange(6)))


def random_json(rng, depth=0):
    kinds = [
        lambda: random_text(rng),
        lambda: rng.randint(-9, 2**60),
        lambda: rng.random() * 10.0 ** rng.randint(-9, 20),
    ]
    kinds += [lambda: rng.choice([None, True, False])]
    if depth < 3:
        kinds += [
            lambda: random_list(rng, depth + 1),
            lambda: {random_text(rng): random_json(rng, depth + 1)},
        ]
    return rng.choice(kinds)()


def random_list(rng, depth=0):
    return [random_json(rng, depth) for _ in range(rng.randrange(4))]


def random_answer(rng):
    def call():
        values = {"s": random_text(rng), "i": rng.randint(-5, 5), "n": rng.random(), "b": rng.random() < 0.5}
        values |= {
            "a": random_list(rng),
            "o": {"k": random_json(rng)},
            "maybe": rng.choice([None, random_text(rng)]),
        }
        return {
            "function": {"name": "f", "arguments": dict(rng.sample(list(values.items()), rng.randrange(8)))}
        }

    return {
        "role": "assistant",
        "content": rng.choice(["", "Let me\n\nlook."]),
        "reasoning_content": "First, think.",
        "tool_calls": [call() for _ in range(rng.randint(1, 3))],
    }


REAL = Path(os.environ.get("WEIR_TEMPLATES", "/nowhere"))


@pytest.mark.parametrize(
    "path, row",
    [
        (scripted.TEMPLATES / "xml_calls.jinja", XML_FORM),
        (scripted.TEMPLATES / "json_calls.jinja", JSON_FORM),
        (REAL / "Qwen3.5-4B.jinja", XML_FORM),
        (REAL / "Qwen3-Coder.jinja", XML_FORM),
        (REAL / "Qwen-Qwen3-0.6B.jinja", JSON_FORM),
        (REAL / "Qwen-Qwen2.5-7B-Instruct.jinja", JSON_FORM),
    ],
    ids=lambda value: getattr(value, "stem", ""),
)
def test_a_replayed_call_renders_as_it_was_generated(build, parse, text_model, path, row):
    """Jinja2 stands in for the model: it writes a turn, which Weir parses and then renders again."""
    if not path.exists():
        pytest.skip("WEIR_TEMPLATES does not hold this template")
    rng, template, ask = random.Random(2), path.read_text(), {"role": "user", "content": "Hi"}
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    answers = [random_answer(rng) for _ in range(200)]
    (prompt,), _ = render_jinja_template([[ask]], tools, chat_template=template, add_generation_prompt=True)
    wholes, _ = render_jinja_template([[ask, answer] for answer in answers], tools, chat_template=template)
    said = [whole[len(prompt) : whole.rindex("</tool_call>") + len("</tool_call>")] for whole in wholes]

    requests = []
    for answer, reply in zip(
        answers, parse(said, row=row, in_reasoning=prompt.endswith("<think>\n")), strict=True
    ):
        assert repr(reply.calls) == repr([tuple(call["function"].values()) for call in answer["tool_calls"]])
        texts = [text for kind, text in reply.events if kind == "arguments"]
        calls = [{"function": {"name": "f", "arguments": text}} for text in texts]
        replay = {
            "role": "assistant",
            "content": reply.text,
            "reasoning_content": reply.reasoning,
            "tool_calls": calls,
        }
        requests.append({"messages": [ask, replay, {"role": "tool", "content": "ok"}], "tools": tools})
    replays = library.run(build, text_model, requests, template=template, tokenizer_only=True)
    for text, replay in zip(said, replays, strict=True):
        assert replay.prompt.startswith(prompt + text)
