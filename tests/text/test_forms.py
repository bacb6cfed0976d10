"""Every family's markup. Jinja2 stands in for the model: it writes a turn with the family's template, which
must parse back to what went in, however it is split, and be allowed by the grammar of strict tools."""

import os
import random
import re
from pathlib import Path

import pytest
from support import forms

from text import library

AUTO, NONE, REQUIRED = range(3)
REAL = Path(os.environ.get("WEIR_TEMPLATES", "/nowhere"))
NAMES = """
Apertus-8B-Instruct Apriel-1.6-15b-Thinker-fixed Bielik-11B-v3.0-Instruct Cohere2MoE
CohereForAI-c4ai-command-r7b-12-2024-tool_use GLM-4.6 GLM-4.7-Flash GigaChat3.1-10B-A1.8B LFM2.5-8B-A1B
MiMo-VL MiniMax-M1 MiniMax-M2 Mistral-Small-3.2-24B-Instruct-2506 NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
NVIDIA-Nemotron-Nano-v2 NousResearch-Hermes-3-Llama-3.1-8B-tool_use Qwen-Qwen2.5-7B-Instruct Qwen-Qwen3-0.6B
Qwen3-Coder Qwen3.5-4B Reka-Edge StepFun3.5-Flash deepseek-ai-DeepSeek-R1-Distill-Qwen-32B
deepseek-ai-DeepSeek-V3.1 deepseek-ai-DeepSeek-V3.2 deepseek-ai-DeepSeek-V4
deepseek-ai-DeepSeek-V4-Flash-0731 google-gemma-4-31B-it google-gemma-4-31B-it-interleaved
ibm-granite-granite-4.0 ibm-granite-granite-4.1 meetkai-functionary-medium-v3.1
meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct meta-llama-Llama-3.3-70B-Instruct
mistralai-Ministral-3-14B-Reasoning-2512 mistralai-Mistral-Nemo-Instruct-2407 moonshotai-Kimi-K2
muse-glimmer openai-gpt-oss-120b poolside-Laguna-S-2.1 poolside-Laguna-XS-2.1 tencent-Hy3 unsloth-Apriel-1.5
unsloth-mistral-Devstral-Small-2507 upstage-Solar-Open-100B
"""
REAL_NAMES = NAMES.split()
PROPERTIES = {
    "s": {"type": "string"},
    "i": {"type": "integer", "maximum": 5},
    "b": {"type": "boolean"},
    "unit": {"type": "string", "enum": ["007", "true", "a b"]},
    "list": {"type": "array", "items": {}},
    "o": {"type": "object", "additionalProperties": True},
}
PARAMETERS = {
    "type": "object",
    "properties": {key: schema | {"description": "d"} for key, schema in PROPERTIES.items()},
    "required": [],
}
TOOLS = [{"name": name, "description": "d", "parameters": PARAMETERS} for name in ("f", "f.g-2")]
WRAPPED = [{"type": "function", "function": tool} for tool in TOOLS]
THOUGHT, TEXT = "First <b>, {think}.\n\nTwice.", "Let me < look\n\né."


def random_arguments(rng, pieces):
    def text():
        return "".join(rng.choices(pieces, k=rng.randrange(5)))

    def value(depth):
        kinds = [text, lambda: rng.randint(-9, 2**40), lambda: rng.choice([None, True, False, 0.5, 1e-7])]
        if depth < 3:
            kinds += [lambda: [value(depth + 1) for _ in range(2)], lambda: {"k-é": value(depth + 1)}]
        return rng.choice(kinds)()

    values = {
        "s": text(),
        "i": rng.randint(-5, 5),
        "b": rng.random() < 0.5,
        "unit": rng.choice(["007", "true"]),
    }
    values |= {"list": [value(1) for _ in range(rng.randrange(3))], "o": {"a": value(1), "b": {}}}
    return dict(rng.sample(list(values.items()), rng.randrange(7)))


class Family(forms.Writer):
    def __init__(self, build, text_model, folder, source):
        super().__init__(source, WRAPPED)
        self.build, self.folder = build, folder
        for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
            (folder / name).symlink_to(text_model / name)
        (folder / "chat_template.jinja").write_text(source)

    def parse(self, texts, **common):
        forms.tokenizer_for(self.source + "".join(texts)).save(str(self.folder / "tokenizer.json"))
        inside = bool(re.search(r"(<think[:\w]*>|<\|START_THINKING\|>|steps:)\s*$", self.prompt))
        requests = [{"text": text, "tools": TOOLS, "in_reasoning": inside} | common for text in texts]
        return library.parse(self.build, requests, self.folder, self.folder / "chat_template.jinja")


