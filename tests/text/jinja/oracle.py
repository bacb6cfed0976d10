"""Renders a case with Weir and with Jinja2 as transformers sets it up, and compares the two."""

import copy
import json
import subprocess
import warnings
from dataclasses import dataclass, field
from datetime import datetime

import pytest

jinja2 = pytest.importorskip("jinja2")
chat_template_utils = pytest.importorskip("transformers.utils.chat_template_utils")

NOW = 1_709_622_489
# Strings in untrusted variables draw on these, and nothing else does, so they show where each byte came from.
TAINTED = set("жЖщЩ☠")


@dataclass
class Case:
    template: str
    variables: dict = field(default_factory=dict)
    untrusted: dict = field(default_factory=dict)


def with_weir(build, cases):
    lines = "".join(json.dumps(vars(case) | {"now": NOW}) + "\n" for case in cases)
    done = subprocess.run(
        [build / "tests/jinja_render"], input=lines.encode(), capture_output=True, timeout=600
    )
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    assert len(replies) == len(cases)
    return replies


def with_jinja2(case):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python remarks on the code that Jinja2 makes of odd templates
            template = chat_template_utils._compile_jinja_template(case.template)
        clock = datetime.fromtimestamp(NOW).strftime
        variables = copy.deepcopy(case.variables | case.untrusted)  # `list | indent` changes the list
        return {"text": template.render(**variables, strftime_now=clock)}
    except Exception as error:
        return {"error": str(error), "from_raise_exception": type(error) is jinja2.TemplateError}


def marked_characters(reply):
    """Pairs each character with whether it is untrusted. All its bytes must agree."""
    assert len(reply["marks"]) == len(reply["text"].encode())
    at = 0
    for character in reply["text"]:
        marks = reply["marks"][at : at + len(character.encode())]
        assert len(set(marks)) == 1
        at += len(marks)
        yield character, marks[0] == "1"


def agrees(got, want):
    if "error" in want:
        return "error" in got and (not want["from_raise_exception"] or got["error"] == want["error"])
    return got.get("text") == want["text"]


def assert_same(build, cases):
    """Also checks that no tainted character has lost its mark. Returns Weir's replies."""
    replies = with_weir(build, cases)
    faults = []
    for case, got in zip(cases, replies, strict=True):
        want = with_jinja2(case)
        if not agrees(got, want):
            faults.append(
                f"{case.template[:600]!r}\n   got {got.get('text', got)!r}\n  want {want.get('text', want)!r}"
            )
        elif "text" in got and any(c in TAINTED and not marked for c, marked in marked_characters(got)):
            faults.append(f"{case.template[:600]!r}\n  lost a mark in {got}")
    if faults:
        pytest.fail(
            f"{len(faults)} of {len(cases)} differ:\n" + "\n".join(sorted(faults, key=len)[:25]),
            pytrace=False,
        )
    return replies
