"""Compares verdicts with what real bash does. Bash can find only stubs, which note that they were run."""

import os
import random
import shutil
import subprocess

import pytest

from eyrie_trio.policy.rules import Call, judge

ALLOW = {"allow": [{"command": "good *"}]}
DENY = {"deny": [{"command": "bad push *"}]}
CASES = int(os.environ.get("EYRIE_TEST_BASH_CASES", "600"))

COMMANDS = [
    "good",
    "good a",
    "good 'a b' \"$x\"",
    "bad push",
    "bad push a",
    "b'a'd \"push\"",
    "bad -C a push",
]
FORMS = [
    *(
        "@; @",
        "@ && @",
        "@ || @",
        "@ | @",
        "@\n@",
        "(@)",
        "{ @; }",
        "! @",
        "X=1 @",
        "@ > a",
        "@ 2>&1",
        "@ # @",
    ),
    *("good $(@)", 'good "$(@)"', "good `@`", 'good "`@`"', "good '@'", 'good "@"', "good ${x:-$(@)}"),
    *("good <<E\n@\nE\n@", "good <<'E'\n@\nE\n@", "good <<-E\n\t$(@)\n\tE", "good <<<$(@)", "good $'@'"),
    *("bash -c '@'", 'bash -c "@"', "eval @", "eval '@'", "env @", "timeout 9 @", "xargs @", "command @"),
    *("if @; then @; fi", "for x in a; do @; done", "case a in a) @;; esac", "[ a ] && @", "x=$(@)"),
]
NOISE = [*" \t\n\r\\'\"`$#;&|<>(){}[]=*!é", "\\\n", "\\ ", "$x", "''", "E", " == ", "\nE\n", "$(", "${", "<<"]


def some_command(chance, depth):
    if depth == 0:
        return chance.choice(COMMANDS)
    first, *rest = chance.choice(FORMS).split("@")
    return first + "".join(some_command(chance, chance.randrange(depth)) + piece for piece in rest)


def with_noise(chance, text):
    for _ in range(chance.randrange(4)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(NOISE) + text[at + chance.randrange(2) :]
    return text


@pytest.fixture
def bash(tmp_path):
    """Returns a function that runs a command, and gives the stubs' calls and the files that were written."""
    programs, work = tmp_path / "bin", tmp_path / "work"
    programs.mkdir()
    work.mkdir()
    for name in ("bash", "env", "timeout", "xargs"):
        (programs / name).symlink_to(shutil.which(name))
    for name in ("good", "bad"):
        (programs / name).write_text(f'#!/bin/sh\necho "<{name}:$1>" >&9\n')
        (programs / name).chmod(0o755)

    def run(command):
        argv = [programs / "bash", "--norc", "-c", 'exec bash --norc -c -- "$0" 9>&1 >/dev/null', command]
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 30}
        calls = subprocess.run(argv, env={"PATH": str(programs)}, cwd=work, **quiet).stdout.decode()
        written = list(work.iterdir())
        for file in written:
            file.unlink()
        return calls, written

    return run


def test_bash_runs_nothing_that_a_verdict_rules_out(bash):
    chance = random.Random(1)
    allowed = passed = 0
    assert bash("good; bad push > a")[0] == "<good:>\n<bad:push>\n"
    for _ in range(CASES):
        command = with_noise(chance, some_command(chance, 2))
        is_allowed = judge(ALLOW, Call("Bash", command), ".").kind == "allow"
        is_passed = judge(DENY, Call("Bash", command), ".").kind == "unmatched"
        if is_allowed or is_passed:
            calls, written = bash(command)
            assert not (is_allowed and ("<bad:" in calls or written)), command
            assert not (is_passed and "<bad:push>" in calls), command
            allowed, passed = allowed + is_allowed, passed + is_passed
    assert min(allowed, passed) > CASES / 50
