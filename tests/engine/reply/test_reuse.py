"""The places in a prompt that the prefix cache relies on."""

import os
import shutil

import pytest
from support import scripted

from text import library

SYSTEM = {"role": "system", "content": "Be brief, and be kind. " * 4}
TOOLS = [{"function": {"name": "ping"}}]
ALWAYS_A_HEADER = scripted.JSON_TEMPLATE.replace("if add_generation_prompt", "if true")


def user(text):
    return {"role": "user", "content": text}


def shared(a, b):
    return len(os.path.commonprefix([a, b]))


@pytest.fixture(scope="module")
def hybrid(tiny_model, tmp_path_factory):
    folder = shutil.copytree(tiny_model("qwen35")[0], tmp_path_factory.mktemp("hybrid") / "model")
    scripted.byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(
    "template", [scripted.XML_TEMPLATE, ALWAYS_A_HEADER], ids=["usual", "always a header"]
)
def test_the_next_turn_resumes_before_the_header(build, hybrid, template):
    first = {"messages": [SYSTEM, user("One " * 20)], "thinking": "on", "max_tokens": 3}
    second = first | {"messages": [*first["messages"], {"role": "assistant", "content": "Yes"}, user("Two")]}
    one, two = library.run(build, hybrid, [first, second], template=template)
    header = len("_assistant\n")
    assert 0 <= shared(one.prompt_ids, two.prompt_ids) - two.cached_tokens <= header


@pytest.mark.parametrize(
    "template", [scripted.XML_TEMPLATE, scripted.TEMPLATE], ids=["needs a question", "plain tools"]
)
def test_priming_reads_what_any_question_will_follow(build, hybrid, template):
    common = {"tools": TOOLS, "max_tokens": 1}
    requests = [common | {"messages": [SYSTEM, user(text)]} for text in ("a", "\n1", "")]
    primed, *asked = library.run(
        build, hybrid, [common | {"messages": [SYSTEM], "prime": True}, *requests], template=template
    )
    assert 0 <= shared(asked[0].prompt_ids, asked[1].prompt_ids) - primed.prompt_tokens <= len("user\n")
    assert all(reply.cached_tokens >= primed.prompt_tokens for reply in asked)


def test_priming_stops_short_of_tokens_that_could_merge(build, real_model):
    requests = [{"messages": [SYSTEM, user(text)], "max_tokens": 1} for text in ("\n\nHi", " ", "Hi")]
    primed, *asked = library.run(build, real_model, [{"messages": [SYSTEM], "prime": True}, *requests])
    assert 24 < primed.prompt_tokens <= len(os.path.commonprefix([reply.prompt_ids for reply in asked]))
