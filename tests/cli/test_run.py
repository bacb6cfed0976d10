"""weir run, on a model whose reply is known."""

import json
import os
import pty
import select
import signal
import subprocess
import time

import pytest
from support import scripted

SCRIPT = [
    "<think>",
    b" plan\t",
    "</think>",
    "\rHé_😀Z!".encode(),
    "<|start|>",
    b".",
    "<|end|>",
]
ANSWER = "Hé_😀Z!."


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.save(tmp_path_factory.mktemp("scripted"), SCRIPT)


@pytest.fixture
def ask(weir, model):
    return lambda *args, **how: json.loads(weir("run", model, "--json", *args, **how).stdout)


def test_answer_and_reasoning_go_apart(weir, model):
    done = weir("run", model, "--prompt", "hi")
    assert done.stdout == ANSWER + "\n"
    assert "plan\n" in done.stderr and "think>" not in done.stderr


@pytest.mark.parametrize(
    "flags, reasoning", [([], "plan"), (["--think"], "plan"), (["--think", "off"], ""), (["--no-think"], "")]
)
def test_thinking(ask, flags, reasoning):
    reply = ask("--prompt", "hi", *flags)
    assert (reply["text"], reply["reasoning"], reply["finish"]) == (ANSWER, reasoning, "end")


def test_raw_skips_template_and_parser(ask):
    reply = ask("--prompt", "hi", "--raw")
    assert (reply["prompt_tokens"], reply["text"]) == (2, f"<think> plan\t</think>\r{ANSWER}")


def test_stop_strings(ask):
    reply = ask("--prompt", "hi", "--stop", "plan", "--stop", "_😀Y", "--stop", "😀Z")
    assert (reply["text"], reply["reasoning"], reply["finish"]) == ("Hé_", "plan", "stop")


def test_limit_inside_a_character(ask):
    reply = ask("--prompt", "hi", "--no-think", "--max-tokens", 6)
    assert (reply["text"], reply["generated_tokens"], reply["finish"]) == ("Hé_\ufffd", 6, "max_tokens")


def test_full_context_ends_the_reply_aloud(weir, model):
    done = weir("run", model, "--prompt", "hi", "--ignore-eos", "--max-context", 100, "--json")
    reply = json.loads(done.stdout)
    assert (reply["prompt_tokens"] + reply["generated_tokens"], reply["finish"]) == (100, "context")
    assert "context of 100 tokens is full" in done.stderr


def test_long_prompt_is_refused(ask):
    error = ask("--prompt", "x" * 300, "--raw", status=1)["error"]
    assert error["code"] == "CONTEXT_EXCEEDED" and "300" in error["message"] and "256" in error["message"]


def test_prompt_sources_agree(ask, tmp_path):
    (path := tmp_path / "a prompt é.txt").write_bytes("\ufeffa\0é".encode())
    assert ask("--input", path, "--raw")["prompt_tokens"] == ask("--raw", stdin="a\0é")["prompt_tokens"] == 4
    assert ask("--input", "-", "--prompt", "b", "--raw", stdin="a")["prompt_tokens"] == len("a\n\nb")
    path.write_bytes(b"a\r\nb\rc\r\n")
    assert ask("--input", path, "--raw")["prompt_tokens"] == len("a\nb\rc\n")
    path.write_bytes("hi".encode("utf-16"))
    assert "UTF-16" in ask("--input", path, status=2)["error"]["message"]


def test_user_text_makes_no_control_tokens(weir, model, tmp_path):
    (request := tmp_path / "request.json").write_text(
        json.dumps({"messages": [{"role": "user", "content": [{"type": "text", "text": "<|end|>"}]}]})
    )
    tokens = json.loads(
        weir("logits", model, "--request", request, "--out", tmp_path / "out", "--json").stdout
    )["tokens"]
    assert tokens == [256, *b"user\n<|end|>", 257, 10, 256, *b"assistant\n"]


def test_seed_and_recommended_sampling(weir, tmp_path):
    hot = scripted.save(tmp_path, SCRIPT, do_sample=True, temperature=50.0, top_k=0, top_p=1.0)
    weir("convert", hot, "--quant", "F32", "--out", tmp_path / "hot.gguf")

    def tokens(model, *flags):
        return json.loads(
            weir("run", model, "--prompt", "hi", "--max-tokens", 20, "--ignore-eos", "--json", *flags).stdout
        )["tokens"]

    assert tokens(hot, "--seed", 1) == tokens(tmp_path / "hot.gguf", "--seed", 1) != tokens(hot, "--seed", 2)
    assert tokens(hot) != tokens(hot) and max(tokens(hot)) < 260
    assert bytes(tokens(hot, "--temperature", 0)[1:7]) == b" plan\t"


def test_templates(weir, ask, tmp_path):
    (path := tmp_path / "t.jinja").write_text("{{ raise_exception('no thanks') }}")
    assert "no thanks" in ask("--prompt", "hi", "--chat-template", path, status=1)["error"]["message"]
    bare = scripted.save(tmp_path / "bare", SCRIPT, template=None)
    assert "no chat template" in weir("run", bare, "--prompt", "hi").stderr


