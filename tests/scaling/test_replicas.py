"""deploy/haproxy.cfg, with only its ports changed, in front of three servers."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from server import harness
from server.conftest import endless_model, serve  # noqa: F401
from server.test_prefix_cache import TURNS, ask, hybrid, opening, text, tool_turn  # noqa: F401

HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(not HAPROXY, reason="HAProxy is not installed")


class Proxy(harness.Server):
    def __init__(self, replicas):
        self.folder = tempfile.TemporaryDirectory()
        self.replicas, self.admin = replicas, f"{self.folder.name}/admin"
        config = (Path(__file__).parents[2] / "deploy/haproxy.cfg").read_text()
        for i, replica in enumerate(replicas):
            config = config.replace(f":{8081 + i}\n", f":{replica.port}\n")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port, path = listener.getsockname()[1], Path(self.folder.name, "cfg")
            path.write_text(config.replace("127.0.0.1:8080", f"fd@{listener.fileno()}"))
            env = os.environ | {"WEIR_ADMIN_SOCKET": self.admin}
            self.process = subprocess.Popen(
                [HAPROXY, "-db", "-f", path], pass_fds=[listener.fileno()], env=env
            )
        assert self.call("/health").status == 200

    def __exit__(self, *failure):
        self.process.kill()
        self.folder.cleanup()

    def command(self, line):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(self.admin)
            admin.sendall(f"{line}\n".encode())
            assert not admin.recv(1000).strip()

    def stream(self, words):
        body = {"messages": [{"role": "user", "content": words}], "stream": True, "max_tokens": 400_000}
        response = self.send("/v1/chat/completions", body).getresponse()
        assert response.status == 200 and response.readline().startswith((b"data:", b":"))
        return response

    def running(self):
        return [replica.metrics()["requests_running"] for replica in self.replicas]


@contextlib.contextmanager
def cluster(serve, *args):  # noqa: F811
    replicas = [serve(*args) for _ in range(3)]
    try:
        for replica in replicas:
            harness.eventually(lambda replica=replica: replica.call("/health").status == 200)
        with Proxy(replicas) as proxy:
            yield proxy
    finally:
        for replica in replicas:
            replica.process.kill()


def reuse(server):
    """The share of prompt tokens that came from the cache, for four agents that take turns."""
    talks, total, computed = [opening(f"Task {i}") for i in range(4)], 0, 0
    for turn in range(1, TURNS + 1):
        for i, messages in enumerate(talks):
            messages += tool_turn(10 * turn + i)
            prompt, fresh, _ = ask(server, messages, max_tokens=2)
            total, computed = total + prompt, computed + fresh
        ask(server, [{"role": "user", "content": f"A title for {text(turn, 300)}"}], tools=None)
    return 1 - computed / total


@pytest.mark.usefixtures("unsanitized")
def test_conversations_stay_with_their_prefix(serve, hybrid):  # noqa: F811
    with serve(hybrid) as server:
        alone = reuse(server)
    with cluster(serve, hybrid) as proxy:
        spread = reuse(proxy)
        assert all(replica.metrics()["cached_tokens_total"] > 5000 for replica in proxy.replicas)
    print(f"reuse: {alone:.3f} alone, {spread:.3f} behind the proxy")
    assert spread >= 0.9 * alone > 0.7


def test_cancelling_draining_and_a_death(serve, endless_model):  # noqa: F811
    def answers(words):
        return proxy.json(
            "/v1/chat/completions", {"messages": [{"role": "user", "content": words}], "max_tokens": 1}
        )

    with cluster(serve, endless_model) as proxy:
        streams = {}
        for i in range(3):
            before = proxy.running()
            stream = proxy.stream(f"Talk {i}")
            streams[[now - then for now, then in zip(proxy.running(), before, strict=True)].index(1)] = stream
        assert proxy.running() == [1, 1, 1]

        proxy.command("set server replicas/c state drain")
        for i in range(4):
            answers(f"New {i}")
        assert 'completions",status="200"} ' not in proxy.replicas[2].call("/metrics").text.replace(
            '"200"} 1\n', ""
        )

        proxy.replicas[0].process.send_signal(signal.SIGKILL)
        with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
            assert b"[DONE]" not in streams[0].read()
        assert all(answers(f"Talk {i}")["choices"] for i in range(3))
        for i in (1, 2):
            proxy.replicas[i].await_load(1)
            assert streams[i].readline()
            streams[i].close()
            proxy.replicas[i].await_load(0)

        # One that is not streamed is cancelled too.
        waiting = proxy.send("/v1/completions", {"prompt": "On", "max_tokens": 400_000})
        proxy.replicas[1].await_load(1)
        assert 'weir_kv_usage_ratio{model="endless"} 0.0' in proxy.replicas[1].call("/metrics").text
        waiting.close()
        proxy.replicas[1].await_load(0)
