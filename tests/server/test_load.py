"""Queues, silences, clients that leave, and shutdown."""

import itertools
import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from media.test_documents import file_part, pdf, written
from protocol.wire import CHAT, COMPLETIONS, MESSAGES, OLLAMA, RESPONSES
from server.harness import TOOLS, eventually

from protocol import wire

CHUNK = 64
ENDLESS = ["--temperature", 0, "--max-context", 1 << 19, "--prefill-chunk", CHUNK]
LONG = "long " * 30000


@pytest.fixture(scope="module")
def single(serve, endless_model):
    with serve(endless_model, *ENDLESS, "--max-concurrency", 1, "--max-pending-requests", 5) as server:
        yield server


@pytest.fixture(scope="module")
def several(serve, endless_model):
    with serve(endless_model, *ENDLESS, "--spec", "none") as server:  # so that a step is one token
        yield server


def start(server, path=CHAT, text="Hi", **more):
    return closing(server.send(path, wire.body_for(path, text, **more)))


def read_until(response, mark, count=1):
    text = ""
    while text.count(mark) < count:
        assert (line := response.readline().decode())
        text += line
    return text


def test_a_queue_has_heartbeats_and_a_limit(single):
    beats = {CHAT: ": working", COMPLETIONS: ": working", MESSAGES: "event: ping", OLLAMA: '"done":false'}
    beats[RESPONSES] = "event: response.in_progress"
    with ExitStack() as stack:
        running = stack.enter_context(start(single))
        single.await_load(1)
        # A mistake gets its status even though the request could not have run yet.
        mistaken = wire.body_for(CHAT, stream=True, response_format={"type": "regex", "regex": "("})
        assert single.refusal(CHAT, mistaken).startswith("response_format")

        waiting = {
            path: stack.enter_context(start(single, path, max_tokens=3, stream=True)) for path in beats
        }
        responses = {path: connection.getresponse() for path, connection in waiting.items()}
        single.await_load(1, 5)
        for path in (CHAT, MESSAGES, OLLAMA):
            busy = single.call(path, wire.body_for(path, stream=True))
            assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
            assert "busy" in wire.refusal(path, json.loads(busy.text))
        assert single.json(f"{MESSAGES}/count_tokens", wire.body_for(MESSAGES))["input_tokens"] > 0
        early = {path: read_until(responses[path], beats[path], 2 + (path == RESPONSES)) for path in beats}
        single.await_load(1, 5)
        running.close()
        for path, response in responses.items():
            assert wire.read(path, early[path] + response.read().decode(), True).generated == 3


def test_requests_run_in_order_of_arrival(single):
    with ExitStack() as stack:
        running = stack.enter_context(start(single))
        single.await_load(1)
        waiting = []
        for count in range(1, 5):
            waiting.append(stack.enter_context(start(single, OLLAMA, max_tokens=count)))
            single.await_load(1, count)
        running.close()
        times = [json.load(connection.getresponse())["created_at"] for connection in waiting]
    assert times == sorted(times)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(single, stream):
    for text, counter in [("Hi", "generated_tokens_total"), (f"{stream}{LONG}", "prefilled_tokens_total")]:
        before = single.metrics()
        with start(single, text=text, stream=stream):
            eventually(lambda: single.metrics()[counter] > before[counter] + 2 * CHUNK)  # noqa: B023
            with start(single, stream=stream):
                single.await_load(1, 1)
            single.await_load(1)
            assert single.json("/health") == {"status": "ok"}
        single.await_load(0)
        after = single.metrics()
        assert after[counter] - before[counter] < 100000 and after["kv_used_tokens"] == 0
        assert single.ask(CHAT, max_tokens=2).generated == 2


def keeps_pace(server, prompt):
    """Whether a stream gets a token for each chunk of another request's prompt."""
    with start(server, OLLAMA, stream=True) as connection:
        read_until(connection.getresponse(), "\n")
        with start(server, text=prompt):
            first = server.metrics()["prefilled_tokens_total"]

            def after(tokens):
                return eventually(
                    lambda: (m := server.metrics())["prefilled_tokens_total"] > first + tokens and m
                )

            samples = [after(chunks * CHUNK) for chunks in (1, 10, 20, 30)]
    server.await_load(0)
    return all(
        late["generated_tokens_total"] - early["generated_tokens_total"]
        >= (late["prefilled_tokens_total"] - early["prefilled_tokens_total"]) // CHUNK
        for early, late in itertools.pairwise(samples)
    )


def test_a_long_prefill_delays_a_stream_by_one_chunk_at_most(several):
    """A reply also waits once it is 32 tokens ahead of its thread, which a busy machine may leave idle for
    that many of these tiny steps. That spoils a trial now and then, but a wrong schedule spoils them all."""
    assert any(keeps_pace(several, f"{trial} {LONG}") for trial in range(4))
    several.await_load(0)


