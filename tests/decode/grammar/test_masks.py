"""Masks on a large vocabulary, where slices, caches and collection come into play. Run as a program, with the
build folder as its argument, it prints the table of times in docs/structured-output.md."""

import json
import random
import sys
import tempfile
from pathlib import Path

import jsonschema
import pytest
from decode.grammar.driver import UNSUPPORTED, Driver


@pytest.fixture(scope="module")
def large(build, tmp_path_factory):
    driver = Driver.drawn(build, tmp_path_factory.mktemp("large"), 30_000)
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
    mails = [f"{prose(1)[1:]}.{prose(1)[1:]}@{prose(1)[1:]}.org" for _ in range(5)]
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
        ("Five e-mail addresses", ["schema", {"items": text | {"format": "email"}}], json.dumps(mails)),
        ("`(\\w+ ?){1,50}`", ["regex", r"(\w+ ?){1,50}"], prose(40)[1:]),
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
        ["regex", r"([a-z_. ]{20,30}!){4}"],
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
    walks = large.walks(["regex", "[a-z ]*e[a-z ]{20}"], 2)
    assert walks and all(walk[-21] == "e" for walk in walks)
    text = "".join(random.Random(1).choices("ea", k=40))
    replays = [large.tokenise(text + last + "a" * 20) for last in "ea"]
    assert large.ask(["regex", ".*e.{20}"], replays=replays, timed=True)["results"] == [True, False]


def test_a_hopelessly_ambiguous_pattern_fails_cleanly(driver):
    answer = driver.ask(
        ["regex", "(((((.{1,9}){1,9}b?){9,90}){9,90}){9,90}){900}"],
        replays=[driver.tokenise("a" * 20_000)],
        timed=True,
    )
    assert answer["results"] == [False] and answer["error"] == UNSUPPORTED


def test_a_real_vocabulary(build, real_model, large):
    from tokenizers import Tokenizer

    tokenizer, real = Tokenizer.from_file(str(real_model / "tokenizer.json")), Driver(build, real_model)
    for name, grammar, text in workloads(large):
        assert real.ask(grammar, replays=[tokenizer.encode(text).ids], timed=True)["results"] == [True], name
    schema = {"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 40}, "minItems": 2}
    walks = [walk for walk in real.ask(["schema", schema], walks=6)["results"] if walk]
    assert walks
    for walk in walks:
        jsonschema.validate(json.loads(tokenizer.decode(walk, skip_special_tokens=False)), schema)
    real.close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver.drawn(Path(sys.argv[1]), Path(folder), 248_000)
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
