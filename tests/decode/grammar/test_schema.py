"""Schemas against the jsonschema library: whatever the mask allows is valid, and what is valid is allowed."""

import datetime
import enum
import ipaddress
import json
import random
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from decode.grammar.driver import INVALID_ARGUMENT, UNSUPPORTED, Refused

NAMES = ["a", "b", "ab", 'é"']
SCALARS = [None, True, False, 0, 1, 3, -2, 6, 12, 2.5, -0.25, "", "a", "ab", "b1", 'é"\n', "😀😀😀"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=0):
    kind = rng.random() if depth < 2 else 1
    if kind < 0.25:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    if kind < 0.55:
        return {name: random_value(rng, depth + 1) for name in rng.sample(NAMES, rng.randint(0, 3))}
    return rng.choice(SCALARS)


def random_schema(rng, depth=0, inside=False):
    """It always states its types and additionalProperties, so that every valid value can be generated."""

    def nested():
        return random_schema(rng, depth + 1, True)

    def branches():
        return [random_schema(rng, depth + 1, inside) for _ in range(2)]

    if depth > 2 or (depth and rng.random() < 0.3):
        return rng.choice([True, True, False, {"type": rng.choice(TYPES)}, {"$ref": "#"} if inside else {}])
    keywords = {
        "minimum": lambda: rng.choice([-2, 0, 2.5]),
        "exclusiveMaximum": lambda: rng.choice([0, 3, 12.5]),
        "minLength": lambda: rng.randint(1, 2),
        "maxLength": lambda: rng.randint(0, 3),
        "pattern": lambda: rng.choice(["^a", "b", "^[a-z0-9]*\\Z"]),
        "items": nested,
        "prefixItems": lambda: [nested() for _ in range(rng.randint(1, 2))],
        "minItems": lambda: rng.randint(1, 2),
        "maxItems": lambda: rng.randint(0, 3),
        "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        "minProperties": lambda: rng.randint(1, 2),
        "maxProperties": lambda: rng.randint(0, 3),
        "propertyNames": lambda: rng.choice([{"maxLength": 1}, {"enum": NAMES[1:]}, {"pattern": "^a"}]),
        "patternProperties": lambda: {"^a": nested()},
    }
    schema = {name: make() for name, make in keywords.items() if rng.random() < 0.17}
    schema["type"] = rng.sample(TYPES[2:] if rng.random() < 0.5 else TYPES, rng.randint(2, 4))
    schema["properties"] = {name: nested() for name in rng.sample(NAMES, rng.randint(0, 3))}
    schema["additionalProperties"] = rng.choice([True, True, False, nested()])
    if rng.random() < 0.1:
        schema["enum"] = rng.sample(SCALARS, 8) + [[1], {"a": "a"}, [], {}]
    if rng.random() < 0.35:
        schema[rng.choice(["anyOf", "allOf", "oneOf"])] = branches()
    return schema


