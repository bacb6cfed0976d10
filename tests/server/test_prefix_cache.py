"""An agent's session on a hybrid model never reads its history twice. WEIR_FULL_SIZE=1 makes it life-size."""

import json
import os
import random
import shutil
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
from server import harness
from support import scripted

SYSTEM, TURNS, RESULT = (
    (10_000, 30, (500, 2000)) if os.environ.get("WEIR_FULL_SIZE") else (1500, 9, (100, 400))
)
SLACK = 64


def talkative(source, parent):
    """Random weights, and a token for each byte."""
    folder = shutil.copytree(source, parent / "model")
    scripted.byte_tokenizer(tags=scripted.TAGS).save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(scripted.XML_TEMPLATE)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 65536}))
    return folder


@pytest.fixture(scope="module")
def hybrid(tiny_model, tmp_path_factory):
    return talkative(tiny_model("qwen35moe")[0], tmp_path_factory.mktemp("hybrid"))


def text(seed, size):
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " ", k=size))


def opening(question, system=SYSTEM):
    return [{"role": "system", "content": text(0, system)}, {"role": "user", "content": question}]


def tool_turn(turn):
    call = {
        "id": f"c{turn}",
        "type": "function",
        "function": {"name": "weather", "arguments": f'{{"days": {turn}}}'},
    }
    return [
        {"role": "assistant", "reasoning_content": text(turn, 30), "tool_calls": [call]},
        {
            "role": "tool",
            "tool_call_id": f"c{turn}",
            "content": text(-turn, random.Random(turn).randint(*RESULT)),
        },
    ]


def ask(server, messages, **more):
    """The prompt's tokens, how many of them were computed, and the reply."""
    tools = [{"type": "function", "function": tool} for tool in harness.TOOLS]
    body = {"messages": messages, "tools": tools, "max_tokens": 12, "temperature": 0} | more
    reply = server.json("/v1/chat/completions", body)
    prompt = reply["usage"]["prompt_tokens"]
    return prompt, prompt - reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]


def side_requests(server, turn):
    ask(server, [{"role": "user", "content": f"A title for {text(turn, 300)}"}], tools=None)
    _, computed, _ = ask(server, opening(question := f"A subagent's task {turn}"))
    assert computed <= len(question) + SLACK


def test_agent_replay(serve, hybrid, tmp_path):
    # The device holds little more than the main conversation, so the rest goes through host memory.
    context = SYSTEM + TURNS * (sum(RESULT) // 2 + 300) + 2000
    flags = ["--max-context", context, "--kv-capacity", context, "--prefix-cache-file", tmp_path / "cache"]
    messages, prompts = opening("Plan my week."), [0]
    for turns in (range(1, TURNS * 2 // 3), range(TURNS * 2 // 3, TURNS + 1)):  # with a restart between
        with serve(hybrid, *flags) as server:
            for turn in turns:
                messages += tool_turn(turn)
                prompt, computed, _ = ask(server, messages)
                assert computed <= prompt - prompts[-1] + SLACK
                prompts.append(prompt)
                side_requests(server, turn)
            assert ask(server, messages)[1] <= SLACK

            edited = messages[:8]  # up to the third result
            edited[-1] = edited[-1] | {"content": "It rains."}
            prompt, computed, _ = ask(server, edited)
            assert computed <= prompt - prompts[2] + SLACK


def test_reproducible_hits_have_the_cold_bits(serve, hybrid, tmp_path):
    talks = [opening(f"Question {i % 4}", 500) + tool_turn(1 + i % 3) * (i // 4) for i in range(8)]
    flags = [hybrid, "--reproducible", "--max-context", 4096, "--max-concurrency", 8]

    def reply(server, messages):
        return ask(server, messages, logprobs=True, top_logprobs=3)

    cold = []
    for messages in talks:
        with serve(*flags) as server:
            cold.append(reply(server, messages)[2])
    assert len({json.dumps(choice["logprobs"]) for choice in cold}) == len(talks)

    for restarted in (False, True):
        with serve(*flags, "--prefill-chunk", 100, "--prefix-cache-file", tmp_path / "cache") as server:
            with ThreadPoolExecutor(8) as pool:
                together = list(pool.map(lambda messages: reply(server, messages), talks))
            alone = [reply(server, messages) for messages in talks]
        assert [choice for *_, choice in together] == [choice for *_, choice in alone] == cold
        # Only the first to arrive reads the system prompt, and nobody after a restart.
        assert sum(prompt - computed < 500 for prompt, computed, _ in together) == (not restarted)
        assert all(computed <= SLACK for _, computed, _ in alone)


def test_the_file_keeps_compact_pages_for_the_same_options_only(serve, hybrid, tmp_path):
    def reply(*options):
        flags = ["--device", "cpu", "--reproducible", "--prefix-cache-file", tmp_path / "cache"]
        with serve(hybrid, *flags, *options) as server:
            return ask(server, opening("Hello", 500), logprobs=True)

    prompt, computed, cold = reply("--kv-dtype", "k8v4")
    _, again, warm = reply("--kv-dtype", "k8v4")
    assert computed == prompt and again <= SLACK and warm == cold
    assert reply("--kv-dtype", "k8v4", "--rope-yarn-factor", 2)[1] == prompt


def test_a_coarse_cache_keeps_its_tail(serve, tiny_model, tmp_path):
    """The model has no recurrent state of its own, and the prompt is longer than the tail."""
    model = talkative(tiny_model("llama")[0], tmp_path)

    def reply():
        with serve(
            model, "--reproducible", "--kv-dtype", "k4v2", "--prefix-cache-file", tmp_path / "cache"
        ) as server:
            return ask(server, opening("Hello", 2200), logprobs=True)

    prompt, computed, cold = reply()
    _, again, warm = reply()
    assert computed == prompt and again <= SLACK and warm == cold


def test_saved_when_idle(serve, hybrid, tmp_path):
    with serve(hybrid, "--prefix-cache-file", tmp_path / "cache") as server:
        ask(server, opening("Hello"))
        harness.eventually(lambda: b"SNAP" in (tmp_path / "cache").read_bytes())