@pytest.fixture
def family(build, text_model, tmp_path):
    def make(name):
        if name not in forms.TEMPLATES and not (REAL / f"{name}.jinja").exists():
            pytest.skip("WEIR_TEMPLATES does not hold this template")
        source = forms.TEMPLATES.get(name) or (REAL / f"{name}.jinja").read_text()
        return Family(build, text_model, tmp_path, source)

    return make


@pytest.mark.parametrize("name", [*forms.TEMPLATES, *(REAL_NAMES if REAL.exists() else REAL_NAMES[:1])])
def test_a_rendered_turn_parses_back_and_is_allowed(family, name):
    family, rng, cases = family(name), random.Random(3), {}
    pieces = ["a", "é😀", " ", "\nb", "\t", '"', "<", "{}", "),", "true", "007", ":", "x" * 70]
    if not name.startswith("LFM"):  # Its template does not escape these.
        pieces += ["'", "\\"]
    for _ in range(int(os.environ.get("WEIR_ROUNDS", 40))):
        calls = [(rng.choice(TOOLS)["name"], random_arguments(rng, pieces)) for _ in range(rng.randrange(3))]
        if name.startswith(("openai", "Giga")):  # These show only the first.
            calls = calls[:1]
        reasoning, text = rng.choice(["", THOUGHT, THOUGHT]), rng.choice(["", TEXT]) if calls else TEXT
        if name.endswith("Nano-v2") and text:  # It leaves the reasoning open before a text.
            continue
        if name.startswith("Apriel"):  # It closes only reasoning that is there.
            reasoning = THOUGHT
        if (turn := family.turn(reasoning, text, calls)) is not None:
            shown = (reasoning if reasoning in turn else "", text if text in turn else "")
            if name.startswith("openai") and calls:  # It shows the text beside a call as reasoning.
                shown = (reasoning or text, "")
            cases[turn] = (*shown, calls)
    assert sum(bool(calls) for *_, calls in cases.values()) > 5
    for (turn, want), got in zip(cases.items(), family.parse(list(cases), choice=AUTO), strict=True):
        assert (got.reasoning, got.text.strip(), got.calls) == want, repr(turn)
        assert sorted(repr(sorted(a.items())) for _, a in got.calls) == sorted(
            repr(sorted(a.items())) for _, a in want[2]
        )
        assert got.allowed, repr(turn)
    for choice in (NONE, REQUIRED):
        for (turn, (_, text, calls)), got in zip(
            cases.items(), family.parse(list(cases), choice=choice), strict=True
        ):
            assert got.allowed == (not calls if choice == NONE else bool(calls) and not text), (choice, turn)

    wrong = [{"i": 6}, {"unit": "008"}, {"other": 1}, {"list": 1}]
    turns = [family.turn(THOUGHT, "", [("f", arguments)]) for arguments in wrong]
    assert not any(reply.allowed for reply in family.parse(turns, choice=AUTO))


def check(family, *cases, **common):
    """Takes (text, reasoning, answer, calls) for each case."""
    for case, got in zip(cases, family.parse([case[0] for case in cases], **common), strict=True):
        assert repr((got.reasoning, got.text, got.calls)) == repr(case[1:]), case[0]


def test_harmony_as_models_write_it(family):
    def messages(*parts):
        return "<|end|><|start|>assistant".join(f"<|channel|>{head}<|message|>{body}" for head, body in parts)

    think, called, harmony = ("analysis", "a"), [("f", {"i": 1})], family("harmony")
    heads = [
        "commentary to=functions.f <|constrain|>json",
        "commentary to=functions.f json",
        "analysis to=functions.f",
    ]
    cases = [(messages(think, (head, '{"i":1}')), "a", "", called) for head in heads]
    check(harmony, *cases)
    assert all(reply.allowed for reply in harmony.parse([case[0] for case in cases], choice=REQUIRED))
    check(
        harmony,
        (messages(think, ("commentary", "b"), ("analysis", "c"), ("final", "d")), "a\n\nc", "b\n\nd", []),
        (messages(("final <|constrain|>JSON", "{}")) + "<|end|>", "", "{}", []),
        (messages(("final", "Use to=functions.f json")), "", "Use to=functions.f json", []),
        (messages(think, ("analysis to=python code", "1 + 1")), "a", "1 + 1", []),
        (messages(("commentary to=functions.other <|constrain|>json", "{}")), "", "{}", []),
        ("No header.", "", "No header.", []),
    )
    check(
        harmony, (messages(("commentary to=functions.other", "{}")), "", "", [("other", {})]), tolerant=True
    )
    whole = messages(think, ("final", "b"))
    cuts = [whole[:end] for end in range(whole.index("<|start|>"), len(whole) - 1)]
    check(harmony, *((text, "a", "", []) for text in cuts), cut=True)


