"""Generated templates against Jinja2. WEIR_JINJA_ROUNDS runs more rounds, each with a seed of its own."""

import os
from pathlib import Path

import pytest
from text.jinja.generator import UNTRUSTED, VARIABLES, Generator
from text.jinja.oracle import Case, assert_same, with_weir

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("WEIR_JINJA_ROUNDS", 1))))


def cases_of(templates):
    return [Case(template, VARIABLES, UNTRUSTED) for template in templates]


def share_rendered(replies):
    return sum("text" in reply for reply in replies) / len(replies)


def test_expressions(build, seed):
    generator = Generator(seed)
    templates = [
        "{{ " + generator.expression(kind, depth) + " }}"
        for kind in "SSSIFBBLLA"
        for depth in (1, 2, 3) * 200
    ]
    assert share_rendered(assert_same(build, cases_of(templates))) > 0.6


def test_statements(build, seed):
    generator = Generator(seed)
    assert share_rendered(assert_same(build, cases_of(generator.template() for _ in range(800)))) > 0.6


def test_mutations_end_in_text_or_an_error(build, seed):
    generator = Generator(seed)
    sources = [generator.template() for _ in range(200)]
    sources += ["{{ " + generator.expression("A", 4) + " }}" for _ in range(400)]
    sources += [Path(__file__).with_name("tool_calling.jinja").read_text()] * 20
    replies = with_weir(build, cases_of(generator.mutate(source, sources) for source in sources * 20))
    assert 0.05 < share_rendered(replies) < 0.95