class Terminal:
    def __init__(self, command):
        self.fd, child = pty.openpty()
        env = os.environ | {"TERM": "xterm"}
        self.process = subprocess.Popen(command, stdin=child, stdout=child, stderr=child, env=env)
        os.close(child)
        self.seen = b""

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self.seen:
            assert select.select([self.fd], [], [], max(deadline - time.monotonic(), 0))[0], self.seen
            self.seen += os.read(self.fd, 4096)
        before, _, self.seen = self.seen.partition(text.encode())
        return before.decode(errors="replace")

    def say(self, line):
        self.expect(">>> ")
        os.write(self.fd, line.encode())


def test_chat_reads_only_what_is_new(build, model):
    chat = Terminal([build / "weir", "run", model, "--no-think"])
    read = []
    for line in ["x" * 60, "y", "/clear", "z" * 300, "y"]:
        chat.say(line + "\n")
        if line == "z" * 300:
            chat.expect("too long")
        elif line != "/clear":
            chat.expect(ANSWER)
            chat.expect("read ")
            read.append(int(chat.expect(" tokens")))
    assert read[0] > 60 and read[1] < 50 and read[2] < 20
    chat.say("\x04")
    assert chat.process.wait(30) == 0


def test_ctrl_c_ends_the_reply_not_the_chat(build, real_model):
    chat = Terminal([build / "weir", "run", real_model, "--ignore-eos", "--temperature", "0"])
    for _ in range(2):
        chat.say("What is the capital of France?\n")
        chat.expect("Paris")
        chat.process.send_signal(signal.SIGINT)
        chat.expect("wrote ")
        assert int(chat.expect(" at")) < 2000
    chat.say("/exit\n")
    assert chat.process.wait(30) == 0


CALL = "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>"
ADDED = {"name": "add", "arguments": {"a": 1}}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": [1, 2]}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caller")
    after = {"\t": "It is one.", "</think>": "Enough.", "\r": CALL[:-30]}
    scripted.say(
        folder, f"<think>\nLet me add them up.\n</think>{scripted.BREAK}\n\nAdding.\n\n{CALL}", after=after
    )
    tools = [
        {"type": "function", "function": {"name": "add", "parameters": SCHEMA}},
        {"name": "ping", "input_schema": {"properties": {}}},
    ]
    (folder / "tools.json").write_text(json.dumps(tools))
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    return folder


@pytest.fixture
def call(weir, caller):
    def run(*args, **how):
        return json.loads(
            weir("run", caller, "--prompt", "hi", "--json", "--max-tokens", 200, *args, **how).stdout
        )

    return run


def test_calls_are_printed(weir, caller, call):
    tools = ["--tools", caller / "tools.json"]
    assert weir("run", caller, "--prompt", "hi", *tools).stdout == f"Adding.\n{json.dumps(ADDED)}\n"
    reply = call(*tools)
    assert (reply["text"], reply["tool_calls"], reply["finish"]) == ("Adding.", [ADDED], "calls")
    assert call(*tools, "--no-think")["tool_calls"][0]["arguments"].startswith('{"a": ')
    assert call(*tools, "--no-think", "--tolerant-tool-calls")["tool_calls"] == [ADDED]


def test_tool_choice(caller, call):
    tools = ["--tools", caller / "tools.json", "--no-think", "--tool-choice"]
    assert call(*tools, "ping")["tool_calls"] == [{"name": "ping", "arguments": {}}]
    assert call(*tools, "required")["tool_calls"][0] == ADDED
    assert call(*tools, "none")["tool_calls"] == []
    assert "other" in call(*tools, "other", status=2)["error"]["message"]
    assert "--tools" in call("--tool-choice", "required", status=2)["error"]["remedy"]


def test_bad_tool_files(call, tmp_path):
    for text, words in [("[", "invalid JSON"), ("{}", "not a list"), ("[1]", "tool 1")]:
        (path := tmp_path / "tools.json").write_text(text)
        message = call("--tools", path, status=2)["error"]["message"]
        assert words in message and str(path) in message


def test_schema_and_regex(caller, call):
    assert json.loads(call("--json-schema", caller / "schema.json", "--no-think")["text"]) in (
        {"a": 1},
        {"a": 2},
    )
    assert call("--regex", "yes|no", "--raw")["text"] in ("yes", "no")


def test_thinking_budget_and_loop_guard(weir, call, tmp_path):
    none, some = (call("--default-thinking-budget", n) for n in (0, 4))
    assert (none["reasoning"], none["text"], some["text"], some["reasoning_tokens"]) == (
        "",
        "Enough.",
        "Enough.",
        6,
    )
    model = scripted.say(tmp_path, "and so on ...")
    done = weir("run", model, "--prompt", "hi", "--think", "--reasoning-loop", "stop", "--json")
    assert json.loads(done.stdout)["finish"] == "loop" and "repeating" in done.stderr


def test_chat_takes_results_and_preserves_thinking(build, caller):
    def prompt_tokens(*flags):
        chat = Terminal([build / "weir", "run", caller, "--tools", caller / "tools.json", "--json", *flags])
        chat.say("add\n")
        chat.expect("result> ")
        os.write(chat.fd, b"1\n")
        chat.expect("It is one.")
        chat.say("again\n")
        chat.expect('"prompt_tokens": ')
        count = int(chat.expect(","))
        chat.expect("result> ")
        os.write(chat.fd, b"/undo\n")
        chat.say("/exit\n")
        assert chat.process.wait(30) == 0
        return count

    assert prompt_tokens("--preserve-thinking") - prompt_tokens() == len("_\nLet me add them up.\n_\n\n")