def test_an_answers_closing_tag_is_text_unless_it_ends_the_answer(family):
    check(
        family("response"),
        ("<response>\n<response>a</response> b\n</response>\n", "", "<response>a</response> b", []),
        ("<think>a</think>\nbare", "a", "bare", []),
    )


def test_python_calls(family):
    def call(arguments):
        return f"<|tool_call_start|>[f({arguments})]<|tool_call_end|>"

    check(
        family("python"),
        (call('s="it\'s \\"x\\"", b=True,'), "", "", [("f", {"s": 'it\'s "x"', "b": True})]),
        (call("s='it's 'x', y', i = 1"), "", "", [("f", {"s": "it's 'x', y", "i": 1})]),
        (
            call(r"s='\x01\\\'\d\n', list=['a', None]"),
            "",
            "",
            [("f", {"s": "\1\\'\\d\n", "list": ["a", None]})],
        ),
        (call("i=one"), "", "", [("f", '{"i": one)')]),
    )


def test_quoted_calls(family):
    def call(arguments):
        return f"<|tool_call>call:f{{{arguments}}}<tool_call|>".replace("~", '<|"|>')

    check(
        family("quoted"),
        (
            call('s:~\\n"}<tool_call|>~, o:{~a:b~:1,"c":"d\\n"}'),
            "",
            "",
            [("f", {"s": '\\n"}<tool_call|>', "o": {"a:b": 1, "c": "d\n"}})],
        ),
    )


def test_a_flag_settles_a_type_that_the_schema_leaves_open(family):
    flagged = family("flagged")
    calls = [("f", {"x": "1", "y": 1, "z": "[]", "i": 2})]
    check(flagged, (flagged.turn("a", "", calls), "a", "", calls))


def test_a_template_that_only_mentions_its_form(build, text_model):
    template = (
        "List of tools: {{ tools | tojson }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    call = {"function": {"name": "f", "arguments": {"s": "a", "b": True}}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "ok"},
    ]
    request = {"messages": messages, "tools": [{"function": TOOLS[0]}]}
    (reply,) = library.run(build, text_model, [request], template=template, tokenizer_only=True)
    assert reply.info["has_tools"]
    assert reply.prompt.endswith('[assistant]<|tool_call_start|>[f(s="a", b=True)]<|tool_call_end|>[tool]ok')


def test_every_split_of_damaged_turns_gives_the_same_events(build):
    """The tool compares the splits."""
    rng, turns = random.Random(4), []
    for source in forms.TEMPLATES.values():
        writer = forms.Writer(source, WRAPPED)
        calls = [("f", {"s": "x'", "o": {"k": [1]}}), ("f.g-2", {})]
        turns.append(writer.prompt.split("assistant:")[1] + writer.turn("a", "b", calls))
    trials = [
        {"text": text, "tools": TOOLS, "row": row, "reasoning_row": tags}
        for text in turns
        for row in range(32)
        for tags in (0, 1, 3, 4, 6, 7)
    ]
    sound = [
        t
        for t, r in zip(trials, library.parse(build, trials), strict=True)
        if len(r.calls) == 2 and r.text == "b"
    ]
    assert {trial["text"] for trial in sound} == set(turns)
    requests, parts = [], [*turns, "é", " ", "\n", "'", "\\", "`", "END"]
    for trial in rng.choices(sound, k=int(os.environ.get("WEIR_ROUNDS", 1500))):
        text = trial["text"]
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            text = (
                text[:at]
                + rng.choice(parts)[rng.choice([0, 0, 30]) :]
                + text[at + rng.choice([0, 3, 9999]) :]
            )
        switches = {key: rng.random() < 0.3 for key in ("in_reasoning", "tolerant", "single", "cut", "exact")}
        requests.append(trial | switches | {"text": text, "stops": rng.choice([[], ["END", " a"]])})
    assert sum(len(reply.calls) for reply in library.parse(build, requests)) > len(requests) // 2
