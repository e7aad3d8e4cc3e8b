import json
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.mock_model import DEFAULT_TEXT, Fail, Say
from tests.support.sandbox import Sandbox

POST = """
import http.client, os, sys
connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
connection.request("POST", "/v1/messages", sys.argv[1])
print(connection.getresponse().read().decode())
"""


def ask(sandbox, *turns, tools=("Bash", "Write")):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    body = {"model": "mock", "messages": messages, "tools": [{"name": name} for name in tools]}
    argv = sandbox.command([sys.executable, "-c", POST, json.dumps(body)])
    reply = json.loads(subprocess.check_output(argv, env=sandbox.env))
    return reply["error"]["type"] if "error" in reply else reply["content"][0]["text"]


def test_the_conversation_alone_picks_the_reply(sandbox):
    first = sandbox.script(Say("one"), Say("two"))
    second = sandbox.script(Say("other"))
    assert ask(sandbox, first, "one", "<reminder/>") == "two"
    assert ask(sandbox, first) == "one"
    assert ask(sandbox, first, "one", second) == "other"
    assert ask(sandbox, first, "one", "an unscripted prompt") == DEFAULT_TEXT
    assert ask(sandbox, f"Give this a title: {first}", tools=()) == DEFAULT_TEXT
    assert [request.script for request in sandbox.requests()] == [first, first, second, None, None]


def test_a_limited_failure_lets_the_retry_through(sandbox):
    prompt = sandbox.script([Fail(429, times=1), Say("at last")])
    assert [ask(sandbox, prompt), ask(sandbox, prompt)] == ["rate_limit_error", "at last"]


def test_a_sandbox_ends_its_own_processes_and_no_others(sandbox):
    def start_orphan(owner):
        argv = owner.command(["sh", "-c", "sleep 60 >/dev/null & echo $!"])
        return psutil.Process(int(subprocess.check_output(argv, env=owner.env)))

    bystander = start_orphan(sandbox)
    with Sandbox() as inner:
        orphan = start_orphan(inner)
        assert inner.processes() == [orphan]
    with suppress(psutil.NoSuchProcess):
        assert orphan.status() == psutil.STATUS_ZOMBIE
    assert sandbox.processes() == [bystander]
    assert not inner.home.exists()
