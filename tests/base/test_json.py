"""The JSON reader and writer against Python's."""

import json
import math
import random
import struct
import subprocess


def through_weir(build, texts):
    lines = "".join(text.hex() + "\n" for text in texts).encode()
    done = subprocess.run([build / "tests/json_tool"], input=lines, capture_output=True, check=True)
    return done.stdout.decode().split("\n")[:-1]


def random_value(rng, depth=0):
    kind = rng.randrange(7 if depth < 4 else 5)
    if kind == 0:
        return rng.choice(
            [None, True, False, 0, -(2**63), 2**63 - 1, -0.0, 1e16, 1e15, 1e-4, 1e-5, 5e-324, 0.1]
        )
    if kind == 1:
        return rng.randrange(-(10 ** rng.randrange(1, 18)), 10**9)
    if kind == 2:
        number = struct.unpack("d", rng.randbytes(8))[0]
        return (
            number
            if math.isfinite(number) and rng.random() < 0.5
            else round(rng.uniform(-1e6, 1e6), rng.randrange(9))
        )
    if kind < 5:
        return "".join(rng.choices('ab"\\/\0\b\t\n\x1f\x7fé\u0800\uffff😀\U0010ffff', k=rng.randrange(6)))
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 5 else {str(random_value(rng, 4)): item for item in items}


def random_texts(rng, count):
    return [
        json.dumps(random_value(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])).encode()
        for _ in range(count)
    ]


def test_round_trip(build):
    texts = random_texts(random.Random(1), 3000)
    want = [json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")) for text in texts]
    assert through_weir(build, texts) == want


def python_accepts(text):
    def refuse(name):
        raise ValueError(name)

    try:
        json.loads(text.decode(), parse_constant=refuse)
    except ValueError:
        return False
    return True


def test_damaged_texts_are_refused_as_python_does(build):
    rng, texts = random.Random(2), []
    for text in random_texts(rng, 20000):
        at = rng.randrange(len(text))
        texts.append(
            text[:at]
            + bytes(rng.choices(b'{}[]",:\\u0-+.eE d8\x80\xc0\xed\xf4\x90', k=rng.randrange(3)))
            + text[at + rng.randrange(3) :]
        )
    got = [line != "error" for line in through_weir(build, texts)]
    assert 2000 < sum(got) < 18000
    assert [text for text, accepted in zip(texts, got, strict=True) if accepted != python_accepts(text)] == []


def test_edges(build):
    texts = [b"[" * 100000, b"\xef\xbb\xbf1", rb'"\ud800x"', '"\u2028\x85"'.encode(), b"1" + b"0" * 30, b""]
    assert through_weir(build, texts) == ["error", "1", '"\ufffdx"', r'"\u2028\u0085"', "1e+30", "error"]
