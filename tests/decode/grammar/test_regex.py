"""Regular expressions against Python's re, and the builder's other pieces."""

import itertools
import json
import random
import re
import unicodedata

import pytest
from decode.grammar.driver import ADDED, CONTROL, INVALID_ARGUMENT, UNSUPPORTED, Refused

ATOMS = [
    "a",
    "b",
    "1",
    "é",
    "😀",
    r"\.",
    '"',
    r"\n",
    ".",
    r"\d",
    r"\w",
    r"\W",
    "[ab]",
    "[^a]",
    r"[b-é\d]",
    r"\x61",
]
ALPHABET = 'aaabb1é😀."\n'


def random_pattern(rng, depth=0):
    def piece():
        if rng.random() < 0.08:
            return rng.choice("^$")
        is_group = depth < 2 and rng.random() < 0.3
        atom = (
            f"({rng.choice(['', '?:'])}{random_pattern(rng, depth + 1)})" if is_group else rng.choice(ATOMS)
        )
        return atom + rng.choice(["", "", "", "?", "*", "+", "{2}", "{0,3}", "{1,2}?", "{2,}"])

    def alternative():
        looks = f"^(?{rng.choice('=!')}{random_pattern(rng, 2)})" if depth == 0 and rng.random() < 0.2 else ""
        return looks + "".join(piece() for _ in range(rng.randint(0, 3)))

    return "|".join(alternative() for _ in range(rng.choice([1, 1, 2])))


def oracle(pattern):
    """The pattern with ECMAScript's meaning of $, the dot and the classes."""
    pattern = re.sub(r"(?<!\\)\.", "[^\n\r\u2028\u2029]", pattern.replace("$", r"\Z"))
    return re.compile(pattern, re.ASCII)


def compare(driver, grammar, texts, write, read, is_valid):
    """Returns how many of the texts and walks were valid."""
    expected = [is_valid(text) for text in texts]
    try:
        accepted = driver.accepts(grammar, map(write, texts))
    except Refused as refusal:
        assert refusal.code == INVALID_ARGUMENT and "satisfies" in str(refusal) and not any(expected), grammar
        return 0
    assert [text for text, a, b in zip(texts, accepted, expected, strict=True) if a != b] == [], grammar
    walks = [read(walk) for walk in driver.walks(grammar, 2)]
    short = [walk for walk in walks if len(walk) < 40]  # The oracle backtracks.
    assert all(map(is_valid, short)), (grammar, short)
    return sum(expected) + len(short)


def random_texts(rng):
    return ["".join(rng.choices(ALPHABET, k=rng.randint(0, 5))) for _ in range(40)]


def test_random_patterns_match_whole_texts(driver):
    rng, valid = random.Random(1), 0
    for _ in range(300):
        pattern = random_pattern(rng)
        match = oracle(pattern).fullmatch
        valid += compare(
            driver, ["regex", pattern], random_texts(rng), str, str, lambda t, m=match: bool(m(t))
        )
    assert valid > 1000


def test_random_patterns_with_lengths_are_searched_for_in_strings(driver):
    rng, valid = random.Random(2), 0
    for _ in range(200):
        patterns = [random_pattern(rng) for _ in range(rng.choice([1, 1, 2]))]
        low, high = rng.choice([(0, 10**12), (0, 4), (2, 3), (3, 10**12), (5, 30)])
        schema = {"allOf": [{"pattern": p} for p in patterns], "minLength": low, "maxLength": high}

        def is_valid(text, patterns=patterns, low=low, high=high):
            return low <= len(text) <= high and all(oracle(p).search(text) for p in patterns)

        def write(text):
            return json.dumps(text, ensure_ascii=rng.random() < 0.5)

        valid += compare(driver, ["schema", schema], random_texts(rng), write, json.loads, is_valid)
    assert valid > 1000


def test_only_utf8_is_allowed(driver):
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    leads = [0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF, 0xF0, 0xF3, 0xF4, 0xF5]
    texts = [bytes([a, b]) + b"\x80" * n for a in leads for b in edges for n in range(3)]
    good = [text for text in texts if text.decode(errors="ignore").encode() == text]
    driver.check(["regex", r"[\s\S]*"], good, set(texts) - set(good))


def test_escapes_and_categories(driver):
    driver.check(
        ["regex", r"\u00e9\u{1F600}\ud83d\ude00\cJ[\b]\0(?P<x>a{)(?<y>[\w-.])"], ["é😀😀\n\b\0a{-"], [""]
    )
    sample = [
        chr(c)
        for c in random.Random(3).sample(range(0x2FFF), 400)
        if unicodedata.ucd_3_2_0.category(chr(c)) == unicodedata.category(chr(c)) != "Cn"
    ]
    for name in ["L", "Lu", "Nd", "P"]:
        good = [c for c in sample if unicodedata.category(c).startswith(name)]
        driver.check(["regex", rf"\p{{{name}}}"], good, set(sample) - set(good))
        driver.check(["regex", rf"\P{{{name}}}"], set(sample) - set(good), good)