def test_a_client_that_never_reads_keeps_no_session(single):
    """Its reply is larger than a socket's buffers."""
    with start(single, stream=True, max_tokens=8000, top_logprobs=20) as stuck:
        response = stuck.getresponse()
        assert single.ask(CHAT, max_tokens=2).generated == 2
        text = response.read()
    assert len(text) > 10**7 and text.endswith(b"data: [DONE]\n\n")


def test_shutdown_lets_a_reply_finish(serve, endless_model):
    with (
        serve(endless_model, *ENDLESS) as server,
        start(server, MESSAGES, stream=True, max_tokens=2000) as connection,
    ):
        response = connection.getresponse()
        text = read_until(response, "text_delta")
        server.process.send_signal(signal.SIGTERM)
        assert wire.read(MESSAGES, text + response.read().decode(), True).generated == 2000
        assert server.process.wait(30) == 0


def test_shutdown_turns_others_away_and_can_be_hurried(serve, endless_model):
    with serve(endless_model, *ENDLESS, "--max-concurrency", 1) as server, ExitStack() as stack:
        endless = stack.enter_context(start(server, MESSAGES, stream=True)).getresponse()
        queued = stack.enter_context(start(server))
        server.await_load(1, 1)
        server.process.send_signal(signal.SIGTERM)
        assert queued.getresponse().status == 503 and server.call("/health").status == 503
        assert "shutting down" in server.refusal(CHAT, wire.body_for(CHAT), 503)
        server.await_load(1)
        server.process.send_signal(signal.SIGINT)
        assert "shutting down" in wire.refusal(MESSAGES, wire.events(endless.read().decode())[-1])
        assert server.process.wait(30) == 0


def one_request(server, seed):
    """Returns what became of it."""
    rng = random.Random(seed)
    path, stream = rng.choice(wire.GENERATING), rng.random() < 0.6
    text = f"{rng.randrange(8)} " * rng.choice([1, 100, 700]) + str(rng.randrange(50))
    more = rng.choice([{}, {}, {"think": False}, {"tools": TOOLS}, {"max_tokens": 5}])
    if path not in wire.CONVERSING:
        more = {"max_tokens": 50}
    if path == CHAT and rng.random() < 0.2 and shutil.which("pdftotext"):  # A child process reads it.
        text = [file_part(pdf(written(seed))), {"type": "text", "text": text}]
    mistake = rng.choice([{"model": 5}, {"stream": "yes"}]) if rng.random() < 0.05 else {}
    with closing(server.send(path, wire.body_for(path, text, stream=stream, **more) | mistake)) as connection:
        if rng.random() < 0.25:
            time.sleep(rng.random() / 50)
            if stream and rng.random() < 0.5:
                with connection.getresponse() as response:
                    response.readline()
            return "left"
        response = connection.getresponse()
        answer = response.read().decode()
    if mistake or response.status != 200:
        message = wire.refusal(path, json.loads(answer))
        assert response.status == 400 if mistake else response.status == 503 and "busy" in message
        return "refused" if mistake else "busy"
    assert wire.read(path, answer, stream).generated > 0
    return "answered"


def with_retries(server, seed):
    """What became of each try."""
    outcomes = [one_request(server, seed)]
    while outcomes[-1] == "busy":
        time.sleep(0.1)
        outcomes.append(one_request(server, seed))
    return outcomes


def children_of(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # It has ended.
            found += [status.parent.name] * (f"PPid:\t{pid}\n" in status.read_text())
    return found


def test_soak(serve, build, agent_model):
    """WEIR_SOAK sets the least number of requests, and WEIR_SOAK_MINUTES the least time."""
    count, minutes = int(os.environ.get("WEIR_SOAK", 320)) // 4, float(os.environ.get("WEIR_SOAK_MINUTES", 0))
    flags = [
        "--think",
        "--temperature",
        0,
        "--max-pending-requests",
        24,
        "--kv-capacity",
        8192,
        "--host-context-mib",
        1,
    ]
    with serve(agent_model, *flags) as server, ThreadPoolExecutor(32) as clients:

        def held():
            return (
                server.status("Threads"),
                len(os.listdir(f"/proc/{server.process.pid}/fd")),
                children_of(server.process.pid),
            )

        at_rest, memory, outcomes = held(), [], []
        seeds, began = itertools.count(), time.monotonic()
        for quarter in range(1, 5):
            while True:
                batch = itertools.islice(seeds, count)
                outcomes += sum(clients.map(lambda seed: with_retries(server, seed), batch), [])
                if time.monotonic() > began + 15 * minutes * quarter:
                    break
            server.await_load(0)
            eventually(lambda: held() == at_rest)
            memory.append(server.status("VmRSS"))
        print({outcome: outcomes.count(outcome) for outcome in set(outcomes)}, "resident KiB:", memory)
        assert outcomes.count("answered") > 2 * count and outcomes.count("left") > count / 2
        assert server.metrics()["kv_used_tokens"] == 0 and 'status="500"' not in server.call("/metrics").text
        # A sanitizer keeps freed memory, and finds leaks by itself.
        assert (
            memory[-1] - memory[1] < 4096
            or "WEIR_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text()
        )
