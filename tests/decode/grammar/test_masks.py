"""Masks on a large vocabulary, where slices, caches and collection come into play. Run as a program, with the
build folder as its argument, it prints the table of times in docs/structured-output.md."""

import json
import random
import sys
import tempfile
from pathlib import Path

import pytest
from decode.grammar.driver import UNSUPPORTED, Driver


@pytest.fixture(scope="module")
def large(build, tmp_path_factory):
    driver = Driver(build, tmp_path_factory.mktemp("large"), 30_000)
    yield driver
    driver.close()


def workloads(driver):
    """Names, grammars and a text for each."""
    rng = random.Random(0)
    words = [piece.decode() for piece in driver.pieces if piece[:1] == b" " and piece[1:].isalpha()]

    def prose(count):
        return "".join(rng.choices(words, k=count))

    def record():
        return {
            "name": prose(3),
            "age": rng.randint(0, 120),
            "born": "1990-05-17",
            "role": "user",
            "tags": [prose(1), prose(2)],
            "bio": prose(20),
        }

    text = {"type": "string"}
    properties = {
        "name": text | {"maxLength": 60},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "born": text | {"format": "date"},
        "role": {"enum": ["admin", "user"]},
        "tags": {"type": "array", "items": text, "maxItems": 5},
        "bio": text,
    }
    person = {"type": "object", "properties": properties, "required": list(properties)}
    close = "\n</parameter>\n"
    parameters = [
        ["sequence", [["literal", f"<parameter={n}>\n"], ["text_without", close], ["literal", close]]]
        for n in "abc"
    ]
    xml = "".join(f"<parameter={n}>\n{prose(30)}\n{prose(30)}{close}" for n in "cab")
    return [
        ("Any object", ["json_object"], json.dumps({"people": [record(), record()]}, indent=2)),
        ("A record of six typed fields", ["schema", person], json.dumps(record(), indent=2)),
        (
            "A list of ten such records",
            ["schema", {"items": person, "maxItems": 10}],
            json.dumps([record() for _ in range(10)], indent=2),
        ),
        ("A string with `maxLength` 2000", ["schema", text | {"maxLength": 2000}], json.dumps(prose(200))),
        (
            "Twenty strings with `maxLength` 60",
            ["schema", {"items": text | {"maxLength": 60}, "maxItems": 20}],
            json.dumps([prose(9)[:60] for _ in range(20)]),
        ),
        ("`.{1,2000}`", ["regex", ".{1,2000}"], prose(200)),
        ("`[a-zA-Z ]{1,2000}`", ["regex", "[a-zA-Z ]{1,2000}"], prose(200)),
        ("Three XML parameters", ["any_order", parameters, [], ["literal", ""]], xml),
    ]


def test_every_token_of_a_valid_text_is_in_the_mask(large):
    for name, grammar, text in workloads(large):
        assert large.ask(grammar, replays=[large.tokenise(text, longest=True)], timed=True)["results"] == [
            True
        ], name


@pytest.mark.parametrize(
    "grammar",
    [
        ["schema", {"type": "string", "maxLength": 45}],
        ["schema", {"additionalProperties": {"type": "string", "minLength": 9, "maxLength": 12}}],
        ["regex", r"(.{1,40}\n){3}"],
        ["regex", r"[^#]{50,150}#(\S{1,40} ){4}"],
        ["regex", r"[a-zA-Z_. ]{60,200}"],
        ["regex", r"([^a]{3}|a.){30}"],
        ["text_without", "e>"],
        ["schema", {"type": "string", "pattern": "^[^0-9]*[a-z]$", "minLength": 5, "maxLength": 70}],
    ],
)
def test_masks_equal_the_answers_for_single_tokens(large, grammar):
    """grammar_tool compares them as it walks."""
    assert large.walks(grammar, 8)


def test_states_are_collected_in_the_middle_of_masks(large):
    """Where the last e's were is part of the state, so the walks make far more states than are kept."""
    walks = large.walks(["regex", "[a-z ]*e[a-z ]{14}!"], 3) + large.walks(["regex", ".*e.{14}"], 10)
    assert len(walks) > 5 and all(walk[-15] == "e" or walk[-16] + walk[-1] == "e!" for walk in walks)
    text = "".join(random.Random(1).choices("ea", k=300))
    replays = [large.tokenise(text + last + "a" * 20) for last in "ea"]
    assert large.ask(["regex", ".*e.{20}"], replays=replays, timed=True)["results"] == [True, False]


def test_a_hopelessly_ambiguous_pattern_fails_cleanly(driver):
    answer = driver.ask(
        ["regex", "(((((.{1,9}){1,9}b?){9,90}){9,90}){9,90}){900}"],
        replays=[driver.tokenise("a" * 20_000)],
        timed=True,
    )
    assert answer["results"] == [False] and answer["error"] == UNSUPPORTED


def main():
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(Path(sys.argv[1]), Path(folder), 248_000)
        print(f"trie: {driver.trie_seconds * 1e3:.0f} ms")
        for name, grammar, text in workloads(driver):
            tokens = driver.tokenise(text, longest=True)
            runs = [driver.ask(grammar, replays=[tokens], timed=True) for _ in range(5)]
            assert all(run["results"] == [True] for run in runs)
            compiling, masking = (
                sorted(run[key] for run in runs)[2] * 1e3 for key in ("compile_seconds", "mask_seconds")
            )
            print(f"| {name} | {len(tokens)} | {compiling:.2f} | {masking / len(tokens):.3f} |")
        driver.close()


if __name__ == "__main__":
    main()