@pytest.mark.parametrize(
    ("pattern", "code", "words"),
    [
        *(
            (p, INVALID_ARGUMENT, "pattern")
            for p in ["(", ")", "[a", "*", "a**", "a{3,2}", "[z-a]", "\\", r"\xg", r"\q"]
        ),
        (r"(a)\1", UNSUPPORTED, "back-reference"),
        (r"\ba", UNSUPPORTED, "word boundary"),
        ("a(?=b)", UNSUPPORTED, "look-ahead"),
        ("(?<!a)b", UNSUPPORTED, "look-behind"),
        ("(?i)a", UNSUPPORTED, "flag"),
        (r"\p{Han}", UNSUPPORTED, "Unicode property"),
        pytest.param("(" * 100_000, UNSUPPORTED, "64 deep", id="deep"),
        pytest.param("a" * 3_000_000, UNSUPPORTED, "too large", id="long"),
        ("(?!.*a.{40}$).*", UNSUPPORTED, "too many states"),
    ],
)
def test_bad_patterns_are_refused(driver, pattern, code, words):
    with pytest.raises(Refused, match=words) as refusal:
        driver.ask(["regex", pattern])
    assert refusal.value.code == code


def test_mangled_patterns_compile_or_are_refused(driver):
    rng, compiled = random.Random(4), 0
    for _ in range(1500):
        pattern = "".join(rng.choices("ab()[]{}|*+?^$\\.-,12dux:=!<>", k=rng.randint(1, 9)))
        try:
            driver.walks(["regex", pattern], rng.random() < 0.2)
            compiled += 1
        except Refused as refusal:
            assert refusal.code in (INVALID_ARGUMENT, UNSUPPORTED)
    assert compiled > 200


def test_counts_are_not_unrolled(driver):
    driver.check(["regex", "((a?){1000000}b{2,999999999}){1,1000000}"], ["aaabbabb"], ["aaab"])


def test_text_without_a_delimiter(driver):
    texts = ["".join(text) for n in range(7) for text in itertools.product("abé", repeat=n)]
    for delimiter in ["a", "aab", "abab", "éaé"]:
        good = {text for text in texts if delimiter not in text}
        driver.check(["text_without", delimiter], good, set(texts) - good)


def test_any_order(driver):
    grammar = ["any_order", [["literal", c] for c in "abcd"], [False, True, False, True], ["literal", ","]]
    orders = [order for n in range(6) for order in itertools.product("abcd", repeat=n)]
    good = {",".join(o) for o in orders if len(set(o)) == len(o) and {"b", "d"} <= set(o)}
    driver.check(grammar, good, {",".join(o) for o in orders} - good | {"b,d,", "bd"})
    many = [
        "any_order",
        [["literal", f"<{i}>"] for i in range(70)],
        [i == 66 for i in range(70)],
        ["literal", ""],
    ]
    driver.check(many, ["<66>", "<3><66><69>"], ["<3>", "<66><3>"])


def test_tags_are_tokens_or_text(driver):
    grammar = ["sequence", [["tag", CONTROL, driver.control], ["regex", ".{0,20}"], ["tag", ADDED, -1]]]
    whole, spelled, close = [driver.control], driver.tokenise(CONTROL), driver.tokenise(ADDED, longest=True)
    replays = [whole + close, spelled + close, whole + whole + close, spelled[:1] + whole + close]
    assert driver.ask(grammar, replays=replays)["results"] == [True, True, False, False]
    assert driver.ask(["tag", "", driver.control], replays=[whole, spelled])["results"] == [True, False]


def test_a_tool_call_in_xml(driver):
    close = "\n</parameter>"

    def parameter(name, schema):
        value = ["schema", schema, {"lenient": True, "bare_until": close}]
        return ["sequence", [["literal", f"<parameter={name}>\n"], value, ["literal", close + "\n"]]]

    schemas = {
        "text": {"type": "string"},
        "mode": {"enum": ['a"b', 3]},
        "code": {"type": ["string", "array"], "pattern": "^[a-z]+$", "maxLength": 3, "items": {"$ref": "#"}},
    }
    grammar = ["any_order", [parameter(*item) for item in schemas.items()], [True], ["literal", ""]]

    def call(**values):
        return "".join(f"<parameter={name}>\n{value}{close}\n" for name, value in values.items())

    good = [
        call(text=' "<b>\\\n</param'),
        call(code="abc", text="", mode='a"b'),
        call(mode=3, code='["ab"]', text="x"),
    ]
    bad = [
        call(mode=3),
        call(text=close),
        call(text="", code="abcd"),
        call(text="", code='"a"'),
        call(text="", code="[a]"),
    ]
    driver.check(grammar, good, bad)
    assert all(walk.count(close) <= 3 for walk in driver.walks(grammar, 3))