def write(rng, value):
    layout = rng.choice([{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": "\t"}])
    return json.dumps(value, ensure_ascii=False, **layout)


def assert_walks_are_valid(driver, schema, count, **options):
    walks = driver.walks(["schema", schema, options], count)
    validator = jsonschema.Draft202012Validator(schema)
    for walk in walks:
        assert validator.is_valid(json.loads(walk)), (schema, walk)
    return walks


def test_random_schemas(driver):
    rng, valid, walked, refused = random.Random(5), 0, 0, 0
    for _ in range(400):
        schema, values = random_schema(rng), [random_value(rng) for _ in range(40)]
        expected = list(map(jsonschema.Draft202012Validator(schema).is_valid, values))
        try:
            accepted = driver.accepts(
                ["schema", schema, {"any_order": True}], [write(rng, v) for v in values]
            )
        except Refused as refusal:
            words = str(refusal)
            assert (
                "overlap" in words or "minProperties" in words or ("satisfies" in words and not any(expected))
            )
            refused += 1
            continue
        assert [v for v, a, b in zip(values, accepted, expected, strict=True) if a != b] == [], schema
        valid += sum(expected)
        walked += len(assert_walks_are_valid(driver, schema, 3, any_order=rng.random() < 0.5))
    assert valid > 2000 and walked > 700 and refused < 100


def test_random_number_bounds(driver):
    rng, valid = random.Random(6), 0

    def number():
        return Decimal(rng.randint(-(10 ** rng.randint(0, 4)), 10 ** rng.randint(0, 4))).scaleb(
            rng.randint(-3, 1)
        )

    for _ in range(300):
        low, high = sorted([number(), number()])
        unit = rng.choice(
            [None, None, None, Decimal(3), Decimal("0.25"), Decimal("0.01"), Decimal(20), Decimal(1000)]
        )
        tests = {
            "minimum": (low, Decimal.__ge__),
            "exclusiveMinimum": (low, Decimal.__gt__),
            "maximum": (high, Decimal.__le__),
            "exclusiveMaximum": (high, Decimal.__lt__),
        }
        tests = {name: test for name, test in tests.items() if rng.random() < 0.5}
        tests |= {"multipleOf": (unit, lambda a, b: Fraction(a) % Fraction(b) == 0)} if unit else {}
        integers = rng.random() < 0.4
        schema = {"type": "integer" if integers else "number"} | {k: float(v) for k, (v, _) in tests.items()}

        def is_valid(text, tests=tests):
            return all(test(Decimal(text), limit) for limit, test in tests.values())

        near = [
            b + d
            for b in (low, high, number())
            for d in map(Decimal, ["0", "1", "-1", ".001", "-.001", "-.5"])
        ]
        places = 0 if integers else max(-unit.as_tuple().exponent, 0) if unit else rng.randint(0, 4)
        texts = [text for text in {f"{n:.{places}f}" for n in near} if Decimal(text) or text[0] != "-"]
        good = list(filter(is_valid, texts))
        try:
            driver.check(["schema", schema], good, {*texts, "01", "1.", "-", "+1", ".5"} - set(good))
        except Refused as refusal:
            assert "satisfies" in str(refusal) and not good, schema
            continue
        walks = driver.walks(["schema", schema], 4)
        assert all(is_valid(walk) and is_valid(repr(json.loads(walk))) for walk in walks if not unit), schema
        assert all(map(is_valid, walks)), schema
        valid += len(good)
    assert valid > 1000


@pytest.mark.parametrize(
    "bounds",
    [
        {"type": "integer", "minimum": 2**63 - 3, "exclusiveMaximum": 2**63 - 1},
        {"type": "integer", "minimum": -(2**63), "maximum": -(2**63) + 1},
        {"exclusiveMinimum": 0, "maximum": 1e-30},
        {"exclusiveMinimum": 0.1, "maximum": 0.10000000000000003},
        {"minimum": 1e30, "maximum": 1.7976931348623157e308},
        {"minimum": -1.7976931348623157e308, "exclusiveMaximum": 5e-324},
    ],
)
def test_extreme_bounds(driver, bounds):
    assert assert_walks_are_valid(driver, bounds, 10)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friends: list[Annotated["Cat | Dog", pydantic.Field(discriminator="kind")]] = pydantic.Field(max_length=2)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=2, max_length=8, pattern=r"^[A-Z]\w+$")
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    born: datetime.date | None
    seen: datetime.datetime
    id: uuid.UUID
    place: tuple[float, bool]
    scores: dict[Colour, pydantic.PositiveInt]
    likes: set[Colour]
    notes: dict[str, int] = {}


def test_what_pydantic_emits(driver):
    walks = driver.walks(["schema", Owner.model_json_schema()], 25)
    assert len(walks) > 15
    for walk in walks:
        Owner.model_validate_json(walk)


def test_what_zod_and_openapi_emit(driver):
    email = (
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
    )
    properties = {
        "mail": {"type": "string", "format": "email", "pattern": email},
        "count": {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        "maybe": {"anyOf": [{"not": {}}, {"$ref": "#/properties/count"}]},
        "pair": {
            "type": "array",
            "items": [{"const": None}, {"$ref": "#/definitions/a~1b%20c"}],
            "additionalItems": False,
        },
        "old": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "nullable": True},
    }
    schema = {"type": "object", "properties": properties, "definitions": {"a/b c": {"enum": [{"x": [1]}]}}}
    good = [
        {"mail": "a.b@c.de", "count": -5, "maybe": 1},
        {"pair": [None, {"x": [1]}], "old": None},
        {"old": 0.5},
    ]
    bad = [
        {"mail": "a..b@c.de"},
        {"count": 2**53},
        {"maybe": None},
        {"pair": [None, {"x": [1]}, 1]},
        {"old": 0},
    ]
    bad += [{"unlisted": 1}, {"old": 1, "count": 1}]
    driver.check(["schema", schema], list(map(json.dumps, good)), map(json.dumps, bad))


@pytest.mark.parametrize(
    ("name", "read", "good", "bad"),
    [
        ("date", datetime.date.fromisoformat, ["2000-02-29", "2024-02-29"], ["1900-02-29", "2023-04-31"]),
        (
            "date-time",
            datetime.datetime.fromisoformat,
            ["2025-12-31T23:59:59.5+01:00"],
            ["2025-12-31T24:00:00Z"],
        ),
        ("time", datetime.time.fromisoformat, ["07:00:00Z"], ["07:60:00Z"]),
        ("uuid", uuid.UUID, [str(uuid.UUID(int=3**80))], ["0" * 32]),
        ("ipv4", ipaddress.IPv4Address, ["0.10.199.255"], ["1.2.3.256", "01.2.3.4"]),
        (
            "ipv6",
            ipaddress.IPv6Address,
            ["::", "fe80::1:2", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4"],
            ["1::2::3", "1:2"],
        ),
        ("duration", lambda text: text.index("P"), ["P1Y2M3DT4H5M6S", "PT5M", "P2W"], ["P", "PT", "P1S"]),
        (
            "uri",
            lambda text: text.index(":"),
            ["https://u@a.b:80/c%20?d=e#f", "mailto:a@b.c"],
            ["/a", "a: b"],
        ),
        ("email", lambda text: text.index("@"), ["a.b+c@d-e.org"], ["a@b", ".a@b.org"]),
    ],
)
def test_formats(driver, name, read, good, bad):
    grammar = ["schema", {"type": "string", "format": name, "maxLength": 40}]
    driver.check(grammar, list(map(json.dumps, good)), map(json.dumps, bad))
    walks = driver.walks(grammar, 30)
    assert len(walks) == 30
    for walk in walks:
        read(json.loads(walk))


def test_any_object(driver):
    good = ["{}", '{"a": [1e-7, -0.5E+10, {"": null}],\n\t"\\u00e9\\ud83d\\ude00\\/": true\n}']
    bad = ["[]", "{} ", '{"a": 1,}', '{"a": "\n"}', '{"\\ud83d": 1}', '{"\\x41": 1}', "{  }", "{\n\n}"]
    driver.check(["json_object"], good, [*bad, "{\n" + " " * 33 + "}", '{"a": ' + "1" * 21 + "}"])
    walks = driver.walks(["json_object"], 40)
    assert len(walks) > 30 and all(isinstance(json.loads(walk), dict) for walk in walks)


def test_one_of_with_branches_that_differ_in_their_properties(driver):
    branches = [{"properties": {name: {"type": "null"}}, "required": [name]} for name in "ab"]
    assert len(assert_walks_are_valid(driver, {"type": "object", "oneOf": branches}, 5)) == 5


def test_long_lists_of_alternatives(driver):
    names = [f"name {i}" for i in range(10_000)]
    tagged = [{"properties": {"tag": {"const": name}}, "required": ["tag"]} for name in names[:100]]
    good = [*names[::97], 1, 10, 100, *("a" * n for n in range(60))]
    driver.check(
        ["schema", {"enum": names + good}], list(map(json.dumps, good)), ['"name 10000"', '"name "', "11"]
    )
    driver.check(["schema", {"oneOf": [{"const": n, "title": n} for n in names[:1000]]}], ['"name 7"'], ["7"])
    driver.check(["schema", {"type": "object", "oneOf": tagged}], ['{"tag": "name 99"}'], ["{}"])


def chain(length, link):
    steps = {f"s{i}": link({"$ref": f"#/$defs/s{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/s0", "$defs": steps | {f"s{length}": {"type": "null"}}}


REFUSED = [
    *(
        ({name: {"type": "null"}}, UNSUPPORTED, name)
        for name in ["not", "then", "contains", "unevaluatedProperties"]
    ),
    ({"type": "array", "uniqueItems": True}, UNSUPPORTED, "uniqueItems"),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, UNSUPPORTED, "oneOf"),
    ({"$ref": "other.json#/a"}, UNSUPPORTED, "outside"),
    ({"pattern": r"(a)\1"}, UNSUPPORTED, "back-reference"),
    ({"pattern": "a.{30}$", "maxLength": 99}, UNSUPPORTED, "too many states"),
    ({"pattern": "a", "minLength": 10**9}, UNSUPPORTED, "too many states"),
    ({"multipleOf": 123456789}, UNSUPPORTED, "multipleOf"),
    ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, UNSUPPORTED, "circle"),
    (chain(100, lambda next: {"anyOf": [next]}), UNSUPPORTED, "64 deep"),
    ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, UNSUPPORTED, "too large"),
    ({"properties": {str(i): {} for i in range(50_000)}}, UNSUPPORTED, "too large"),
    ({"$ref": "#/$defs/gone"}, INVALID_ARGUMENT, "gone"),
    ({"type": "text"}, INVALID_ARGUMENT, "type"),
    ({"maxLength": -1}, INVALID_ARGUMENT, "maxLength"),
    ({"required": True}, INVALID_ARGUMENT, "required"),
    ({"properties": {"a": 1}}, INVALID_ARGUMENT, "object or a boolean"),
    ({"pattern": "("}, INVALID_ARGUMENT, "unclosed"),
    ({"enum": []}, INVALID_ARGUMENT, "satisfies"),
    ({"type": "integer", "minimum": 0.1, "maximum": 0.9}, INVALID_ARGUMENT, "satisfies"),
    (
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        INVALID_ARGUMENT,
        "satisfies",
    ),
]


@pytest.mark.parametrize(("schema", "code", "words"), REFUSED)
def test_strict_refuses_by_name_and_lenient_loosens(driver, schema, code, words):
    with pytest.raises(Refused, match=words) as refusal:
        driver.ask(["schema", schema])
    assert refusal.value.code == code
    loose = ["sequence", [["schema", schema, {"lenient": True}], ["regex", "!"], ["text_without", "?"]]]
    assert driver.ask(loose)["compile_seconds"] < 10
    for walk in driver.walks(["schema", schema, {"lenient": True}], 2):
        json.loads(walk)


def test_lenient_loosens_only_the_odd_part(driver):
    properties = {
        "odd": {"type": "string", "pattern": r"\bx"},
        "n": {"type": "integer", "maximum": 3},
        "e": {"type": "object"},
    }
    grammar = ["schema", {"properties": properties, "required": ["n"]}, {"lenient": True, "any_order": True}]
    driver.check(
        grammar, ['{"n": 3, "e": {}, "odd": "y"}'], ['{"n": 4}', '{"odd": "x"}', '{"n": 1, "odd": 1}']
    )


def test_mangled_schemas_compile_or_are_refused(driver):
    rng, refused = random.Random(7), 0
    names = [
        *Owner.model_json_schema(),
        "$ref",
        "enum",
        "const",
        "items",
        "oneOf",
        "allOf",
        "nullable",
        "multipleOf",
    ]
    names += [
        "minimum",
        "exclusiveMaximum",
        "minItems",
        "maxLength",
        "format",
        "pattern",
        "prefixItems",
        "not",
    ]
    for _ in range(600):
        junk = [
            random_value(rng),
            random_schema(rng),
            [random_schema(rng)],
            1e308,
            -1e-320,
            "#",
            "#/",
            "#/items/0",
        ]
        schema = random_schema(rng) | {name: rng.choice(junk) for name in rng.sample(names, 2)}
        driver.ask(["schema", schema, {"lenient": True}])
        try:
            driver.ask(["schema", schema])
        except Refused as refusal:
            assert refusal.code in (INVALID_ARGUMENT, UNSUPPORTED)
            refused += 1
    assert 100 < refused < 590


def test_long_chains_and_large_counts_need_no_stack(driver):
    driver.check(["schema", chain(3000, lambda next: {"allOf": [next]})], ["null"], ["1"])
    lengths = {
        "type": "array",
        "maxItems": 10**9,
        "items": {"type": "string", "minLength": 3000, "maxLength": 3001},
    }
    driver.check(
        ["schema", lengths],
        [json.dumps(["é" * n]) for n in (3000, 3001)],
        [json.dumps(["é" * n]) for n in (2999, 3002)],
    )
    driver.check(["schema", {}], ["[" * 20000 + "]" * 20000], ["[" * 20000 + "]" * 19999])


def test_ambiguous_recursion_does_not_double_at_each_level(driver):
    def node(op):
        return {"properties": {"left": {"$ref": "#"}, "op": {"const": op}}, "required": ["left", "op"]}

    texts = [
        '{"left":' * 60 + "null" + ',"op":"+"},"op":"*"}' * 29 + ',"op":"+"}' + end
        for end in (',"op":"*"}', "}")
    ]
    driver.check(["schema", {"anyOf": [node("+"), node("*"), {"type": "null"}]}], texts[:1], texts[1:])
